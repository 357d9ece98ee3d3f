"""Durable values that the steps of all workers share, and the call budgets and pauses built on them."""

import math
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, Protocol

from pydantic_core import from_json, to_json

from retoma.outcomes import MAX_WAIT, Park, RetryLater
from retoma_schemas.base import now

MAX_NAME = 400
MAX_VALUE = 2**20
MAX_CALLS = 10_000
# A due time has whole microseconds, so a shorter wait would come back too early.
MIN_WAIT = 0.001

# From the stored JSON, or None, to what is to be stored.
Edit = Callable[[bytes | None], bytes | None]


class Records(Protocol):
    async def read(self, names: Sequence[str]) -> list[bytes | None]: ...

    async def edit(self, name: str, edit: Edit) -> bytes | None:
        """Applies `edit` with no other edit of that name in between, and gives what is then stored."""


class MemoryRecords(dict[str, bytes | None]):
    async def read(self, names: Sequence[str]) -> list[bytes | None]:
        return [self.get(name) for name in names]

    async def edit(self, name: str, edit: Edit) -> bytes | None:
        self[name] = edit(self.get(name))
        return self[name]


class Shared:
    def __init__(self, records: Records, clock: Callable[[], datetime] = now) -> None:
        self._records, self._clock = records, clock

    async def get(self, name: str) -> Any:
        """The value, or None."""
        (value,) = await self.get_many([name])
        return value

    async def get_many(self, names: Sequence[str]) -> list[Any]:
        return [_value(stored) for stored in await self._records.read([_checked(name) for name in names])]

    async def update(self, name: str, change: Callable[[Any], Any]) -> Any:
        """Replaces the value with `change(value)`, atomically, and returns the new one.

        `change` runs again if another worker got in between. If it raises, nothing is stored.
        """

        def edit(stored: bytes | None) -> bytes | None:
            if (value := change(_value(stored))) is None:
                return None
            if len(text := to_json(value)) > MAX_VALUE:
                raise Park(f"The shared value {name!r} would have {len(text)} bytes, of at most {MAX_VALUE}.")
            # What cannot be read back would fail every later step that uses this name.
            _value(text)
            return text

        return _value(await self._records.edit(_checked(name), edit))

    async def spend(self, name: str, *, calls: int, seconds: float, spread: bool = False) -> float:
        """Takes one of `calls` allowed in any `seconds`, or raises `RetryLater`. Gives a ticket to refund.

        With `spread`, each call waits longer than the last, so that early ones do not use up the window.
        """
        if not (1 <= calls <= MAX_CALLS and 0 < seconds <= MAX_WAIT):
            raise Park(f"The budget {name!r} needs 1 to {MAX_CALLS} calls, in a positive number of seconds.")

        def take(earlier: list[float] | None) -> list[float]:
            time = self._clock().timestamp()
            recent = [at for at in earlier or () if at + seconds > time]
            if (wait := next_call(recent, calls, seconds, spread) - time) > 0:
                used = f"{len(recent)} of {calls} calls in {seconds:g} s"
                raise RetryLater(max(wait, MIN_WAIT), f"The budget {name} has had {used}.")
            return [*recent, time]

        spent: list[float] = await self.update(f"budget:{name}", take)
        return spent[-1]

    async def refund(self, name: str, ticket: float) -> None:
        """Gives back a call that never reached the service."""

        def give_back(spent: list[float] | None) -> list[float] | None:
            if spent and ticket in spent:
                spent.remove(ticket)
            return spent

        await self.update(f"budget:{name}", give_back)

    async def pause(self, name: str, seconds: float, reason: str) -> None:
        """Makes `wait_out(name)` wait for `seconds` from now. A longer pause that is under way stays."""
        if not 0 <= seconds <= MAX_WAIT:
            raise Park(f"The pause {name!r} needs seconds, at most ten years' worth, not {seconds!r}.")
        wanted = [self._clock().timestamp() + seconds, reason]
        await self.update(f"pause:{name}", lambda current: max(current or wanted, wanted))

    async def resume(self, name: str) -> None:
        await self.update(f"pause:{name}", lambda _: None)

    async def wait_out(self, *names: str) -> None:
        """Raises `RetryLater`, with the pause's reason, while any of these is paused."""
        pauses = await self.get_many([f"pause:{name}" for name in names])
        until, reason = max(filter(None, pauses), default=(-math.inf, ""))
        if (wait := until - self._clock().timestamp()) > 0:
            raise RetryLater(max(wait, MIN_WAIT), reason)


def next_call(recent: Sequence[float], calls: int, seconds: float, spread: bool) -> float:
    """The earliest time for one more call, given the times of those still in the window."""
    # Workers' clocks differ a little, so the times may be out of order.
    recent = sorted(recent)
    due = recent[-calls] + seconds if len(recent) >= calls else -math.inf
    if spread and recent:
        # Gaps grow fourfold up to twice the even pace. For 9 an hour: 0.8, 3, 12, 50, 200, 800, 800... s.
        early = max(math.ceil(calls * 2 / 3) - len(recent), 0)
        due = max(due, recent[-1] + min(2 / calls, 1) * seconds * 0.25**early)
    return due


def _value(stored: bytes | None) -> Any:
    return None if stored is None else from_json(stored)


def _checked(name: str) -> str:
    if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME and name.isprintable()):
        raise Park(f"{name!r:.100} cannot name a shared value: use 1 to {MAX_NAME} printable characters.")
    return name
