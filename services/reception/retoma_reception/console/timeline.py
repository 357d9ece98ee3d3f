"""A process's history, arranged as its steps and their attempts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from retoma.status import Status

# How an attempt ended, by the event that ended it.
OUTCOMES = {
    "SubProcessCompleted": "completed",
    "SubProcessFailed": "failed",
    "SubProcessPostponed": "postponed",
    "SignalAwaited": "awaiting",
    "ProcessRejected": "rejected",
    "ProcessParked": "parked",
    "ProcessInterrupted": "interrupted",
    "ProcessResumed": "interrupted",
}
REQUESTS = {"RetryRequested", "CancelRequested", "CloseRequested", "SignalSent"}


@dataclass
class Entry:
    """An attempt, or else an operator's request, whose `kind` is the type of its event."""

    kind: str
    at: str
    # The event that began or, once it has one, ended it.
    event: Mapping[str, Any]
    attempt: int | None = None
    seconds: float = 0
    # Its place on the process's whole time, in hundredths.
    x: float = 0
    width: float = 0


@dataclass
class Step:
    name: str
    state: str
    result: Any = None
    entries: list[Entry] = field(default_factory=list)
    seconds: float | None = None

    @property
    def attempts(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.attempt]


def arrange(
    process: Mapping[str, Any],
    declared: Sequence[Mapping[str, Any]],
    events: Sequence[Mapping[str, Any]],
    end: str,
) -> list[Step]:
    """`events` is any stretch of the history, up to `end`. A process not yet started has a nameless step."""
    steps = [Step(step["name"], _state(step, process), step["result"]) for step in declared]
    steps = steps or [Step("", process["state"])]
    places = {step.name: place for place, step in enumerate(steps)}
    running: tuple[Step, Entry] | None = None

    def begin(step: Step, event: Mapping[str, Any], attempt: int) -> tuple[Step, Entry]:
        step.entries.append(Entry("processing", event["at"], event, attempt))
        return step, step.entries[-1]

    for event in events:
        place, kind = places.get(event["step"], 0), event["type"]
        if kind in REQUESTS:
            steps[place].entries.append(Entry(kind, event["at"], event))
        elif kind == "ProcessStarted":
            running = begin(steps[place], event, event["attempt"])
        elif running and kind == "SubProcessRouted":
            # That claim only worked out the destination.
            running[0].entries.remove(running[1])
            running = None
        elif running and kind in OUTCOMES:
            attempt, running = running[1], None
            attempt.kind, attempt.event = OUTCOMES[kind], event
        if kind == "SubProcessCompleted" and event["status"] == Status.PROCESSING and steps[place + 1 :]:
            running = begin(steps[place + 1], event, 1)
    _measure(steps, events[0]["at"] if events else end, end)
    return steps


def _state(step: Mapping[str, Any], process: Mapping[str, Any]) -> str:
    if step["completed"]:
        return "completed"
    return str(process["state"]) if step["name"] == process["step"] else "ahead"


def _measure(steps: Sequence[Step], first: str, last: str) -> None:
    whole = max(_between(first, last), 1e-3)
    for step in steps:
        attempts = step.attempts
        for attempt in attempts:
            ended = last if attempt.kind == "processing" else attempt.event["at"]
            attempt.seconds = _between(attempt.at, ended)
            attempt.width = round(min(max(100 * attempt.seconds / whole, 0.8), 100), 2)
            attempt.x = round(min(100 * _between(first, attempt.at) / whole, 100 - attempt.width), 2)
            step.seconds = _between(attempts[0].at, ended)


def _between(earlier: str, later: str) -> float:
    return max((datetime.fromisoformat(later) - datetime.fromisoformat(earlier)).total_seconds(), 0)
