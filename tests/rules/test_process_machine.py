"""Workers with stale views compete over one process, through a log that delays and repeats events."""

from dataclasses import replace

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from retoma.engine.rules import evolve
from retoma.status import ENDED, Status
from retoma_processor.projection import PROCESSES
from tests.rules import test_process_rules as made

STEPS = ("one", "two", "three")
WORKERS = st.sampled_from("ab")
# Mostly the newest, so that runs get somewhere.
AGE = st.sampled_from([0, 0, 0, 0, 1, 2, 5])


def pick(items, age):
    return items[max(0, len(items) - 1 - age)]


class Race(RuleBasedStateMachine):
    @initialize(delayed=st.booleans())
    def create(self, delayed):
        self.owner, self.state, self.views, self.sent, self.grants = "a", None, [], [], []
        self.send(made.created, delayed)

    def send(self, event, delayed):
        self.sent.append(event)
        if not delayed:
            self.deliver(event)

    def deliver(self, event):
        before, untouched = self.state, self.state and replace(self.state)
        self.state = after = evolve(before, PROCESSES.parse(event.encode()), self.owner)
        assert before == untouched
        if after is before:
            return
        self.views.append(after)
        assert evolve(after, event, self.owner) is after, "a repeat was accepted"
        if before is None:
            return
        assert before.status not in ENDED
        assert after.results[: len(before.results)] == before.results
        assert after.revision == before.revision + 1
        if after.status is Status.CANCELLED:
            assert before.cancellable or (before.status is Status.PARKED and event == made.close)
        if len(after.results) > len(before.results):
            assert (event.worker, event.claim, event.step) == self.grants[-1]
        if after.claim != before.claim:
            assert (after.worker, after.claim) == (self.owner, len(self.grants) + 1)
            assert after.step not in after.results
            assert not before.cancel_requested
            assert before.status is Status.WAITING or event.type == "SubProcessCompleted"
            self.grants.append((after.worker, after.claim, after.step))

    @rule(worker=WORKERS)
    def take_over(self, worker):
        self.owner = worker

    @precondition(lambda self: self.views)
    @rule(worker=WORKERS, age=AGE, alone=st.booleans(), cancellable=st.booleans(), delayed=st.booleans())
    def claim(self, worker, age, alone, cancellable, delayed):
        claim = pick(self.views, age).claim + 1
        self.send(made.started(claim, worker, STEPS, alone=alone, cancellable=cancellable), delayed)

    @precondition(lambda self: self.grants)
    @rule(age=AGE, continues=st.booleans(), delayed=st.booleans())
    def complete(self, age, continues, delayed):
        worker, claim, step = pick(self.grants, age)
        self.send(made.completed(step, claim, worker, continues), delayed)

    @precondition(lambda self: self.grants)
    @rule(age=AGE, retry_at=st.sampled_from([made.LATER, None]), delayed=st.booleans())
    def fail(self, age, retry_at, delayed):
        worker, claim, step = pick(self.grants, age)
        self.send(made.failed(step, claim, retry_at).model_copy(update={"worker": worker}), delayed)

    @precondition(lambda self: self.grants)
    @rule(age=AGE, delayed=st.booleans())
    def await_signal(self, age, delayed):
        worker, claim, step = pick(self.grants, age)
        self.send(made.awaited(step=step, claim=claim, worker=worker), delayed)

    @precondition(lambda self: self.views)
    @rule(worker=WORKERS, age=AGE, resume=st.booleans(), delayed=st.booleans())
    def rescue(self, worker, age, resume, delayed):
        view = pick(self.views, age)
        self.send(made.resumed(view.revision) if resume else made.interrupted(view.claim, worker), delayed)

    @rule(
        request=st.sampled_from([made.retry] * 3 + [made.cancel, made.close, made.signal()]),
        delayed=st.booleans(),
    )
    def ask(self, request, delayed):
        self.send(request, delayed)

    @rule(data=st.data())
    def arrive_late_or_again(self, data):
        self.deliver(data.draw(st.sampled_from(self.sent)))

    @invariant()
    def somebody_will_move_it_on(self):
        """It has ended, is parked, has a worker, has a due time, or is in its owner's memory."""
        if state := self.state:
            assert (state.status is Status.PROCESSING) == bool(state.worker) == bool(state.started_at)
            assert state.awaiting is None or (state.due_at and state.awaiting not in state.signals)
            assert state.due_at is None or state.status is Status.WAITING
            assert state.status is not Status.WAITING or state.due_at or PROCESSES.is_active(state)
            assert (state.status is Status.COMPLETED) == (state.results == STEPS)
            assert not state.cancel_requested or state.status in {Status.PROCESSING, *ENDED}


TestRace = Race.TestCase
TestRace.settings = settings(
    derandomize=True, database=None, deadline=None, max_examples=150, stateful_step_count=40
)
