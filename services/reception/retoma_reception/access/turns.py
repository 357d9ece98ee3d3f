"""One person's changes keep their order of arrival.

A photo that is slow to convert, or to be read, must not replace a newer one or undo an erasure.
"""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from retoma_reception.problems import Problem


@dataclass
class _Line:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    # The last turn that changed each kind of template. Under None, the last erasure.
    applied: dict[str | None, int] = field(default_factory=dict)


_LINES = WeakValueDictionary[str, _Line]()
_NUMBERS = itertools.count(1)


class Turn:
    """Made as the request arrives. Later ones wait for it only from when it is taken."""

    def __init__(self, person: str) -> None:
        self._line, self._number = _LINES.setdefault(person, _Line()), next(_NUMBERS)

    @contextlib.asynccontextmanager
    async def taken(self, kind: str | None = None) -> AsyncIterator[None]:
        """With no kind, for an erasure."""
        line = self._line
        async with line.lock:
            if max(line.applied.get(kind, 0), line.applied.get(None, 0)) > self._number:
                raise Problem(
                    409, "A later request changed or erased this person while the body was on its way."
                )
            yield
            line.applied[kind] = self._number
