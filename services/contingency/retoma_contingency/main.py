from retoma.outbox import relay
from retoma.service import Service
from retoma.settings import load
from retoma_contingency.announce import announce
from retoma_contingency.resume import Resumer
from retoma_contingency.settings import ContingencySettings
from retoma_contingency.watch import watch


async def serve(port: int) -> None:
    settings = load(ContingencySettings)
    service = await Service.open(settings)
    await service.run(
        port,
        background=[
            Resumer(service, settings.stale_after).run(),
            announce(service),
            relay(service),
            watch(service),
        ],
    )
