"""Durable values that the steps of all workers share."""

from collections.abc import Callable
from typing import Any, Protocol

from pydantic_core import from_json, to_json

# From the stored JSON, or None, to what is to be stored.
Edit = Callable[[bytes | None], bytes | None]


class Records(Protocol):
    async def read(self, name: str) -> bytes | None: ...

    async def edit(self, name: str, edit: Edit) -> bytes | None:
        """Applies `edit` with no other edit of that name in between, and gives what is then stored."""


class MemoryRecords(dict[str, bytes | None]):
    async def read(self, name: str) -> bytes | None:
        return self.get(name)

    async def edit(self, name: str, edit: Edit) -> bytes | None:
        self[name] = edit(self.get(name))
        return self[name]


class Shared:
    def __init__(self, records: Records) -> None:
        self._records = records

    async def get(self, name: str) -> Any:
        """The value, or None."""
        return from_json(await self._records.read(name) or b"null")

    async def update(self, name: str, change: Callable[[Any], Any]) -> Any:
        """Replaces the value with `change(value)`, atomically, and returns the new one."""

        def edit(stored: bytes | None) -> bytes | None:
            value = change(from_json(stored or b"null"))
            return None if value is None else to_json(value)

        return from_json(await self._records.edit(name, edit) or b"null")
