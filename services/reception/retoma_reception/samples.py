"""Keeps a day of counts for the charts, from figures that exist anyway: no process does more work for it."""

import asyncio
import contextlib
import time
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from typing import NoReturn

from confluent_kafka import OFFSET_END
from pydantic import ValidationError

from retoma.database import UNAVAILABLE, queries
from retoma.reader import Reader
from retoma.service import Service
from retoma.status import Status
from retoma_reception import views
from retoma_schemas.destinations import DestinationTally

SQL = queries("retoma_reception", "samples.sql")
KEPT = timedelta(hours=25)
# How long a slot goes on taking tallies that are late.
OPEN = timedelta(minutes=1)
SAMPLED = (Status.COMPLETED, Status.REJECTED, Status.WAITING, Status.PARKED)


def slot_of(moment: float, seconds: float) -> datetime:
    return datetime.fromtimestamp(moment // seconds * seconds, UTC)


class Sampler:
    """Any number may run: they agree on the slots."""

    def __init__(self, service: Service, interval: float) -> None:
        self._service, self._interval = service, interval
        self._calls = defaultdict[tuple[datetime, str], list[int]](lambda: [0, 0])

    async def read_tallies(self) -> NoReturn:
        settings = self._service.settings
        await self._service.kafka.is_up.wait()
        unhurried = {"auto.offset.reset": "latest", "fetch.wait.max.ms": 2000}
        async with Reader(settings, settings.topic("tallies"), **unhurried) as reader:
            reader.assign({0: OFFSET_END})
            while True:
                for record in await reader.read():
                    with contextlib.suppress(ValidationError):
                        tally = DestinationTally.model_validate_json(record.value() or b"")
                        calls = self._calls[slot_of(tally.at.timestamp(), self._interval), tally.destination]
                        calls[0] += tally.successes
                        calls[1] += tally.failures

    async def store(self) -> NoReturn:
        while True:
            slot = slot_of(time.time() - self._interval / 2, self._interval)
            calls = sorted((*key, *counts) for key, counts in self._calls.items())
            for key in [key for key in self._calls if not slot - OPEN < key[0] < slot + OPEN]:
                del self._calls[key]
            with contextlib.suppress(*UNAVAILABLE):
                db, totals = self._service.db, Counter[Status]()
                for (_, status), n in (await views.counts(db)).items():
                    totals[status] += n
                await db.execute(SQL["store_counts"], slot, *(totals[status] for status in SAMPLED))
                await db.executemany(SQL["store_calls"], calls)
                await db.execute(SQL["prune"], slot - KEPT)
            await asyncio.sleep(self._interval - time.time() % self._interval)
