"""The routes that read and steer processes."""

import asyncio
import contextlib
import uuid
from collections.abc import Mapping
from datetime import datetime
from itertools import accumulate
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response
from pydantic import BaseModel, BeforeValidator
from pydantic_core import from_json

from retoma.definition import Process
from retoma.service import Service
from retoma.status import ENDED, Status
from retoma_reception import views
from retoma_reception.endings import CATCH_UP, Endings
from retoma_reception.paging import Limit, Page, page
from retoma_reception.problems import Problem, unavailable
from retoma_reception.views import SQL, ProcessView
from retoma_schemas.base import Count, Name, now
from retoma_schemas.processes import CancelRequested, ProcessEvent, RetryRequested

# A page is cut short once its processes hold this much, as each may have a large result.
PAGE_BYTES = 16 * 2**20
LAST_ID = uuid.UUID(int=2**128 - 1)
# Stored bytes are the sender's, and must not run as a page of ours.
INERT = {"X-Content-Type-Options": "nosniff", "Content-Security-Policy": "sandbox"}

StatusOrState = Annotated[
    Status | None, BeforeValidator(lambda text: Status.__members__.get(text.upper(), text))
]


class HistoryEntry(BaseModel):
    revision: int
    type: str
    at: datetime
    # After the event.
    status: Status
    step: str | None = None
    attempt: int | None = None
    error: str | None = None
    reason: str | None = None
    due_at: datetime | None = None


def router(service: Service, types: Mapping[str, Process], endings: Endings) -> APIRouter:
    routes, db = APIRouter(prefix="/processes"), service.db

    async def found(process_id: str) -> ProcessView:
        with contextlib.suppress(ValueError):
            if str(uuid.UUID(process_id)) == process_id.lower() and (
                view := await endings.find(process_id.lower())
            ):
                return view
        raise Problem(404, f"There is no process {process_id!r}.")

    Found = Annotated[ProcessView, Depends(found)]

    @routes.get("")
    async def list_processes(
        status: Annotated[StatusOrState, Query()] = None,
        type: Name | None = None,
        limit: Limit = 100,
        cursor: uuid.UUID = LAST_ID,
    ) -> Page[ProcessView]:
        async with (
            db.acquire() as connection,
            connection.transaction(isolation="repeatable_read", readonly=True),
        ):
            rows = await connection.fetch(SQL["list"], status, type, cursor, limit + 1)
            limit = min(
                limit, sum(size <= PAGE_BYTES for size in accumulate(row["size"] for row in rows)) + 1
            )
            listed = await views.find(connection, [row["id"] for row in rows[: limit + 1]])
        return page(listed, limit, lambda view: view.id)

    @routes.get("/{process_id}")
    async def get_process(process: Found) -> ProcessView:
        return process

    @routes.get("/{process_id}/events")
    async def get_history(process: Found, limit: Limit = 100, cursor: Count = 0) -> Page[HistoryEntry]:
        entries = []
        for row in await db.fetch(SQL["history"], process.id, cursor, limit + 1):
            events = from_json(row["events"])
            numbered = enumerate(events, row["last_revision"] - len(events) + 1)
            entries += [
                HistoryEntry(revision=number, **event) for number, event in numbered if number > cursor
            ]
        return page(entries, limit, lambda entry: str(entry.revision))

    @routes.get("/{process_id}/document")
    async def get_document(process: Found) -> Response:
        row = await db.fetchrow(SQL["document"], process.id)
        if row is None:
            raise Problem(404, f"The document of process {process.id} is not in the database.")
        is_json = process.type in types and types[process.type].takes_json
        return Response(
            row["body"],
            headers=INERT,
            media_type="application/json" if is_json else "application/octet-stream",
        )

    @routes.post("/{process_id}/retry", status_code=202)
    async def retry(process: Found) -> ProcessView:
        if process.status in ENDED:
            raise Problem(409, f"The process is {process.state}, which is final.")
        return await request(RetryRequested(at=now(), process_id=process.id))

    @routes.post("/{process_id}/cancel", status_code=202)
    async def cancel(process: Found) -> ProcessView:
        if process.cancellable:
            process = await request(
                CancelRequested(
                    at=now(), process_id=process.id, process_type=process.type, created_at=process.created_at
                )
            )
        if process.cancellable or process.status is Status.CANCELLED:
            return process
        if process.status in ENDED:
            raise Problem(409, f"The process is {process.state}, which is final.")
        raise Problem(409, "The process has passed its point of no return, and cannot be cancelled.")

    async def request(event: ProcessEvent) -> ProcessView:
        """Appends a request, and gives the fold a moment to answer it."""
        try:
            async with asyncio.timeout(5):
                await service.kafka.is_up.wait()
                ((partition, end),) = (
                    await service.log.confirm(service.settings.topic("processes"), event)
                ).items()
        except TimeoutError:
            raise unavailable("Kafka") from None
        deadline = asyncio.get_running_loop().time() + CATCH_UP
        while (
            await db.fetchval(SQL["position"], partition) < end
            and asyncio.get_running_loop().time() < deadline
        ):
            await asyncio.sleep(0.02)
        return await found(event.process_id)

    return routes
