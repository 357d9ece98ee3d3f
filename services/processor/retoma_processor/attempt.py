"""One attempt of one step: what it will be, running it, and the event that says how it ended."""

import asyncio
import contextvars
import inspect
import random
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from pydantic_core import from_json, to_json

from retoma.context import Context, Files
from retoma.definition import DEFAULT_TIMEOUT, Process, Step
from retoma.outcomes import Park, Reject, RetryLater
from retoma_processor.deadlines import Deadlines, Overdue
from retoma_processor.pool import Needs
from retoma_processor.rules import ProcessState
from retoma_schemas.base import as_text, is_name, now
from retoma_schemas.processes import (
    MAX_RESULT,
    Outcome,
    ProcessParked,
    ProcessRejected,
    SubProcessFailed,
    SubProcessPostponed,
)

# A process's document and results, together.
MAX_PROCESS_SIZE = 8 * 2**20
# The parser stops at 200 levels, and a result must still parse inside an event or a reply.
_ROOM = 8


@dataclass(slots=True)
class Attempt:
    """If `fault` is set the step cannot be run. The attempt is still claimed, and ends with that fault."""

    needs: Needs
    step: Step | None = None
    context: Context | None = None
    fault: BaseException | None = None

    def terms(self) -> dict[str, Any]:
        """What the event that claims this attempt records about it."""
        return {
            "destination": self.needs.destination or None,
            "timeout": self.step and self.step.timeout,
            "cancellable": self.step is None or self.fault is not None or self.step.cancellable,
        }


@dataclass(frozen=True)
class Steps:
    """The code that is deployed here."""

    types: Mapping[str, Process]
    files: Files
    threads: Executor
    deadlines: Deadlines = field(default_factory=Deadlines)

    def names(self, state: ProcessState) -> Sequence[str]:
        if state.steps or state.type not in self.types:
            return state.steps
        return tuple(self.types[state.type].steps)

    def likely_needs(self, state: ProcessState) -> Needs:
        """Without the document, which a computed destination would take."""
        process, names = self.types.get(state.type), self.names(state)
        step = process.steps.get(names[len(state.results)]) if process else None
        if step is None:
            return Needs.of("", False, state.crashes)
        destination = state.destination if callable(step.destination) else step.destination or ""
        return Needs.of(destination, not step.is_async, state.crashes)

    def plan(self, state: ProcessState, document: bytes | None, results: Sequence[Any]) -> Attempt:
        """The next attempt of the step that follows `results`, which may be one ahead of `state`."""
        process, names = self.types.get(state.type), self.names(state)
        name = names[len(results)]
        tries, crashes = (state.attempt, state.crashes) if len(results) == len(state.results) else (0, 0)
        step = process.steps.get(name) if process else None
        if process is None or step is None:
            reason = (
                f"The next step is {name!r}, which the deployed type {state.type!r} no longer has. "
                "Deploy a version that has it and retry, or cancel the process."
            )
            return Attempt(Needs.of("", False, crashes), fault=Park(reason))
        if document is None:
            return Attempt(Needs.of("", False, crashes), fault=Park("The document is not in the database."))
        context = Context(
            process, state.id, document, dict(zip(names, results, strict=False)), name, tries + 1, self.files
        )
        destination = step.destination or ""
        if callable(destination):
            try:
                destination = destination(context)
                if not is_name(destination):
                    raise Park(f"{destination!r} cannot name a destination: use letters, digits and . _ : -")
            except BaseException as fault:
                return Attempt(Needs.of("", False, crashes), step, fault=fault)
        return Attempt(Needs.of(destination, not step.is_async, crashes), step, context)

    async def perform(self, attempt: Attempt, room: int) -> tuple[Any, int]:
        """The step's result as plain JSON values, and its size. Raises what the step raises."""
        step, context = attempt.step, attempt.context
        if step is None or context is None:
            assert attempt.fault
            raise attempt.fault
        seconds = step.timeout or DEFAULT_TIMEOUT
        deadline = asyncio.get_running_loop().time() + seconds
        try:
            if step.is_async:
                result = await self.deadlines.await_until(step.function(context), deadline)
            else:
                result = await self._in_thread(step, context, deadline)
        except Overdue:
            raise TimeoutError(f"the step took longer than its {seconds:g} s") from None
        return storable(result, room)

    async def _in_thread(self, step: Step, context: Context, deadline: float) -> Any:
        """A thread cannot be stopped. It keeps its claim until it returns, so no attempt runs beside it."""
        loop = asyncio.get_running_loop()
        result, fault = await loop.run_in_executor(
            self.threads, contextvars.copy_context().run, _call, step, context
        )
        if fault:
            raise fault
        # A decorator can make a plain function of an async one.
        if inspect.isawaitable(result):
            return await self.deadlines.await_until(result, deadline)
        if loop.time() > deadline:
            raise Overdue
        return result


def _call(step: Step, context: Context) -> tuple[Any, BaseException | None]:
    # Returned rather than raised: a future cannot carry StopIteration, and SystemExit would end the loop.
    try:
        return step.function(context), None
    except BaseException as fault:
        return None, fault


def storable(result: Any, room: int) -> tuple[Any, int]:
    """Parks at once: another attempt would repeat the step's effect, and give the same result."""
    try:
        text = to_json(result, by_alias=True, round_trip=True)
        if len(text) > (limit := min(room, MAX_RESULT)):
            raise Park(f"The step ran, but its result is too large: {len(text)} bytes, of at most {limit}.")
        value = from_json(b"[" * _ROOM + text + b"]" * _ROOM, allow_inf_nan=False)
    except ValueError as error:
        raise Park(f"The step ran, but its result cannot be stored as JSON: {error}") from None
    for _ in range(_ROOM):
        (value,) = value
    return value, len(text)


def outcome_of(fault: BaseException, step: Step | None, state: ProcessState) -> Outcome:
    at = now()
    claim: dict[str, Any] = {
        "at": at,
        "process_id": state.id,
        "worker": state.worker,
        "claim": state.claim,
        "step": state.step,
    }
    match fault:
        case RetryLater():
            return SubProcessPostponed(
                **claim, reason=describe(fault), until=at + timedelta(seconds=fault.after)
            )
        case Reject():
            return ProcessRejected(**claim, reason=describe(fault))
        case Park():
            return ProcessParked(**claim, reason=describe(fault))
    assert step
    error = as_text(f"{type(fault).__name__}: {describe(fault)}".removesuffix(": "))
    if step.max_attempts and state.failures + 1 >= step.max_attempts:
        return SubProcessFailed(**claim, error=error, retry_at=None)
    wait = back_off(state.failures, step.max_backoff, random.random())
    return SubProcessFailed(**claim, error=error, retry_at=at + timedelta(seconds=wait))


def back_off(failures: int, cap: float, chance: float) -> float:
    """About 1, 2, 4... seconds, spread so that processes that failed together do not return together."""
    return min(1.25 * 2.0 ** min(failures, 40), cap) * (0.6 + 0.4 * chance)


def describe(fault: BaseException) -> str:
    try:
        return as_text(str(fault))
    except Exception:
        return "(its message cannot be printed)"
