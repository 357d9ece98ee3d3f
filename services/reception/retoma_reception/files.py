"""The routes to the files that steps have published."""

from collections.abc import Iterable

import structlog
from fastapi import APIRouter, Response

from retoma.database import Pool
from retoma.definition import Process
from retoma_reception import renderer, views
from retoma_reception.places import Busy
from retoma_reception.problems import Problem
from retoma_reception.processes import INERT
from retoma_schemas.base import Name


def routers(db: Pool, types: Iterable[Process], apps: list[str]) -> list[APIRouter]:
    shared = renderer.Renderer(apps)
    return [_router(db, process, shared) for process in types]


def _router(db: Pool, process: Process, maker: renderer.Renderer) -> APIRouter:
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
        files: list[bytes | None] = [bytes((await get_file(name)).body)]
        files += [await db.fetchval(views.SQL["file"], other, name, column=1) for other in known.alongside]
        try:
            body = await maker.render(process.name, rendition, files)
        except Busy:
            raise Problem(
                503, "Too many renditions are waiting. Try again shortly.", {"Retry-After": "2"}
            ) from None
        except renderer.Missing as error:
            raise Problem(501, str(error)) from None
        except renderer.Failed as error:
            structlog.get_logger().error(
                "a rendition failed", type=process.name, name=name, reason=str(error)
            )
            raise Problem(
                500, f"The rendition {rendition!r} failed. Reception's log has the cause."
            ) from None
        return Response(body, headers=INERT, media_type=known.media_type)

    return routes
