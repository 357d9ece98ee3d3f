"""Time-outs for async steps. Nearly all are never reached, so those due together share one timer."""

import asyncio
import math
import time
from collections.abc import Awaitable
from typing import Any

PER_SECOND = 20


class Deadlines:
    def __init__(self) -> None:
        self._watched: dict[int, set[asyncio.Task[Any]]] = {}

    async def await_until(self, work: Awaitable[Any], deadline: float) -> Any:
        """Raises `Overdue` if `time.monotonic()` passes `deadline` first."""
        task, tick = asyncio.current_task(), math.ceil(deadline * PER_SECOND)
        assert task
        if tick not in self._watched:
            self._watched[tick] = set()
            asyncio.get_running_loop().call_later(tick / PER_SECOND - time.monotonic(), self._expire, tick)
        watched = self._watched[tick]
        watched.add(task)
        try:
            return await work
        except asyncio.CancelledError:
            if task in watched:
                raise
            task.uncancel()
            raise Overdue from None
        finally:
            watched.discard(task)

    def _expire(self, tick: int) -> None:
        watched = self._watched.pop(tick)
        while watched:
            watched.pop().cancel()


class Overdue(Exception):
    pass
