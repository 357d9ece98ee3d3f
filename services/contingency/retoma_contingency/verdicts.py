"""Keeps the outage watch's verdicts where the contingency job reads them, and announces them."""

from collections.abc import Mapping

from retoma.database import queries
from retoma.service import Service
from retoma_contingency.outages import Calls, Outage, judge
from retoma_schemas.base import now
from retoma_schemas.processes import WEBHOOK

SQL = queries("retoma_contingency", "verdicts.sql")
# If the watch dies, retries fall back on their own back-off after this many seconds.
EXPIRY = 10


async def renew(service: Service, calls: Mapping[str, Calls]) -> None:
    db, at = service.db, now()
    before = {row["destination"]: Outage(**row) for row in await db.fetch(SQL["outages"])}
    judged = {
        name: judge(name, before.get(name), calls.get(name, Calls(0, 0)), at) for name in {*before, *calls}
    }
    outages = [outage for outage in judged.values() if outage]
    if over := [name for name in before if not judged[name]]:
        await db.execute(SQL["lift"], over)
    if outages:
        rows = [(o.destination, o.began_at, o.recovered_at, o.allowance(at), o.told, EXPIRY) for o in outages]
        await db.executemany(SQL["renew"], rows)
    # Stored first and marked after, so that a crash in between repeats a notification and loses none.
    for outage in outages:
        if not outage.told:
            # A webhook that is down would be told so through itself.
            if not outage.destination.startswith(WEBHOOK):
                await service.log.confirm(service.settings.topic("notifications"), outage.notification())
            await db.execute(SQL["told"], outage.destination)
