"""From the `data` of a request to the bytes that terminals are sent."""

import asyncio
import hashlib
import re
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

import pybase64
from fastapi import Request, Response
from fastapi.routing import APIRoute

from retoma.database import Pool
from retoma_reception.access.placements import SQL
from retoma_reception.photos.pool import MAX_PHOTO, Busy, Converter, Places
from retoma_reception.photos.profile import BadPhoto, is_in_profile
from retoma_reception.problems import Problem
from retoma_schemas.mqtt import MAX_TEMPLATE

# A body takes several times its size in memory, so only a few that are larger than this are read at once.
LARGE_BODY, LARGE_AT_ONCE = 2**18, 4
# One that stalls must not keep its place.
READ_TIMEOUT = 120
_DATA_URL = re.compile(r"\s{0,100}data:[^,]{0,200};base64,", re.I)


class Prepared(NamedTuple):
    data: bytes
    # Of the file that it was converted from, if it was.
    source_sha256: bytes | None = None


class Templates:
    def __init__(self, pool: Pool) -> None:
        self._pool, self._converter = pool, Converter()

    async def prepare(self, person: str, kind: str, text: str) -> Prepared:
        data = _decode(text, MAX_PHOTO if kind == "face" else MAX_TEMPLATE)
        if kind != "face" or is_in_profile(data):
            return Prepared(data)
        source = (await asyncio.to_thread(hashlib.sha256, data)).digest()
        # Spares the work, and keeps a repeat the same bytes even after an upgrade of the image libraries.
        converted = await self._pool.fetchval(SQL["converted"], person, kind, source)
        try:
            return Prepared(converted or await self._converter.convert(data), source)
        except BadPhoto as refusal:
            raise Problem(refusal.status, f"data: {refusal.reason}.") from None


class UploadRoute(APIRoute):
    """A large body waits, unread, for a place."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle, places = super().get_route_handler(), Places(LARGE_AT_ONCE)

        async def handle_in_turn(request: Request) -> Response:
            try:
                length = request.headers.get("content-length")
                if length and int(length) <= LARGE_BODY:
                    return await handle(request)
                async with places.one():
                    await _read(request)
                    return await handle(request)
            except Busy:
                raise Problem(
                    503, "Too many photos are waiting. Try again shortly.", {"Retry-After": "2"}
                ) from None

        return handle_in_turn


async def _read(request: Request) -> None:
    try:
        async with asyncio.timeout(READ_TIMEOUT):
            await request.body()
    except TimeoutError:
        raise Problem(408, f"The body did not arrive within {READ_TIMEOUT} s.") from None


def _decode(text: str, limit: int) -> bytes:
    """Browsers give a `data:` URL, and many tools wrap base64 in lines."""
    if prefix := _DATA_URL.match(text):
        text = text[prefix.end() :]
    try:
        data = pybase64.b64decode(text, ignorechars=b" \t\r\n")
    except ValueError as error:
        raise Problem(422, f"data: is not base64: {error}.") from None
    if not data:
        raise Problem(422, "data: is empty.")
    if len(data) > limit:
        raise Problem(413, f"data: the template has {len(data)} bytes, and the limit is {limit}.")
    return data
