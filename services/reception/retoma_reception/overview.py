"""The routes about the installation as a whole."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel

from retoma import set_aside
from retoma.database import Pool
from retoma.status import Status
from retoma_reception import views
from retoma_reception.access import pendency_counts
from retoma_reception.paging import Limit, Page, page

LAST_ROW = 2**63 - 1


class Stats(BaseModel):
    processes: dict[str, int]
    pendencies: dict[str, int]
    set_aside: int


class SetAside(BaseModel):
    id: str
    source: str
    place: str | None
    reason: str
    payload: str
    at: datetime


def router(db: Pool) -> APIRouter:
    routes = APIRouter()

    @routes.get("/stats")
    async def stats() -> Stats:
        processes = {status.state: 0 for status in Status}
        for (_, status), n in (await views.counts(db)).items():
            processes[status.state] += n
        return Stats(
            processes=processes,
            pendencies=await pendency_counts(db),
            set_aside=await db.fetchval(set_aside.SQL["count"]),
        )

    @routes.get("/set-aside")
    async def list_set_aside(
        limit: Limit = 100, cursor: Annotated[int, Query(ge=0, le=LAST_ROW)] = LAST_ROW
    ) -> Page[SetAside]:
        items = [
            SetAside(
                **{**row, "id": str(row["id"]), "payload": row["payload"].decode(errors="backslashreplace")}
            )
            for row in await db.fetch(set_aside.SQL["list"], cursor, limit + 1)
        ]
        return page(items, limit, lambda item: item.id)

    return routes
