"""The process table, with its history and counts."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from operator import attrgetter
from typing import Annotated, Any

import msgspec
from asyncpg import Record
from pydantic import Field, TypeAdapter
from pydantic_core import from_json

from retoma.database import Connection, queries
from retoma.engine.rules import FIELDS, ProcessState, Signal, evolve
from retoma.projection import Change
from retoma.status import Status
from retoma_schemas.base import Notification
from retoma_schemas.ownership import PartitionClaimed, PartitionReleased
from retoma_schemas.processes import (
    MAX_SIGNAL,
    NEVER,
    WEBHOOK,
    AnyProcessEvent,
    CloseRequested,
    Outcome,
    ProcessCreated,
    ProcessNotification,
    ProcessStarted,
    Request,
    SignalAwaited,
    SignalSent,
    SubProcessCompleted,
    SubProcessPostponed,
)

SQL = queries("retoma_processor", "projection.sql")
AnyRecord = AnyProcessEvent | PartitionClaimed | PartitionReleased
_parse: Callable[[bytes], AnyRecord] = TypeAdapter(
    Annotated[AnyRecord, Field(discriminator="type")]
).validator.validate_json
_plain_values = attrgetter(*FIELDS[: FIELDS.index("steps")])
_SIGNALS, _WAITS = TypeAdapter(dict[str, Signal]), TypeAdapter(dict[str, datetime])
_UNEVENTFUL = frozenset({ProcessCreated, ProcessStarted, SubProcessCompleted})
_NOTIFIED: dict[Status, Any] = {
    status: f"process_{status.state}"
    for status in (Status.COMPLETED, Status.REJECTED, Status.PARKED, Status.CANCELLED)
}


class Processes:
    name = "processes"
    busy = 2**17
    evolve = staticmethod(evolve)

    def parse(self, value: bytes) -> AnyRecord:
        return _parse(value)

    def entity(self, event: AnyProcessEvent) -> str:
        return event.process_id

    def is_active(self, state: ProcessState) -> bool:
        return state.status is Status.PROCESSING or state.is_ready

    def size_of(self, state: ProcessState) -> int:
        return (state.size if state.results else 0) + len(state.signals) * MAX_SIGNAL

    def notifications(
        self, before: ProcessState | None, event: AnyProcessEvent, after: ProcessState
    ) -> Iterable[Notification]:
        if (
            after.status not in _NOTIFIED
            or after.type == WEBHOOK
            or (before and before.status is after.status)
        ):
            return ()
        notification = ProcessNotification(
            type=_NOTIFIED[after.status],
            id=f"{after.id}:{after.revision}",
            at=after.updated_at,
            process_id=after.id,
            process_type=after.type,
            created_at=after.created_at,
            step=after.step,
            attempt=after.attempt,
            error=after.error,
            result=after.results[-1] if after.status is Status.COMPLETED else None,
        )
        return (notification,)

    def note(
        self, before: ProcessState | None, event: AnyProcessEvent, after: ProcessState
    ) -> dict[str, Any]:
        """One line of a process's history. The document and the results are stored elsewhere."""
        # After a completed step, the state is already the next step's.
        ran = before if before and type(event) is SubProcessCompleted else after
        entry: dict[str, Any] = {"type": event.type, "at": event.at, "status": after.status, "step": ran.step}
        if ran.attempt:
            entry["attempt"] = ran.attempt
        return entry if type(event) in _UNEVENTFUL else entry | _particulars(event, after)

    async def last_key(self, db: Connection) -> str:
        return str(await db.fetchval(SQL["last_key"]) or "")

    async def load(self, db: Connection, keys: Sequence[str]) -> dict[str, ProcessState]:
        return _states(await db.fetch(SQL["load"], keys))

    async def load_active(self, db: Connection, partition: int) -> dict[str, ProcessState]:
        return _states(await db.fetch(SQL["load_active"], partition))

    async def save(self, db: Connection, changes: Mapping[int, Mapping[str, Change[ProcessState]]]) -> None:
        rows, history, new = [], [], []
        counts = Counter[tuple[int, str, int]]()
        for partition, changed in changes.items():
            for change in changed.values():
                after = change.after
                rows.append(_row(after, partition))
                history.append((after.id, after.revision, _json(change.notes)))
                counts[partition, after.type, after.status] += 1
                if change.before:
                    counts[partition, after.type, change.before.status] -= 1
                else:
                    new.append(after.id)
        await db.execute(SQL["save"], rows, history)
        await db.execute(SQL["count"], *zip(*counts, strict=True), list(counts.values()), new)

    async def clear(self, db: Connection) -> None:
        await db.execute(SQL["clear"])

    async def rebuilt(self, db: Connection) -> None:
        await db.execute(SQL["take_in_again"])


def _particulars(event: AnyProcessEvent, after: ProcessState) -> dict[str, Any]:
    entry: dict[str, Any] = {}
    if isinstance(event, Outcome):
        entry["error"], entry["due_at"] = after.error, None if after.due_at == NEVER else after.due_at
    elif isinstance(event, Request):
        entry["by"] = event.by
    elif after.status is Status.PARKED:
        entry["error"] = after.error
    if isinstance(event, SubProcessPostponed | CloseRequested):
        entry["reason"] = event.reason
    elif isinstance(event, SignalAwaited | SignalSent):
        entry["signal"] = event.name
    return entry


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def _row(state: ProcessState, partition: int) -> tuple[Any, ...]:
    return (
        *_plain_values(state),
        _json(state.steps),
        _json(state.results),
        partition,
        state.reason,
        state.awaiting,
        state.trace,
        _json(state.signals) if state.signals else None,
        _json(state.waits) if state.waits else None,
    )


def _states(rows: Iterable[Record]) -> dict[str, ProcessState]:
    states = {}
    for process_id, *plain, steps, results, _, reason, awaiting, trace, signals, waits in rows:
        state = ProcessState(str(process_id), *plain)
        state.reason, state.awaiting, state.trace = reason, awaiting, trace
        if signals:
            state.signals = _SIGNALS.validate_json(signals)
        if waits:
            state.waits = _WAITS.validate_json(waits)
        state.status, state.steps, state.results = (
            Status(state.status),
            (*from_json(steps),),
            (*from_json(results),),
        )
        states[state.id] = state
    return states


PROCESSES = Processes()
