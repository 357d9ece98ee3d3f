"""The calls that read and steer processes."""

import time
from collections.abc import AsyncIterator

import msgspec

from retoma.client.base import Base, call, listing
from retoma.client.models import (
    HistoryEntry,
    Page,
    ProcessDetails,
    ProcessInfo,
    Requested,
    State,
)
from retoma.client.wire import BULK_TAKES, Request, filters, path, to_json


class _Oldest(msgspec.Struct):
    process: ProcessInfo | None


class ProcessCalls(Base):
    @call
    async def process(self, id: str) -> ProcessInfo:
        return await self._get(ProcessInfo, "processes", id)

    @call
    async def wait(self, id: str, timeout: float | None = None) -> ProcessInfo:
        """The process, once it has ended or is parked. Raises `TimeoutError` after `timeout` seconds."""
        deadline, pause = time.monotonic() + (float("inf") if timeout is None else timeout), 0.02
        while not (process := await self._get(ProcessInfo, "processes", id)).settled:
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError(f"The process {id} is still {process.state} after {timeout:g} s.")
            await self._sleep(min(pause, left))
            pause = min(pause * 1.5, 1)
        return process

    @listing
    def processes(
        self,
        *,
        status: State | int | None = None,
        type: str | None = None,
        q: str | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[ProcessInfo]:
        """Newest first. `q` is an id, an idempotency key or the value of a label."""
        return self._list(Page[ProcessInfo], "processes", limit=limit, status=status, type=type, q=q)

    @call
    async def details(self, id: str) -> ProcessDetails:
        """Its key, its steps with their results, and the signals that it has received."""
        return await self._get(ProcessDetails, "processes", id, "details")

    @listing
    def history(self, id: str) -> AsyncIterator[HistoryEntry]:
        """Its accepted events, oldest first."""
        return self._list(Page[HistoryEntry], "processes", id, "events")

    @call
    async def document(self, id: str) -> bytes:
        """The bytes that were submitted."""
        return await self._download("processes", id, "document")

    @call
    async def file(self, type: str, name: str, rendition: str | None = None) -> bytes:
        """What a step published, as in `file("nfe", access_key)`, or a rendition such as "danfe"."""
        return await self._download(type, name, *([] if rendition is None else [rendition]))

    @call
    async def retry(self, id: str) -> ProcessInfo:
        """Runs a parked or waiting process now."""
        # By a second try it may have run and parked again, and would run once more than was asked.
        return await self._ask(ProcessInfo, Request("POST", path("processes", id, "retry"), repeatable=False))

    @call
    async def cancel(self, id: str) -> ProcessInfo:
        """A step that is running ends first, so the process may not be cancelled yet."""
        return await self._ask(ProcessInfo, Request("POST", path("processes", id, "cancel")))

    @call
    async def close_parked(self, id: str, reason: str) -> ProcessInfo:
        """Ends a parked process as cancelled, even past its point of no return."""
        request = Request("POST", path("processes", id, "close"), to_json({"reason": reason}))
        return await self._ask(ProcessInfo, request)

    @call
    async def signal(self, id: str, name: str, payload: object = None) -> ProcessInfo:
        """The payload is sent as JSON. A signal that comes before its step waits for it is kept."""
        request = Request("POST", path("processes", id, "signals", name), to_json(payload))
        return await self._ask(ProcessInfo, request)

    @call
    async def retry_all(
        self, *, status: State | int | None = None, type: str | None = None, q: str | None = None
    ) -> Requested:
        """Retries every match. At least one filter is needed."""
        return await self._steer_all("retry", status=status, type=type, q=q)

    @call
    async def cancel_all(
        self, *, status: State | int | None = None, type: str | None = None, q: str | None = None
    ) -> Requested:
        """Cancels every match. At least one filter is needed."""
        return await self._steer_all("cancel", status=status, type=type, q=q)

    async def _steer_all(self, action: str, **wanted: object) -> Requested:
        # A second try would also take processes that have come to match since the first.
        body = to_json(filters(**wanted))
        request = Request("POST", path("processes", action), body, takes=BULK_TAKES, repeatable=False)
        return await self._ask(Requested, request)

    @call
    async def oldest_waiting(self) -> ProcessInfo | None:
        return (await self._get(_Oldest, "processes", "oldest-waiting")).process
