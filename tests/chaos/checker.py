"""Judges a run by its ledgers alone. No I/O.

A step's *accepted* attempt is the one whose result was handed on, to the next step or in the notification.
It must be the step's highest-numbered attempt: a higher one would have been granted after the acceptance.
An attempt with a lower number may still begin after the next step has, but only on a worker that has just
woken from a freeze past the group's time-out, which runs the one step that it had been granted before.
"""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from tests.chaos.ledgers import STEPS, UNASKED

# The group's time-out, less the heartbeat interval that may have passed when a freeze begins.
TIME_OUT = 5.5
# A worker holds a step from the grant until Kafka has the outcome, and the ledger sees only the call in
# between. This many seconds are allowed on either side, not counting those in which the worker could
# not act.
MARGIN = 2


class Violation(NamedTuple):
    kind: str
    # A process id, a device or a program.
    subject: str
    detail: str


def check(ledgers):
    return [
        *(Violation("bad reply", "reception", complaint) for complaint in ledgers.complaints),
        *check_programs(ledgers.faults),
        *check_processes(ledgers),
        *check_devices(ledgers),
    ]


def check_programs(faults):
    outages = [fault for fault in faults if fault.target in ("kafka", "postgres")]
    for fault in faults:
        if fault.action in UNASKED:
            yield Violation(fault.action, fault.target, f"pid {fault.pid} had failed by {fault.ended:.3f}")
        elif fault.action == "failed rebuild" and not any(
            outage.began < fault.ended and fault.began < outage.ended + MARGIN for outage in outages
        ):
            yield Violation("crash", "rebuild", f"it failed at {fault.ended:.3f}, with both servers up")


def check_devices(ledgers):
    for device, person in sorted(ledgers.asked.keys() | ledgers.held.keys()):
        asked, held = ledgers.asked.get((device, person)), ledgers.held.get((device, person))
        if asked != held:
            yield Violation("wrong holding", device, f"{person}: asked for {asked}, holds {held}")


def check_processes(ledgers):
    faults = Faults(ledgers.faults)
    attempts, endings = defaultdict(list), defaultdict(list)
    for attempt in ledgers.attempts:
        attempts[attempt.process_id].append(attempt)
    for notice in ledgers.notifications:
        # The same notification may come twice.
        if "process_id" in notice and notice not in endings[notice["process_id"]]:
            endings[notice["process_id"]].append(notice)
    for stray in sorted({*attempts, *endings} - {order.process_id for order in ledgers.orders}):
        yield Violation("unknown process", stray, "it ran or ended, but no client was told of it")
    for order in ledgers.orders:
        ran, ended = attempts[order.process_id], endings[order.process_id]
        for kind, detail in (*check_ending(order, ran, ended), *check_steps(order, ran, ended, faults)):
            yield Violation(kind, order.process_id, detail)


def check_ending(order, attempts, endings):
    states = [ending["type"].removeprefix("process_") for ending in endings]
    if not states and attempts:
        yield "stuck", f"it never ended; last {describe(max(attempts, key=lambda attempt: attempt.began))}"
    elif not states:
        yield "lost", "it was accepted, and never ran or ended"
    elif len(states) > 1:
        yield "wrong ending", f"it ended more than once: {states}"
    elif states != [order.ending] and not (states == ["cancelled"] and order.cancel_sent):
        yield "wrong ending", f"it was {states[0]}, not {order.ending or 'cancelled'}"


def check_steps(order, attempts, endings, faults):
    if any(attempt.order != order.number for attempt in attempts):
        yield "wrong input", f"a step was given another document than number {order.number}"
    by_step = [sorted((a for a in attempts if a.step == step), key=lambda a: a.number) for step in STEPS]
    for tries in by_step:
        yield from check_repeats(tries, faults)
    for step, (tries, following) in zip(STEPS, pairwise(by_step), strict=False):
        if following:
            yield from check_handed_on(step, tries, {attempt.given for attempt in following})
            yield from check_late(tries, min(attempt.began for attempt in following), faults)
    if results := {ending["result"] for ending in endings if ending["type"] == "process_completed"}:
        yield from check_handed_on(STEPS[-1], by_step[-1], results)


def check_repeats(tries, faults):
    for earlier, later in pairwise(tries):
        if earlier.number == later.number:
            yield "attempt run twice", f"{describe(earlier)}; {describe(later)}"
        elif earlier.outcome in ("fail", "wait") and earlier.ended <= later.began:
            continue
        elif not faults.interrupted(earlier, later):
            yield "unexplained repeat", f"{describe(earlier)}; then {describe(later)}"


def check_handed_on(step, tries, results):
    if not tries or tries[-1].outcome != "ok" or results != {tries[-1].result}:
        last = f"its last attempt is {describe(tries[-1])}" if tries else "it never ran"
        yield "wrong result", f"{step} handed on {sorted(results, key=str)}, but {last}"


def check_late(tries, next_began, faults):
    excused = set()
    for attempt in tries:
        if attempt.began > next_began:
            if attempt is tries[-1] or attempt.pid in excused or not faults.woke_into(attempt):
                yield "late attempt", f"{describe(attempt)}, after the next step began at {next_began:.3f}"
            excused.add(attempt.pid)


def describe(attempt):
    end = f"to {attempt.ended:.3f} ({attempt.outcome})" if attempt.outcome else "with no end"
    return f"{attempt.step} #{attempt.number} on pid {attempt.pid} from {attempt.began:.3f} {end}"


class Faults:
    """What the faults can explain: only a kill or a long freeze of the very worker that held a step."""

    def __init__(self, faults):
        self._all = sorted(faults, key=lambda fault: fault.began)
        self._fatal = defaultdict(list)
        for fault in faults:
            if fault.action == "kill" or (fault.action == "freeze" and fault.ended - fault.began >= TIME_OUT):
                self._fatal[fault.pid].append(fault)

    def interrupted(self, attempt, repeat):
        """Whether its worker was lost while holding `attempt`, and before `repeat` began."""
        return any(
            fault.began < repeat.began and self._held_at(attempt, fault) for fault in self._fatal[attempt.pid]
        )

    def woke_into(self, attempt):
        """Whether it began as its worker came out of a long freeze."""
        return any(
            fault.began < attempt.began and self._held_at(attempt, fault)
            for fault in self._fatal[attempt.pid]
        )

    def _held_at(self, attempt, fault):
        if attempt.began > fault.began:
            # A kill lands a moment after it is noted. A grant is read from Kafka, with PostgreSQL's help.
            return self._free_time(attempt.pid, fault.began, attempt.began, "kafka", "postgres") <= MARGIN
        return (
            not attempt.outcome or self._free_time(attempt.pid, attempt.ended, fault.began, "kafka") <= MARGIN
        )

    def _free_time(self, pid, start, end, *needed):
        """Seconds from `start` to `end` in which the worker was not frozen, and had those servers."""
        free = 0
        for fault in self._all:
            if fault.began < end and (fault.target in needed or (fault.pid, fault.action) == (pid, "freeze")):
                free += max(0, fault.began - start)
                start = max(start, fault.ended)
        return free + max(0, end - start)
