"""Resumes processes whose wait for an enrolment is over."""

import asyncio
import time
import uuid
from collections import OrderedDict
from datetime import UTC, datetime
from typing import NoReturn

from retoma.database import persevere, queries
from retoma.enrolment import Enrolment
from retoma.service import Service
from retoma.standings import standings
from retoma_schemas.base import now
from retoma_schemas.processes import ProcessResumed

SQL = queries("retoma_contingency", "enrolments.sql")
# A round looks at this many of the newest waits, which are the likeliest to end, and the next page of all.
PAGE = 500
FIRST = (datetime(2000, 1, 1, tzinfo=UTC), uuid.UUID(int=0))
# Between rounds: this long, and so many times what the last one took.
PAUSE, REST, MAX_PAUSE = 0.25, 10, 5
# While no process waits for an enrolment.
IDLE_PAUSE = 1
REMEMBERED = 100_000


class Waker:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._after, self._pause = FIRST, PAUSE
        # While the processors are away, the table goes on showing these as waiting.
        self._resumed = OrderedDict[tuple[str, int], None]()

    async def run(self) -> NoReturn:
        while True:
            await self._service.connected()
            batch, began = self._service.log.batch(), time.monotonic()
            over = await persevere(self._scan)
            took = time.monotonic() - began
            for process_id, revision in over:
                event = ProcessResumed(at=now(), process_id=process_id, revision=revision)
                batch.append(self._service.settings.topic("processes"), event)
            await batch.confirmed()
            self._resumed.update(dict.fromkeys(over))
            while len(self._resumed) > REMEMBERED:
                self._resumed.popitem(last=False)
            await asyncio.sleep(min(self._pause + REST * took, MAX_PAUSE))

    async def _scan(self) -> list[tuple[str, int]]:
        db = self._service.db
        rows = await db.fetch(SQL["waits"], *self._after, PAGE)
        self._pause = PAUSE if rows else IDLE_PAUSE
        page = [(row["updated_at"], row["id"]) for row in rows if row["in_page"]]
        self._after = max(page) if len(page) == PAGE else FIRST
        waits = {
            wait: (Enrolment.awaited_as(row["awaiting"]), now() - row["updated_at"])
            for row in rows
            if not row["under_way"] and (wait := (str(row["id"]), row["revision"])) not in self._resumed
        }
        found = await standings(db, (enrolment for enrolment, _ in waits.values()))
        return [wait for wait, (enrolment, waited) in waits.items() if found[enrolment].has_news(waited)]
