"""How outside services are doing."""

from typing import Literal

from retoma_schemas.base import Count, Event, Name, Notification


class DestinationTally(Event):
    """On `retoma.tallies`: how one processor's calls to a destination ended, over about a second."""

    type: Literal["DestinationTally"] = "DestinationTally"
    destination: Name
    successes: Count
    failures: Count

    @property
    def key(self) -> str:
        return self.destination


class DestinationNotification(Notification):
    type: Literal["destination_down", "destination_up"]
    destination: Name

    @property
    def key(self) -> str:
        return self.destination
