"""After a device has moved, its old gateway may still apply what it was sent, and undo the new one's work.

So what was unconfirmed at the move is asked once more, when those commands have expired.
"""

import asyncio
from datetime import timedelta
from typing import NoReturn

from retoma.database import persevere
from retoma.outbox import Outbox
from retoma.service import Service
from retoma_reception.access.placements import SQL, Placement, place

LONGEST_PAUSE = 60
PEOPLE_AT_ONCE = 32


async def ask_again_after_moves(service: Service, expiry: float) -> NoReturn:
    # Twice, since a job that began just in time may go on for a while.
    outbox, wait = Outbox(service, "pendencies"), timedelta(seconds=2 * expiry)

    async def ask_some() -> bool:
        people = [person for (person,) in await service.db.fetch(SQL["unsettled"], wait, PEOPLE_AT_ONCE)]
        if people:
            async with outbox.transaction() as (db, events):
                await db.execute(SQL["lock_people"], people)
                events += await place(
                    db, [Placement(*row) for row in await db.fetch(SQL["settle"], wait, people)]
                )
        return bool(people)

    while True:
        await asyncio.sleep(min(expiry, LONGEST_PAUSE))
        while await persevere(ask_some):
            pass
