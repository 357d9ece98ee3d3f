"""The routes to the files that steps have published."""

import asyncio

from fastapi import APIRouter, Response

from retoma.database import Pool
from retoma.definition import Process
from retoma_reception import views
from retoma_reception.problems import Problem
from retoma_reception.processes import INERT
from retoma_schemas.base import Name


def router(db: Pool, process: Process) -> APIRouter:
    routes = APIRouter(prefix=f"/{process.name}")

    @routes.get("/{name}")
    async def get_file(name: Name) -> Response:
        row = await db.fetchrow(views.SQL["file"], process.name, name)
        if row is None:
            raise Problem(404, f"No process of type {process.name!r} has published {name!r}.")
        return Response(row["body"], headers=INERT, media_type=row["media_type"])

    @routes.get("/{name}/{rendition}")
    async def get_rendition(name: Name, rendition: Name) -> Response:
        if not (known := process.renditions.get(rendition)):
            raise Problem(404, f"The process type {process.name!r} has no rendition {rendition!r}.")
        body = await asyncio.to_thread(known.function, bytes((await get_file(name)).body))
        return Response(body, headers=INERT, media_type=known.media_type)

    return routes
