"""Shares each destination's limits among the processors, by leases in PostgreSQL."""

import asyncio
import secrets
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import NoReturn

from retoma.database import Pool, persevere, queries
from retoma_processor.limits import Permits, fair_shares

SQL = queries("retoma_processor", "leases.sql")
RENEW_EVERY = 0.05
LEASE = 5.0
# How long one processor keeps a slot that cannot be split evenly.
TURN = 1.0


class Leases:
    def __init__(
        self,
        db: Pool,
        permits: Mapping[str, Permits],
        queued: Callable[[str], int],
        on_grant: Callable[[], None],
    ) -> None:
        self._db, self._permits, self._queued, self._on_grant = db, permits, queued, on_grant
        self._holder = secrets.token_hex(8)

    async def keep(self) -> None:
        async with asyncio.TaskGroup() as group:
            for destination, permits in self._permits.items():
                group.create_task(self._keep(destination, permits))

    async def _keep(self, destination: str, permits: Permits) -> NoReturn:
        holding = False
        while True:
            await asyncio.sleep(RENEW_EVERY)
            if holding or permits.in_use or self._queued(destination):
                holding = await persevere(partial(self._renew, destination, permits))
                self._on_grant()

    async def _renew(self, destination: str, permits: Permits) -> bool:
        limit, asked_at = permits.limit, time.monotonic()
        async with self._db.acquire() as db, db.transaction():
            bucket = await db.fetchrow(SQL["fill_bucket"], destination, limit.rate or 0, limit.burst)
            assert bucket
            others = await db.fetch(SQL["other_leases"], destination, self._holder, LEASE)
            queued = self._queued(destination)
            wanted = {lease["holder"]: lease["wanted"] for lease in others} | {
                self._holder: permits.in_use + queued
            }
            total = limit.concurrency or sum(wanted.values())
            share = fair_shares(total, wanted, int(bucket["filled_at"].timestamp() / TURN))[self._holder]
            slots = min(share, total - sum(lease["held"] for lease in others)) if limit.concurrency else 0
            pot = min(limit.burst, bucket["tokens"] + max(0, permits.tokens - permits.promised))
            tokens = max(0, min(queued, int(pot), int(limit.burst) - permits.promised)) if limit.rate else 0
            # What we give up stops being ours before others can see it; what we gain, only after.
            permits.slots, permits.tokens = min(permits.slots, slots), permits.promised
            held = max(slots, permits.in_use)
            await db.execute(
                SQL["renew"], destination, self._holder, held, wanted[self._holder], pot - tokens
            )
        permits.slots, permits.valid_until = slots, asked_at + LEASE - 1
        permits.tokens += tokens
        return bool(held or tokens)
