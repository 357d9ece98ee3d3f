"""What arrived and could not be read, kept where an operator can see it."""

from collections.abc import Sequence
from typing import NamedTuple

import structlog
from prometheus_client import Counter

from retoma.database import Connection, Pool, queries
from retoma_schemas.base import as_text

SQL = queries("retoma", "sql/set_aside.sql")
MAX_PAYLOAD = 16 * 1024
MAX_KEPT = 10_000
SET_ASIDE = Counter("retoma_set_aside", "Records and messages that could not be read", ["transport"])
# A series that first appears at 1 shows no increase, so the first record would raise no alert.
for _transport in ("kafka", "mqtt"):
    SET_ASIDE.labels(_transport)


class Unreadable(NamedTuple):
    source: str
    place: str | None
    reason: str
    payload: bytes


async def set_aside(db: Connection | Pool, transport: str, items: Sequence[Unreadable]) -> None:
    rows = [(as_text(i.source), i.place, as_text(i.reason), i.payload[:MAX_PAYLOAD]) for i in items]
    # A record that is read again is not news.
    if added := await db.fetchval(SQL["add"], *zip(*rows, strict=True), MAX_KEPT):
        SET_ASIDE.labels(transport).inc(added)
        structlog.get_logger().warning("set aside", count=added, source=rows[0][0], place=rows[0][1])
