"""Tells callers who are waiting that their process has ended."""

import asyncio
import contextlib
from collections import OrderedDict
from typing import NoReturn

from confluent_kafka import OFFSET_END
from pydantic import ValidationError

from retoma.database import UNAVAILABLE
from retoma.reader import Reader
from retoma.service import Service
from retoma.status import ENDED, Status
from retoma_reception import views
from retoma_reception.views import ProcessView
from retoma_schemas.processes import ProcessNotification

# Longer than the table usually lags behind a notification.
CATCH_UP = 2
REMEMBERED = 10_000


class Endings:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._waiters: dict[str, set[asyncio.Future[ProcessView | None]]] = {}
        self._told: OrderedDict[str, None] = OrderedDict()

    async def wait(self, process_id: str, seconds: float) -> ProcessView | None:
        """The ended process, or None if the time runs out or reception is stopping."""
        ended: asyncio.Future[ProcessView | None] = asyncio.get_running_loop().create_future()
        waiters = self._waiters.setdefault(process_id, set())
        waiters.add(ended)
        try:
            async with asyncio.timeout(0 if self._service.stopping.is_set() else seconds):
                return await ended
        except TimeoutError:
            return None
        finally:
            waiters.remove(ended)
            if not waiters:
                del self._waiters[process_id]

    async def find(self, process_id: str) -> ProcessView | None:
        """A caller who was told of an ending must not then read that the process is still running."""
        deadline = asyncio.get_running_loop().time() + CATCH_UP
        while found := await views.find(self._service.db, [process_id]):
            if (
                found[0].status in ENDED
                or process_id not in self._told
                or asyncio.get_running_loop().time() > deadline
            ):
                return found[0]
            await asyncio.sleep(0.02)
        return None

    async def listen(self) -> None:
        settings = self._service.settings
        await self._service.kafka.is_up.wait()
        async with Reader(
            settings, settings.topic("notifications"), **{"auto.offset.reset": "latest"}
        ) as reader:
            reader.assign({0: OFFSET_END})
            while True:
                for record in await reader.read():
                    if self._waiters and (record.key() or b"").decode("latin-1") in self._waiters:
                        with contextlib.suppress(ValidationError):
                            self._tell(_view(ProcessNotification.model_validate_json(record.value() or b"")))

    async def look_back(self) -> NoReturn:
        """Finds endings whose notification passed before the wait began, or while Kafka was away."""
        while True:
            await asyncio.sleep(0.5)
            if self._service.stopping.is_set():
                for process_id in self._waiters:
                    self._wake(process_id, None)
            elif self._waiters:
                with contextlib.suppress(*UNAVAILABLE):
                    for view in await views.find(self._service.db, list(self._waiters)):
                        self._tell(view)

    def _tell(self, view: ProcessView) -> None:
        if view.status in ENDED:
            self._wake(view.id, view)
            self._told[view.id] = None
            if len(self._told) > REMEMBERED:
                self._told.popitem(last=False)

    def _wake(self, process_id: str, view: ProcessView | None) -> None:
        for waiter in self._waiters.get(process_id, ()):
            if not waiter.done():
                waiter.set_result(view)


def _view(ending: ProcessNotification) -> ProcessView:
    status = Status[ending.type.removeprefix("process_").upper()]
    return ProcessView(
        id=ending.process_id,
        type=ending.process_type,
        status=status,
        state=status.state,
        step=ending.step,
        attempt=ending.attempt,
        error=ending.error,
        result=ending.result,
        cancellable=False,
        created_at=ending.created_at,
        updated_at=ending.at,
        ended_at=ending.at,
    )
