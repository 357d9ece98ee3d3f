"""Converts photos in a few child processes, so that no decoder can stall or crash reception."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator

import anyio
from anyio import to_process

from retoma_reception.photos.profile import BadPhoto

MAX_PHOTO = 32 * 2**20
WORKERS = 2
MAX_WAITING = 100
TIMEOUT = 60
_IMAGE = re.compile(rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|....ftyp|BM|GIF8|II\*\0|MM\0\*", re.S)


class Busy(Exception):
    """Too many are waiting already."""


class Places:
    """So many at once, in order of arrival, with a bound on those that wait."""

    def __init__(self, count: int) -> None:
        self._free, self._room = asyncio.Semaphore(count), asyncio.Semaphore(count + MAX_WAITING)

    @contextlib.asynccontextmanager
    async def one(self) -> AsyncIterator[None]:
        if self._room.locked():
            raise Busy
        async with self._room, self._free:
            yield


class Converter:
    """Its processes start when they are first needed, and end with reception."""

    def __init__(self) -> None:
        self._workers = Places(WORKERS)

    async def convert(self, data: bytes) -> bytes:
        if not _IMAGE.match(data):
            raise BadPhoto(422, "is not an image: send JPEG, PNG, WebP, HEIC, AVIF, BMP, GIF or TIFF")
        async with self._workers.one():
            try:
                with anyio.fail_after(TIMEOUT):
                    return await to_process.run_sync(_convert, data, cancellable=True)
            except TimeoutError:
                raise BadPhoto(422, f"was not decoded within {TIMEOUT} s") from None
            except anyio.BrokenWorkerProcess:
                raise BadPhoto(422, "stopped its decoder: the image is damaged, or memory ran out") from None


def _convert(data: bytes) -> bytes:
    # Here, so that Pillow is loaded in the workers alone.
    from retoma_reception.photos.conversion import convert

    return convert(data)
