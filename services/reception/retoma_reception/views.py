"""Processes as callers see them."""

import contextlib
import uuid
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Annotated, Any

from asyncpg import Record
from pydantic import BaseModel, BeforeValidator, Field, WithJsonSchema
from pydantic_core import from_json

from retoma.database import Connection, Pool, queries
from retoma.status import ENDED, Status
from retoma_schemas.base import Name
from retoma_schemas.processes import NEVER

SQL = queries("retoma_reception", "views.sql")
LAST_ID = uuid.UUID(int=2**128 - 1)

StatusOrState = Annotated[
    Status,
    BeforeValidator(lambda value: Status.__members__.get(str(value).upper(), str(value))),
    WithJsonSchema({"enum": [*map(int, Status), *(status.state for status in Status)]}),
]


class ProcessFilter(BaseModel):
    status: StatusOrState | None = None
    type: Name | None = None
    q: Annotated[str, Field(min_length=1, max_length=512, pattern=r"^[^\x00]*$")] | None = Field(
        None, description="A process id, an idempotency key or the value of a label, in full."
    )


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
    awaiting: str | None = Field(None, description="The signal that it waits for.")
    reason: str | None = Field(None, description="Why its step asked to wait.")
    labels: dict[str, list[str]] | None = None
    created_at: datetime
    updated_at: datetime
    due_at: datetime | None = Field(None, description="When a waiting process may next run.")
    ended_at: datetime | None = None


async def find(db: Connection | Pool, ids: Sequence[str | uuid.UUID]) -> list[ProcessView]:
    """Newest first. A process is found from the moment that its document is stored."""
    return [_view(row) for row in await db.fetch(SQL["find"], ids)]


async def matching(
    db: Connection, wanted: ProcessFilter, before: uuid.UUID, limit: int, among: Iterable[Status] = Status
) -> list[Record]:
    """The `id` and `size` of each, newest first."""
    statuses = [status for status in among if wanted.status in (None, status)]
    if wanted.q is None:
        return await db.fetch(SQL["list"], statuses, wanted.type, before, limit)
    return await db.fetch(SQL["search"], statuses, wanted.type, before, limit, wanted.q, as_id(wanted.q))


def as_id(text: str) -> str | None:
    """None unless `text` is written as a process id."""
    with contextlib.suppress(ValueError):
        if str(uuid.UUID(text)) == text.lower():
            return text.lower()
    return None


def by_name(labels: Iterable[Sequence[str]]) -> dict[str, list[str]] | None:
    """From pairs of a name and a value."""
    grouped: dict[str, list[str]] = {}
    for name, value in sorted(labels, key=tuple):
        grouped.setdefault(name, []).append(value)
    return grouped or None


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
        awaiting=row["awaiting"],
        reason=row["reason"],
        labels=by_name(row["labels"]),
        created_at=row["created_at"],
        updated_at=row["updated_at"],
        due_at=None if row["due_at"] == NEVER else row["due_at"],
        ended_at=row["updated_at"] if status in ENDED else None,
    )


async def counts(db: Pool) -> Counter[tuple[str, Status]]:
    """By type and status."""
    return Counter({(row["type"], Status(row["status"])): row["n"] for row in await db.fetch(SQL["counts"])})
