from retoma.settings import Seconds, Settings


class ContingencySettings(Settings):
    stale_after: Seconds = 300
