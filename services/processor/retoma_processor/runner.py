"""Claims attempts, runs those that the fold grants, and appends how they ended."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, NoReturn

from retoma.database import persevere
from retoma.engine.attempt import Attempt, Steps
from retoma.engine.endings import MAX_PROCESS_SIZE, outcome_of
from retoma.engine.needs import ALONE
from retoma.engine.rules import ProcessState
from retoma.fold import Accepted
from retoma.logs import RUNNING
from retoma.outcomes import Park
from retoma.service import Service
from retoma.status import Status
from retoma.tracing import UNTRACED, Tracer
from retoma_processor import store
from retoma_processor.lanes import Lanes, ProcessPartition, Waiter
from retoma_processor.orphans import RESEND_AFTER, Orphans
from retoma_processor.pool import Pool, Slot
from retoma_processor.tallies import Tallies
from retoma_schemas.base import now
from retoma_schemas.processes import (
    AnyProcessEvent,
    Outcome,
    ProcessCreated,
    ProcessDeferred,
    ProcessEvent,
    ProcessStarted,
    SubProcessCompleted,
    SubProcessDelayed,
    SubProcessRouted,
)

# New work for a limited destination may wait in memory for a permit, behind at most this many.
SHORT_QUEUE = 16
# New processes met while catching up, which are started at the takeover if nobody has claimed them.
MAX_UNCLAIMED = 256
# A thread cannot be stopped, so a step that hangs every time would end up with them all.
MAX_ABANDONED = 2
UNKNOWN_TYPE_WAIT = timedelta(seconds=10)


@dataclass(slots=True, eq=False)
class Run:
    """A process that holds a slot."""

    partition: ProcessPartition
    state: ProcessState
    slot: Slot
    document: bytes | None
    # The attempt that `pending` claims.
    next: Attempt | None = None
    # Appended and not yet read back.
    pending: ProcessEvent | None = None
    appended_at: float = 0
    task: asyncio.Task[None] | None = None
    # Its claim is gone, so how it ends no longer matters.
    dropped: bool = False


@dataclass
class Runner:
    service: Service
    steps: Steps
    pool: Pool
    lanes: Lanes
    tallies: Tallies
    tracer: Tracer | None
    _runs: dict[str, Run] = field(default_factory=dict)
    # Has a key for each partition that has been taken over.
    _orphans: dict[ProcessPartition, Orphans] = field(default_factory=dict)
    _unclaimed: dict[ProcessPartition, dict[str, ProcessState]] = field(default_factory=dict)
    _finishing: dict[ProcessPartition, set[Run]] = field(default_factory=dict)

    # Attempts that lost their claim and have not returned.
    _abandoned: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self._topic = self.service.settings.topic("processes")
        self._delay_worth_telling = timedelta(seconds=self.service.settings.stale_after / 10)

    # What the owner tells us

    def took_over(self, partition: ProcessPartition) -> None:
        orphans = self._orphans[partition] = Orphans(partition, self.service.log, self._topic)
        for state in partition.states.values():
            if state.status is Status.PROCESSING:
                orphans.add(state.id)
            elif state.is_ready:
                self._queue(partition, state)
        for state in self._unclaimed.pop(partition, {}).values():
            self._queue(partition, state)
        orphans.review()
        self.serve_lanes()

    def accepted(self, batch: Sequence[Accepted[str, AnyProcessEvent, ProcessState]]) -> None:
        on_demand = []
        for partition, _, process_id, event, state in batch:
            if state is not partition.states[process_id]:
                continue
            if partition not in self._orphans:
                self._note_unclaimed(partition, state)
            elif isinstance(event, ProcessCreated):
                with contextlib.suppress(ValueError):
                    on_demand.append((partition, state, event.received()))
            elif (document := self._follow(partition, state)) and isinstance(
                event, (SubProcessCompleted, SubProcessRouted)
            ):
                on_demand.append((partition, state, document))
        # Those that have waited go first, so that new work cannot starve them.
        self.serve_lanes()
        for partition, state, document in on_demand:
            self._start(partition, state, document, None)

    def gave_up(self, partition: ProcessPartition) -> None:
        self._orphans.pop(partition, None)
        self._unclaimed.pop(partition, None)
        for waiter in [w for w in self.lanes.waiters.values() if w.partition is partition]:
            self.lanes.remove(waiter.state.id)
        for run in [run for run in self._runs.values() if run.partition is partition]:
            if run.task or isinstance(run.pending, Outcome):
                del self._runs[run.state.id]
                self._finishing.setdefault(partition, set()).add(run)
                if isinstance(run.pending, Outcome):
                    self.service.spawn(self._hand_in(run, run.pending))
            else:
                self._drop(run)

    def finishing(self, partition: ProcessPartition) -> Collection[str]:
        return [run.state.id for run in self._finishing.get(partition, ())]

    async def tend(self) -> NoReturn:
        while True:
            await asyncio.sleep(1)
            for orphans in self._orphans.values():
                orphans.review()
            for run in self._runs.values():
                if run.pending and time.monotonic() - run.appended_at > RESEND_AFTER:
                    self._append(run, run.pending)
            self.serve_lanes()

    def _note_unclaimed(self, partition: ProcessPartition, state: ProcessState) -> None:
        unclaimed = self._unclaimed.setdefault(partition, {})
        unclaimed.pop(state.id, None)
        if state.revision == 1 and state.status is Status.WAITING and len(unclaimed) < MAX_UNCLAIMED:
            unclaimed[state.id] = state

    def _follow(self, partition: ProcessPartition, state: ProcessState) -> bytes | None:
        """Acts on a process's latest state. Returns its document if it has just left the pool to wait."""
        run = self._runs.get(state.id)
        if run:
            before, run.state = run.state, state
            deferred = isinstance(run.pending, ProcessDeferred)
            if (state.status, state.claim) == (before.status, before.claim) and not deferred:
                return None
            if run.next and state.claim == before.claim + 1 and state.worker == partition.ownership.worker:
                self._begin(run, run.next)
                return None
            self._drop(run)
        if state.is_ready:
            self._queue(partition, state)
            return None
        self.lanes.remove(state.id)
        return run.document if run and state.status is Status.WAITING else None

    # Getting a slot, and a claim

    def _queue(self, partition: ProcessPartition, state: ProcessState) -> None:
        known = self.lanes.waiters.get(state.id)
        self.lanes.add(
            known._replace(state=state) if known else Waiter(partition, state, self.steps.needs(state), None)
        )

    def serve_lanes(self) -> None:
        unread = []
        for waiter, slot in list(self.lanes.serve(self.pool)):
            run = self._runs[waiter.state.id] = Run(waiter.partition, waiter.state, slot, waiter.document)
            if run.document is None:
                unread.append(run)
            else:
                self._start(run.partition, run.state, run.document, run)
        if unread:
            self.service.spawn(self._read_and_start(unread))

    async def _read_and_start(self, runs: Sequence[Run]) -> None:
        found = await persevere(lambda: store.documents(self.service.db, [run.state.id for run in runs]))
        for run in runs:
            if not run.dropped:
                self._start(run.partition, run.state, found.get(run.state.id), run)

    def _start(
        self, partition: ProcessPartition, state: ProcessState, document: bytes | None, run: Run | None
    ) -> None:
        """On demand, unless `run` already holds a slot for it."""
        names = self.steps.names(state)
        if not names:
            # In a rolling deploy reception can know a type before this processor does.
            reason = f"The processor has no process type {state.type!r}. Check its RETOMA_APP."
            self._defer(state, run, "", reason)
            return
        attempt = self.steps.current(state, document, on_demand=run is None)
        if self._abandoned.get(state.id, 0) >= MAX_ABANDONED:
            attempt.fault = Park(
                "Earlier attempts of this step still hold their threads. Find what they wait for."
            )
        if run is None:
            if not (slot := self.pool.take(state.size, attempt.needs)):
                self._wait(Waiter(partition, state, attempt.needs, document))
                return
            run = self._runs[state.id] = Run(partition, state, slot, document)
        elif attempt.needs != run.slot.needs and not self.pool.switch(run.slot, attempt.needs):
            self._defer(state, run, attempt.needs.destination)
            return
        run.document, run.next = document, attempt
        claim = ProcessStarted(
            at=now(),
            process_id=state.id,
            worker=partition.ownership.worker,
            claim=state.claim + 1,
            steps=None if state.steps else list(names),
            alone=attempt.needs.crashes == ALONE,
            **attempt.terms(),
        )
        self._append(run, claim)

    def _wait(self, waiter: Waiter) -> None:
        destination = waiter.needs.destination
        if self.pool.is_limited(destination) and self.lanes.queued_for(destination) < SHORT_QUEUE:
            self.lanes.add(waiter)
        elif destination != waiter.state.destination:
            self._defer(waiter.state, None, destination)

    def _defer(
        self, state: ProcessState, run: Run | None, destination: str, reason: str | None = None
    ) -> None:
        at = now()
        event = ProcessDeferred(
            at=at,
            process_id=state.id,
            revision=state.revision,
            destination=destination or None,
            reason=reason,
            until=at + UNKNOWN_TYPE_WAIT if reason else at,
        )
        if run:
            # A resumed process is not in the contingency job's sight until this is accepted.
            self.pool.leave_step(run.slot)
            self._append(run, event)
        else:
            self.service.log.append(self._topic, event)

    def _append(self, run: Run, event: ProcessEvent) -> None:
        run.pending, run.appended_at = event, time.monotonic()
        value, partition = event.encode(), run.partition
        partition.echoes[value] = event
        self.service.log.append_encoded(self._topic, run.state.id, value, partition.number)

    # Running a step

    def _begin(self, run: Run, attempt: Attempt) -> None:
        assert run.pending
        # After an outage, or behind a long log, it would otherwise look stale from the start.
        if (at := now()) - run.pending.at > self._delay_worth_telling:
            delayed = SubProcessDelayed(at=at, process_id=run.state.id, claim=run.state.claim)
            self.service.log.append(self._topic, delayed, run.partition.number)
        run.next = run.pending = None
        self.pool.begin_step(run.slot)
        run.task = self.service.spawn(self._attempt(run, attempt))

    async def _attempt(self, run: Run, attempt: Attempt) -> None:
        state, fault, began = run.state, None, time.monotonic()
        RUNNING.set((state.id, state.step))
        try:
            if not run.dropped:
                with self._span(state):
                    result, size = await self.steps.perform(attempt, MAX_PROCESS_SIZE - state.size)
        except BaseException as error:
            # Whatever a step raises, even SystemExit, is its own failure and not the worker's.
            fault = error
        RUNNING.set(None)
        run.task = None
        if run.dropped:
            self.pool.leave_step(run.slot)
            self._abandoned -= Counter([state.id])
            return
        if fault is not None:
            self.pool.leave_step(run.slot)
            outcome = outcome_of(fault, attempt.step, state, now())
        else:
            outcome = self._completed(run, result, size)
        self.tallies.add(state, outcome, fault, time.monotonic() - began)
        if run.partition in self._orphans:
            self._append(run, outcome)
        else:
            await self._hand_in(run, outcome)

    def _span(self, state: ProcessState) -> contextlib.AbstractContextManager[object]:
        if self.tracer is None:
            return UNTRACED
        return self.tracer.span(
            f"{state.type}/{state.step}",
            state.trace,
            process_id=state.id,
            attempt=state.attempt,
            destination=state.destination,
        )

    def _completed(self, run: Run, result: Any, size: int) -> SubProcessCompleted:
        state, needs, terms = run.state, run.slot.needs, {}
        self.pool.leave_step(run.slot)
        self.pool.grow(run.slot, size)
        if len(state.results) + 1 < len(state.steps):
            following = self.steps.following(state, run.document, result)
            terms = following.terms()
            if following.needs != needs and self.lanes.waiters:
                self.serve_lanes()
            if run.partition in self._orphans and self.pool.switch(run.slot, following.needs):
                run.next = following
        return SubProcessCompleted(
            at=now(),
            process_id=state.id,
            worker=run.partition.ownership.worker,
            claim=state.claim,
            step=state.steps[len(state.results)],
            result=result,
            size=size,
            continues=run.next is not None,
            **terms,
        )

    async def _hand_in(self, run: Run, outcome: Outcome) -> None:
        """The partition has moved, so the outcome cannot be read back. Kafka's receipt has to do."""
        await self.service.log.confirm(self._topic, outcome)
        self.pool.give_back(run.slot)
        self._finishing[run.partition].remove(run)
        if not self._finishing[run.partition]:
            del self._finishing[run.partition]
        self.serve_lanes()

    def _drop(self, run: Run) -> None:
        del self._runs[run.state.id]
        run.dropped = True
        if run.task is None:
            self.pool.give_back(run.slot)
            return
        self._abandoned[run.state.id] += 1
        if run.slot.needs and not run.slot.needs.thread:
            # Deferred, as a task cancelled before its first turn would never leave its step.
            asyncio.get_running_loop().call_soon(run.task.cancel)
        self.pool.abandon(run.slot)
