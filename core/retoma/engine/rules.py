"""The life of a process, as a pure fold of its events."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from operator import attrgetter
from typing import Any, NamedTuple, assert_never

from pydantic_core import from_json, to_json

from retoma import enrolment
from retoma.status import ENDED, Status
from retoma_schemas.processes import (
    MAX_SIGNALS,
    AnyProcessEvent,
    CancelRequested,
    CloseRequested,
    Outcome,
    ProcessCreated,
    ProcessDeferred,
    ProcessInterrupted,
    ProcessParked,
    ProcessRejected,
    ProcessResumed,
    ProcessStarted,
    RetryRequested,
    SignalAwaited,
    SignalSent,
    SubProcessCompleted,
    SubProcessDelayed,
    SubProcessFailed,
    SubProcessPostponed,
    SubProcessRouted,
)

# On-demand processing gets this long to claim a new process before the contingency job looks at it.
HEAD_START = timedelta(seconds=0.5)
STALE = "The attempt gave no outcome in time."
KILLS_ITS_WORKER = "The worker died while running this process and nothing else, after dying with it before."


class Signal(NamedTuple):
    at: datetime
    payload: Any


@dataclass(slots=True)
class ProcessState:
    """Never changed once `evolve` has returned it. Each field is a column of `processes`."""

    id: str
    type: str
    created_at: datetime
    updated_at: datetime
    # Bytes of the document and of the results so far.
    size: int = 0
    status: Status = Status.WAITING
    revision: int = 0
    step: str | None = None
    # These three count for the current step only.
    attempt: int = 0
    failures: int = 0
    crashes: int = 0
    error: str | None = None
    destination: str = ""
    due_at: datetime | None = None
    # Attempts are numbered through the whole process, so that an outcome can name its own.
    claim: int = 0
    worker: str | None = None
    started_at: datetime | None = None
    timeout: float | None = None
    alone: bool = False
    cancellable: bool = True
    cancel_requested: bool = False
    steps: tuple[str, ...] = ()
    # One for each completed step, so their number is also the index of the current one.
    results: tuple[Any, ...] = ()
    # Why the step asked to wait, or the signal that it waits for.
    reason: str | None = None
    awaiting: str | None = None
    trace: str | None = None
    signals: Mapping[str, Signal] = field(default_factory=dict)
    # When the current step stops waiting for each signal that it has asked for.
    waits: Mapping[str, datetime] = field(default_factory=dict)

    @property
    def is_ready(self) -> bool:
        """Resumed, and waiting only for a slot."""
        return self.status is Status.WAITING and self.due_at is None


FIELDS = ProcessState.__slots__
values_of = attrgetter(*FIELDS)


def evolve(state: ProcessState | None, event: AnyProcessEvent, owner: str | None) -> ProcessState | None:
    """The state after `event`, or the very same object if the event changes nothing."""
    if state is None:
        return _begin(event)
    if state.status in ENDED or not _accepts(state, event, owner):
        return state
    after = ProcessState(*values_of(state))
    after.revision += 1
    _apply(after, event, owner)
    after.updated_at = event.at
    return after


def _begin(event: AnyProcessEvent) -> ProcessState | None:
    if isinstance(event, ProcessCreated):
        due_at = event.at + HEAD_START
        return ProcessState(
            event.process_id,
            event.process_type,
            event.at,
            event.at,
            event.size,
            revision=1,
            due_at=due_at,
            trace=event.trace,
        )
    if isinstance(event, CancelRequested):
        return ProcessState(
            event.process_id,
            event.process_type,
            event.created_at,
            event.at,
            status=Status.CANCELLED,
            revision=1,
        )
    return None


def _accepts(state: ProcessState, event: AnyProcessEvent, owner: str | None) -> bool:
    running = state.status is Status.PROCESSING
    match event:
        case Outcome():
            return running and (event.worker, event.claim, event.step) == (
                state.worker,
                state.claim,
                state.step,
            )
        case ProcessStarted():
            return (
                state.status is Status.WAITING
                and event.worker == owner
                and event.claim == state.claim + 1
                and bool(state.steps or event.steps)
            )
        case ProcessResumed():
            return event.revision == state.revision and (running or state.due_at is not None)
        case ProcessDeferred():
            return event.revision == state.revision and state.status is Status.WAITING
        case ProcessInterrupted():
            return running and event.worker == owner and event.claim == state.claim
        case SubProcessDelayed():
            return event.claim == state.claim and state.started_at is not None and event.at > state.started_at
        case RetryRequested():
            return not running and not state.is_ready
        case CancelRequested():
            return state.cancellable and not state.cancel_requested
        case CloseRequested():
            return state.status is Status.PARKED
        case SignalSent():
            return (
                event.name not in state.signals
                and len(state.signals) < MAX_SIGNALS
                and not event.name.startswith(enrolment.PREFIX)
                and _fits_a_row(event.payload)
            )
        case ProcessCreated():
            return False
        case _:
            assert_never(event)


def _fits_a_row(payload: Any) -> bool:
    """A row nests it one level deeper than its event does, and must parse again."""
    try:
        from_json(to_json([[payload]]))
    except ValueError:
        return False
    return True


def _apply(state: ProcessState, event: AnyProcessEvent, owner: str | None) -> None:
    match event:
        case SubProcessCompleted():
            _complete_step(state, event, owner)
        case ProcessStarted():
            if not state.steps and event.steps:
                state.steps, state.step = tuple(event.steps), event.steps[0]
            _claim(state, event)
            state.alone = event.alone
        case SubProcessFailed():
            state.error, state.crashes = event.error, 0
            state.failures += 1
            _stop(state, Status.WAITING if event.retry_at else Status.PARKED, event.retry_at)
        case SubProcessPostponed():
            state.error, state.crashes = None, 0
            _stop(state, Status.WAITING, event.until)
            state.reason = event.reason
        case SignalAwaited():
            state.error, state.crashes = None, 0
            state.waits = {**state.waits, event.name: event.until}
            # It may have come while the step ran.
            _stop(state, Status.WAITING, None if event.name in state.signals else event.until)
            state.awaiting = event.name if state.due_at else None
        case SignalSent():
            # Never earlier than what the log has before it: a step may have acted on its time-out by now.
            at = max(event.at, state.updated_at)
            state.signals = {**state.signals, event.name: Signal(at, event.payload)}
            if state.awaiting == event.name:
                _stop(state, Status.WAITING)
        case CloseRequested():
            state.error = event.reason
            _stop(state, Status.CANCELLED)
        case SubProcessRouted():
            state.destination = event.destination
            state.attempt -= 1
            _stop(state, Status.WAITING, event.at)
        case SubProcessDelayed():
            state.started_at = event.at
        case ProcessRejected():
            state.error = event.reason
            _stop(state, Status.REJECTED)
        case ProcessParked():
            state.error = event.reason
            _stop(state, Status.PARKED)
        case ProcessInterrupted():
            state.crashes += event.crashed
            guilty = event.crashed and state.alone
            state.error = KILLS_ITS_WORKER if guilty else state.error
            _stop(state, Status.PARKED if guilty else Status.WAITING)
        case ProcessResumed():
            if state.status is Status.PROCESSING:
                state.error = STALE
                state.failures += 1
            _stop(state, Status.WAITING)
        case ProcessDeferred():
            state.destination, state.error = event.destination or "", event.reason or state.error
            state.due_at = event.until
        case RetryRequested():
            state.failures = 0
            # A process that was parked by a time-out waits anew, and takes a signal that came late.
            if state.status is Status.PARKED:
                state.waits = {}
            _stop(state, Status.WAITING, event.at if event.paced else None)
        case CancelRequested():
            state.cancel_requested = True
            # A running step is never torn from its result: the cancel waits for the outcome.
            if state.status is not Status.PROCESSING:
                _stop(state, Status.CANCELLED)
        case ProcessCreated():
            pass
        case _:
            assert_never(event)


def _complete_step(state: ProcessState, event: SubProcessCompleted, owner: str | None) -> None:
    state.results += (event.result,)
    state.size += event.size
    state.error, state.failures, state.crashes = None, 0, 0
    if state.waits:
        state.waits = {}
    if len(state.results) == len(state.steps):
        _stop(state, Status.COMPLETED)
        return
    state.step, state.attempt, state.destination = state.steps[len(state.results)], 0, event.destination or ""
    if not event.continues:
        _stop(state, Status.WAITING, event.at)
    elif event.worker == owner and not state.cancel_requested:
        _claim(state, event)
    else:
        # The result stands, but a worker that no longer owns the partition is granted nothing new.
        _stop(state, Status.WAITING)


def _claim(state: ProcessState, event: ProcessStarted | SubProcessCompleted) -> None:
    state.status, state.due_at, state.alone = Status.PROCESSING, None, False
    state.reason = state.awaiting = None
    state.claim += 1
    state.attempt += 1
    state.worker, state.started_at, state.timeout = event.worker, event.at, event.timeout
    state.destination = event.destination or ""
    state.cancellable = state.cancellable and event.cancellable


def _stop(state: ProcessState, status: Status, due_at: datetime | None = None) -> None:
    if state.cancel_requested and status not in ENDED:
        status, due_at = Status.CANCELLED, None
    state.status, state.due_at, state.alone = status, due_at, False
    state.worker = state.started_at = state.timeout = state.reason = state.awaiting = None
