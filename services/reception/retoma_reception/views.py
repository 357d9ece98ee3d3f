"""Processes as callers see them."""

import uuid
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from asyncpg import Record
from pydantic import BaseModel
from pydantic_core import from_json

from retoma.database import Connection, Pool, queries
from retoma.status import ENDED, Status

SQL = queries("retoma_reception", "views.sql")


class ProcessView(BaseModel):
    id: str
    type: str
    status: Status = Status.WAITING
    state: str = Status.WAITING.state
    step: str | None = None
    attempt: int = 0
    error: str | None = None
    result: Any = None
    cancellable: bool = True
    created_at: datetime
    updated_at: datetime
    # When a waiting process may next run.
    due_at: datetime | None = None
    ended_at: datetime | None = None


async def find(db: Connection | Pool, ids: Sequence[str | uuid.UUID]) -> list[ProcessView]:
    """Newest first. A process is found from the moment that its document is stored."""
    return [_view(row) for row in await db.fetch(SQL["find"], ids)]


def _view(row: Record) -> ProcessView:
    status = Status(row["status"])
    return ProcessView(
        id=str(row["id"]),
        type=row["type"],
        status=status,
        state=status.state,
        step=row["step"],
        attempt=row["attempt"],
        error=row["error"],
        result=row["results"] and from_json(row["results"])[-1],
        cancellable=row["cancellable"] and status not in ENDED,
        created_at=row["created_at"],
        updated_at=row["updated_at"],
        due_at=row["due_at"],
        ended_at=row["updated_at"] if status in ENDED else None,
    )


async def counts(db: Pool) -> Counter[tuple[str, Status]]:
    """By type and status."""
    return Counter({(row["type"], Status(row["status"])): row["n"] for row in await db.fetch(SQL["counts"])})
