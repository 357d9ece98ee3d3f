"""Room for costly work, given in order of arrival, with a bound on those that wait."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

MAX_WAITING = 100


class Busy(Exception):
    """Too many are waiting already."""


class Places:
    def __init__(self, count: int) -> None:
        self._free, self._waiting = asyncio.Semaphore(count), asyncio.Semaphore(MAX_WAITING)
        # One gathers its places at a time, so two never hold half of what each needs.
        self._next = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def take(self, count: int = 1) -> AsyncIterator[None]:
        if self._waiting.locked():
            raise Busy
        async with contextlib.AsyncExitStack() as taken:
            async with self._waiting, self._next:
                for _ in range(count):
                    await taken.enter_async_context(self._free)
            yield
