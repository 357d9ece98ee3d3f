"""The fold, under events that are duplicated, delayed and written by competing workers.

Writers act on any state that there has ever been, and the log takes their events in any order, any number
of times. What must hold is checked against a ledger of the events alone.
"""

from collections import Counter, defaultdict

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from retoma_pendency.rules import Delivery, Stage
from tests.pendencies import events

DEVICES = ["door", "gate"]
some = st.integers(0, 10**6)
# Mostly the latest, so that runs get far.
lag = st.sampled_from([0, 0, 0, 0, 1, 2, 7])


class Deliveries(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.history, self.written, self.sequence = [Delivery()], [], 0
        self.actions, self.highest = {}, {}
        self.succeeded, self.retired = set(), set()
        self.retries_made, self.alerts = defaultdict(set), Counter()

    @initialize()
    def begin(self):
        self.ask("enroll", set(DEVICES), delayed=False)

    @rule(
        action=st.sampled_from(["enroll", "remove"]),
        devices=st.sets(st.sampled_from(DEVICES), min_size=1),
        delayed=st.booleans(),
    )
    def ask(self, action, devices, delayed):
        self.sequence += 1
        self.actions[self.sequence] = action
        self.write(events.created(self.sequence, action, sorted(devices)), delayed)

    @rule(
        device=st.sampled_from(DEVICES),
        deeds=st.lists(
            st.tuples(
                st.sampled_from(["send", "retry", "ok", "error", "verdict", "exhaust", "rearm", "retire"]),
                lag,
                st.booleans(),
            ),
            min_size=1,
            max_size=4,
        ),
    )
    def act(self, device, deeds):
        for deed, behind, delayed in deeds:
            seen = self.history[max(-1 - behind, -len(self.history))].entries.get(device)
            if seen:
                self.sequence += 1
                event = {
                    "send": events.sent(seen.version, seen.turn, False, device),
                    "retry": events.sent(seen.version, seen.turn, True, device),
                    "ok": events.ack(seen.version, None, device),
                    "error": events.ack(seen.version, "no_face", device),
                    "verdict": events.handled(seen.version, "permanent", seen.errors, device),
                    "exhaust": events.exhausted(seen.version, seen.turn, device),
                    "rearm": events.rearmed(seen.version, self.sequence, device),
                    "retire": events.retired(seen.version, device),
                }[deed]
                self.write(event, delayed)

    @rule(which=some)
    def an_earlier_event_arrives(self, which):
        self.fold(self.written[which % len(self.written)])

    @rule(device=st.sampled_from(DEVICES))
    def only_the_owner_may_send_and_only_what_is_pending(self, device):
        state = self.history[-1]
        entry = state.entries[device]
        for worker in ("zombie", events.OWNER):
            after, _ = events.when(state, events.claimed(entry.version, entry.turn, worker, device))
            assert after == state
            assert (after is not state) == (worker == events.OWNER and entry.stage is Stage.PENDING)

    def write(self, event, delayed):
        self.written.append(event)
        if not delayed:
            self.fold(event)

    def fold(self, event):
        state, told = events.when(self.history[-1], event)
        assert events.when(state, event)[0] is state, "an immediate repeat must change nothing"
        self.history.append(state)
        self.alerts.update(notification.id for notification in told)
        match event.type:
            case "PendencyCreated":
                for device in event.devices:
                    self.highest[device] = max(self.highest.get(device, 0), event.version)
            case "Ack" if not event.results[0].error:
                self.succeeded.add((event.results[0].device, event.results[0].version))
            case "PendencyRetired":
                self.retired.add((event.targets[0].device, event.targets[0].version))
            case "PendencySent" if event.retry:
                (target,) = event.targets
                self.retries_made[target.device, target.version].add(target.turn)

    @invariant()
    def each_device_is_at_the_highest_version_and_pending_until_that_one_is_settled(self):
        for device, version in self.highest.items():
            entry, asked = self.history[-1].entries[device], (device, version)
            assert entry.version == version
            assert entry.is_pendency == (asked not in self.succeeded | self.retired)
            assert entry.action == self.actions[version] or entry.stage is Stage.RETIRED
            assert entry.retries <= len(self.retries_made[asked])
            assert entry.confirmed_version is None or (device, entry.confirmed_version) in self.succeeded

    @invariant()
    def a_removal_never_gives_up_and_each_give_up_is_told_once(self):
        assert set(self.alerts.values()) <= {1}
        for device, entry in self.history[-1].entries.items():
            if entry.stage is Stage.GAVE_UP or entry.overdue:
                assert entry.action == ("remove" if entry.overdue else "enroll")
                assert any(f":{device}:{entry.version}:" in told for told in self.alerts)


TestDeliveries = Deliveries.TestCase
TestDeliveries.settings = settings(
    derandomize=True, database=None, deadline=None, max_examples=60, stateful_step_count=30
)
