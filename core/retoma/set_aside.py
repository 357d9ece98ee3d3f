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


class Unreadable(NamedTuple):
    source: str
    place: str | None
    reason: str
    payload: bytes


async def set_aside(db: Connection | Pool, transport: str, items: Sequence[Unreadable]) -> None:
    rows = [(as_text(i.source), i.place, as_text(i.reason), i.payload[:MAX_PAYLOAD]) for i in items]
    await db.execute(SQL["add"], *zip(*rows, strict=True), MAX_KEPT)
    SET_ASIDE.labels(transport).inc(len(rows))
    structlog.get_logger().warning("set aside", count=len(rows), source=rows[0][0], place=rows[0][1])
