"""Listing, counting and retrying the deliveries that are not confirmed."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, date, datetime, time
from typing import Annotated, Any

from asyncpg import Record
from fastapi import APIRouter, Query
from pydantic import BaseModel, BeforeValidator, Field, Json

from retoma.database import Connection, Pool
from retoma.outbox import Outbox
from retoma_reception.access.placements import SQL
from retoma_reception.paging import Limit, Page, page
from retoma_schemas.base import Moment, now
from retoma_schemas.mqtt import DeviceError
from retoma_schemas.pendencies import Action, DeviceUnblocked, Id, PendencyRearmed, Target

KEY = ("person", "kind", "device", "gateway")
START = ("",) * len(KEY)
Cursor = Annotated[str | None, Query(pattern=r"^[A-Za-z0-9._-]{1,64}(:[A-Za-z0-9._-]{1,64}){3}$")]
RETRY_BATCH = 5000


def _midnight(value: Any) -> Any:
    """A bare date means its start in UTC. A time of day must name its zone."""
    if isinstance(value, str) and len(value) == len("2000-01-01"):
        return datetime.combine(date.fromisoformat(value), time(), UTC)
    return value


class Filter(BaseModel, extra="forbid"):
    person: Id | None = None
    kind: Id | None = None
    device: Id | None = None
    gateway: Id | None = None
    since: Annotated[Moment, BeforeValidator(_midnight)] | None = Field(
        None, description="Last changed since this time, or since this date began in UTC."
    )


class Pendency(BaseModel):
    """A delivery to one device that the device has not confirmed."""

    person: str
    device: str
    gateway: str
    kind: str
    action: Action
    version: int
    retries: int
    gave_up: bool = Field(description="An enrolment that is not sent again until an operator's retry.")
    overdue: bool = Field(description="A removal that has used its retries, and is still being tried.")
    blocked: bool = Field(description="Its device is paused until an operator's retry.")
    error: DeviceError | None
    instructions: str | None = Field(description="What the operator can do about the error.")
    data: Json[Any] | None = Field(description="What the error handler added.")
    created_at: datetime
    updated_at: datetime
    first_sent_at: datetime | None
    last_sent_at: datetime | None


class Retried(BaseModel):
    rearmed: int = Field(description="How many pendencies start afresh.")
    unblocked: list[str] = Field(description="The devices that are no longer paused.")


def router(pool: Pool, outbox: Outbox) -> APIRouter:
    routes = APIRouter(prefix="/pendencies", tags=["pendencies"])

    @routes.get("")
    async def list_pendencies(
        limit: Limit = 100,
        person: Id | None = None,
        kind: Id | None = None,
        device: Id | None = None,
        gateway: Id | None = None,
        gave_up: bool | None = None,
        cursor: Cursor = None,
    ) -> Page[Pendency]:
        """The deliveries that are not confirmed, by person. They appear a moment after their request."""
        wanted = Filter(person=person, kind=kind, device=device, gateway=gateway)
        async with pool.acquire() as db, db.transaction():
            rows = await _matching(db, wanted, cursor.split(":") if cursor else START, limit + 1, gave_up)
        return page([_item(row) for row in rows], limit, lambda item: ":".join(getattr(item, k) for k in KEY))

    @routes.post("/retry", status_code=202)
    async def retry_pendencies(query: Annotated[Filter, Query()], body: Filter | None = None) -> Retried:
        """Starts the matching pendencies afresh, and unblocks their devices. No filter matches all."""
        wanted = query.model_copy(update=body.model_dump(exclude_none=True) if body else {})
        return await retry(pool, outbox, wanted)

    return routes


async def retry(pool: Pool, outbox: Outbox, wanted: Filter) -> Retried:
    request = await pool.fetchval(SQL["next_version"])
    rearmed, after, touched = 0, START, set[str]()
    while True:
        async with outbox.transaction() as (db, events):
            rows = await _matching(db, wanted, after, RETRY_BATCH)
            events += _rearm(rows, request)
        rearmed += len(rows)
        touched.update(row["device"] for row in rows)
        if len(rows) < RETRY_BATCH:
            break
        after = tuple(rows[-1][column] for column in KEY)
    async with outbox.transaction() as (db, events):
        # A device stays blocked after the pendency that blocked it has gone.
        by_device = not (wanted.person or wanted.kind or wanted.since)
        blocked = await db.fetch(SQL["blocked"], wanted.device, wanted.gateway)
        lifted = [row for row in blocked if by_device or row["device"] in touched]
        events += [DeviceUnblocked(at=now(), request=request, **row) for row in lifted]
    return Retried(rearmed=rearmed, unblocked=[row["device"] for row in lifted])


async def pendency_counts(db: Connection | Pool) -> dict[str, int]:
    counted = {row["name"]: row["n"] for row in await db.fetch(SQL["counts"])}
    return {"pending": 0, "gave_up": 0, "overdue_removals": 0} | counted


async def _matching(
    db: Connection, wanted: Filter, after: Sequence[str], limit: int, gave_up: bool | None = None
) -> list[Record]:
    await db.execute(SQL["plan_each_time"])
    filters = wanted.person, wanted.device, wanted.gateway, wanted.since, gave_up
    return await db.fetch(SQL["pendencies"], *after, *filters, limit, wanted.kind)


def _item(row: Record) -> Pendency:
    error = None if row["error"] is None else DeviceError(code=row["error"], message=row["error_message"])
    return Pendency.model_validate(dict(row, error=error))


def _rearm(rows: Sequence[Record], request: int) -> list[PendencyRearmed]:
    grouped = defaultdict[tuple[str, str, str], list[Target]](list)
    for row in rows:
        target = Target(device=row["device"], version=row["version"])
        grouped[row["gateway"], row["person"], row["kind"]].append(target)
    return [
        PendencyRearmed(at=now(), gateway=gateway, person=person, kind=kind, request=request, targets=targets)
        for (gateway, person, kind), targets in grouped.items()
    ]
