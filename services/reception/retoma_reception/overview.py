"""The routes about the installation as a whole."""

import time
from collections import Counter
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel, Field

from retoma import set_aside
from retoma.database import Pool
from retoma.definition import Process
from retoma.status import Status
from retoma_reception import samples, views
from retoma_reception.access import pendency_counts
from retoma_reception.paging import LAST_ROW, Limit, Page, RowCursor, page

Span = Literal["10m", "1h", "24h"]
# The seconds of one point, and the number of points.
POINTS: dict[Span, tuple[int, int]] = {"10m": (10, 60), "1h": (60, 60), "24h": (1800, 48)}


class Stats(BaseModel):
    processes: dict[str, int]
    pendencies: dict[str, int]
    set_aside: int


class ProcessType(BaseModel):
    name: str
    renditions: list[str]
    processes: dict[str, int] = Field(description="By state.")


class Point(BaseModel):
    """Its counts of processes are null for a time when no reception ran."""

    at: datetime
    completed: int | None
    rejected: int | None
    waiting: int | None = Field(description="The most at one time.")
    parked: int | None = Field(description="The most at one time.")
    failed_calls: int = Field(description="Failed attempts of the steps that name a destination.")


class Throughput(BaseModel):
    seconds: int = Field(description="The time that each point covers.")
    points: list[Point]


class Destination(BaseModel):
    name: str
    state: Literal["up", "down", "recovering"] = Field(description="The outage watch's verdict.")
    since: datetime | None
    waiting: int
    succeeded: int = Field(description="Calls in the last 5 minutes.")
    failed: int = Field(description="Calls in the last 5 minutes.")


class SetAside(BaseModel):
    id: str
    source: str
    place: str | None
    reason: str
    payload: str
    at: datetime


def router(db: Pool, types: Mapping[str, Process]) -> APIRouter:
    routes = APIRouter(tags=["overview"])
    steps = [step for process in types.values() for step in process.steps.values()]
    declared = list({step.destination for step in steps if isinstance(step.destination, str)})
    destinations, stale_at = list[Destination](), 0.0

    @routes.get("/stats")
    async def get_stats() -> Stats:
        processes = {status.state: 0 for status in Status}
        for (_, status), n in (await views.counts(db)).items():
            processes[status.state] += n
        return Stats(
            processes=processes,
            pendencies=await pendency_counts(db),
            set_aside=await db.fetchval(set_aside.SQL["count"]),
        )

    @routes.get("/process-types")
    async def list_process_types() -> Page[ProcessType]:
        """Those that reception takes, and any other that has processes."""
        counts: Counter[tuple[str, Status]] = +await views.counts(db)
        items = [
            ProcessType(
                name=name,
                renditions=list(types[name].renditions) if name in types else [],
                processes={status.state: counts[name, status] for status in Status},
            )
            for name in sorted(types.keys() | {name for name, _ in counts})
        ]
        return Page(items=items, next=None)

    @routes.get("/throughput")
    async def get_throughput(span: Span = "1h") -> Throughput:
        """Counts over time, oldest first. The last point is still filling."""
        seconds, points = POINTS[span]
        step, last = timedelta(seconds=seconds), samples.slot_of(time.time(), seconds)
        rows = await db.fetch(samples.SQL["series"], last - step * (points - 1), last, step)
        return Throughput(seconds=seconds, points=[Point(**row) for row in rows])

    @routes.get("/destinations")
    async def list_destinations() -> Page[Destination]:
        """Those that a step names, that a process waits for, or that were called in the last hour."""
        nonlocal destinations, stale_at
        if (began := time.monotonic()) >= stale_at:
            destinations = [Destination(**r) for r in await db.fetch(samples.SQL["destinations"], declared)]
            # Counting takes longer with a large backlog, and must not keep PostgreSQL from draining it.
            stale_at = began + min(20 * (time.monotonic() - began), 10)
        return Page(items=destinations, next=None)

    @routes.get("/set-aside")
    async def list_set_aside(limit: Limit = 100, cursor: RowCursor = LAST_ROW) -> Page[SetAside]:
        """Kafka records and MQTT messages that could not be read. Newest first."""
        items = [
            SetAside(
                **{**row, "id": str(row["id"]), "payload": row["payload"].decode(errors="backslashreplace")}
            )
            for row in await db.fetch(set_aside.SQL["list"], cursor, limit + 1)
        ]
        return page(items, limit, lambda item: item.id)

    return routes
