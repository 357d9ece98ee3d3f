"""The gateways that have devices, and their health."""

from datetime import datetime

from fastapi import APIRouter
from pydantic import BaseModel, Field
from pydantic_core import from_json

from retoma.database import Pool
from retoma_reception.access.placements import SQL
from retoma_reception.paging import Limit, Page, page
from retoma_schemas.pendencies import Id


class Gateway(BaseModel):
    id: str
    online: bool | None = Field(description="Null if it has never said, which counts as online.")
    online_since: datetime | None
    heartbeat: float | None = Field(description="Seconds between its heartbeats, if it sends any.")
    devices: int = Field(description="How many devices are behind it.")
    blocked: dict[str, str] = Field(description="Its paused devices, each with the error code that did it.")
    pending: int = Field(description="Its devices' pendencies that are neither given up nor overdue.")
    gave_up: int
    overdue_removals: int


def router(pool: Pool) -> APIRouter:
    routes = APIRouter(tags=["devices"])

    @routes.get("/gateways")
    async def list_gateways(
        limit: Limit = 100, online: bool | None = None, cursor: Id | None = None
    ) -> Page[Gateway]:
        """Every gateway that has a device, with its presence, its blocked devices and its pendencies."""
        rows = await pool.fetch(SQL["gateways"], cursor or "", limit + 1, online)
        gateways = [Gateway.model_validate(dict(row, blocked=from_json(row["blocked"]))) for row in rows]
        return page(gateways, limit, lambda gateway: gateway.id)

    return routes
