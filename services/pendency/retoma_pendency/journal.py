"""The partitions that this worker has taken over, and appending to them."""

import asyncio

from confluent_kafka import murmur2

from retoma.service import Service
from retoma_pendency.station import Owned
from retoma_schemas.pendencies import AnyPendencyEvent


class Journal:
    def __init__(self, service: Service) -> None:
        self._log, self._topic = service.log, service.settings.topic("pendencies")
        self.partitions: dict[int, Owned] = {}

    def owns(self, partition: Owned) -> bool:
        return self.partitions.get(partition.number) is partition

    def partition_of(self, gateway: str) -> Owned | None:
        """None unless it is ours."""
        some = next(iter(self.partitions.values()), None)
        return some and self.partitions.get(murmur2(gateway.encode(), some.among))

    async def record(self, partition: Owned, *events: AnyPendencyEvent) -> None:
        """Returns once the fold has accepted or refused them, or the partition is no longer ours."""
        batch = self._log.batch()
        for event in events:
            batch.append(self._topic, event, partition.number)
        end = (await batch.confirmed()).get(partition.number, 0)
        pause = 0.002
        while partition.next_offset < end and self.owns(partition):
            await asyncio.sleep(pause)
            pause = min(pause * 2, 0.1)
