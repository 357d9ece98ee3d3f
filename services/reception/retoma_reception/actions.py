"""The record of who did what. It holds ids alone, so erasing a person leaves nothing of them here."""

import contextlib
import re
from collections.abc import AsyncIterator
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request
from pydantic import BaseModel, Field, Json
from pydantic_core import to_json

from retoma.database import UNAVAILABLE, Pool, queries
from retoma_reception.paging import LAST_ROW, Limit, Page, RowCursor, page
from retoma_reception.problems import problem_of
from retoma_schemas.base import Text
from retoma_schemas.pendencies import Id

SQL = queries("retoma_reception", "actions.sql")
SUBJECTS = ("process", "person", "device", "gateway")
# The only fields of a query or a body that are recorded. Any other may hold a name or a photo.
FIELDS = frozenset({"person", "device", "gateway", "devices", "groups", "status", "type", "since"})
_ID = re.compile(r"[\w.:+-]{1,128}")


class OperatorAction(BaseModel):
    id: str
    at: datetime
    by: str = Field(description="The name of the API key.")
    action: str = Field(description="The operation's id in this document.")
    process: str | None
    person: str | None
    device: str | None
    gateway: str | None
    details: Json[dict[str, Any]]
    failed: bool = Field(description="It ended in a server error, and may have been done in part.")


def recorded(db: Pool) -> Any:
    """A dependency for every route. It writes first, so no crash leaves an action without its record."""

    async def record(request: Request) -> AsyncIterator[None]:
        if request.method == "GET":
            yield
            return
        about = await _about(request)
        subjects = [str(about.pop(name)) if name in about else None for name in SUBJECTS]
        action = request.scope["route"].name
        row = await db.fetchval(SQL["record"], request.user, action, *subjects, to_json(about).decode())
        try:
            yield
        except Exception as error:
            with contextlib.suppress(*UNAVAILABLE):
                # A refused request has changed nothing.
                await db.execute(SQL["forget" if problem_of(error).status_code < 500 else "fail"], row)
            raise

    return Depends(record, scope="function")


async def _about(request: Request) -> dict[str, Any]:
    given: dict[str, Any] = dict(request.query_params)
    # FastAPI has parsed a declared body by now. Any other is a payload, whose fields are the sender's own.
    if request.scope["route"].body_field and await request.body():
        body = await request.json()
        given |= {name: v for name, v in body.items() if v is not None} if isinstance(body, dict) else {}
    about = {name: value for name, value in given.items() if name in FIELDS} | request.path_params
    if "process_id" in about:
        about["process"] = about.pop("process_id").lower()
    about = {name: value for name, value in about.items() if _holds_ids(value)}
    # A search may be for a person's name, so only the fact of it is kept.
    return about | {"searched": True} if given.get("q") else about


def _holds_ids(value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    return all(isinstance(item, str | int) and _ID.fullmatch(str(item)) for item in items)


def router(pool: Pool) -> APIRouter:
    routes = APIRouter(tags=["operators"])

    @routes.get("/actions")
    async def list_actions(
        by: Annotated[Text | None, Query()] = None,
        process: Id | None = None,
        person: Id | None = None,
        device: Id | None = None,
        gateway: Id | None = None,
        limit: Limit = 100,
        cursor: RowCursor = LAST_ROW,
    ) -> Page[OperatorAction]:
        """Every call but a submit that changed something, or may have. Newest first."""
        async with pool.acquire() as db, db.transaction():
            await db.execute(SQL["plan_each_time"])
            rows = await db.fetch(SQL["list"], cursor, by, process, person, device, gateway, limit + 1)
        items = [OperatorAction.model_validate(dict(row, id=str(row["id"]))) for row in rows]
        return page(items, limit, lambda item: item.id)

    return routes
