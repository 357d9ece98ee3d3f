"""What makes a measure fail rather than give a wrong figure."""

import asyncio
import time
from collections.abc import Awaitable, Callable

PATIENCE = 90


class Invalid(Exception):
    """The work was not done as asked, so its timing means nothing."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Invalid(otherwise)


async def count_down(what: str, remaining: Callable[[], Awaitable[int]], pause: float = 0.02) -> None:
    """Returns when nothing remains. It may take any time, as long as the count keeps changing."""
    last, changed = None, time.monotonic()
    while (left := await remaining()) > 0:
        if left != last:
            last, changed = left, time.monotonic()
        require(time.monotonic() - changed < PATIENCE, f"{what}: stuck at {left:,} for {PATIENCE} s")
        await asyncio.sleep(pause)
