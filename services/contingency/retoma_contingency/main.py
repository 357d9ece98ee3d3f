import os

from retoma.outbox import relay
from retoma.service import Service
from retoma.settings import Settings, load
from retoma_contingency.announce import announce
from retoma_contingency.enrolments import Waker
from retoma_contingency.gauges import measure
from retoma_contingency.resume import Resumer
from retoma_contingency.watch import watch


async def serve(port: int) -> None:
    settings = load(Settings)
    service = await Service.open(settings)
    await service.run(
        port,
        background=[
            Resumer(service).run(),
            Waker(service).run(),
            announce(service),
            relay(service),
            watch(service),
            measure(service),
        ],
    )
    # Nothing of ours is left, and Python would wait for Faust's thread, which can wait long for Kafka.
    os._exit(0)
