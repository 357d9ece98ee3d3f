"""How attempts ended: for the outage watch, the metrics and the log."""

import asyncio
import functools
from collections import Counter
from typing import NoReturn

import prometheus_client
import structlog

from retoma.engine.rules import ProcessState
from retoma.log import Log
from retoma_schemas.base import now
from retoma_schemas.destinations import DestinationTally
from retoma_schemas.processes import (
    Outcome,
    ProcessParked,
    ProcessRejected,
    SubProcessCompleted,
    SubProcessFailed,
    SubProcessPostponed,
)

ATTEMPTS = prometheus_client.Counter("retoma_attempts", "Attempts that ended", ["type", "step", "outcome"])
STEP_SECONDS = prometheus_client.Histogram(
    "retoma_step_seconds",
    "How long attempts ran",
    ["type", "step"],
    buckets=(0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300),
)
logger = structlog.get_logger()


class Tallies:
    def __init__(self, log: Log, topic: str) -> None:
        self._log, self._topic = log, topic
        self._ended = Counter[tuple[str, str, type[Outcome], str]]()
        self._timer_of = functools.cache(STEP_SECONDS.labels)

    def add(self, state: ProcessState, outcome: Outcome, fault: BaseException | None, seconds: float) -> None:
        self._timer_of(state.type, outcome.step).observe(seconds)
        key = (state.type, outcome.step, type(outcome), state.destination)
        self._ended[key] += 1
        # One traceback a second for each step is enough; every error is in its process's history.
        if fault is not None and type(outcome) in (SubProcessFailed, ProcessParked) and self._ended[key] == 1:
            told = logger.bind(process_id=state.id, type=state.type, step=outcome.step)
            if type(outcome) is ProcessParked:
                told.warning("process parked")
            else:
                told.warning("step failed", exc_info=fault)

    async def publish(self) -> NoReturn:
        while True:
            await asyncio.sleep(1)
            ended, self._ended = self._ended, Counter()
            successes, failures = Counter[str](), Counter[str]()
            for (process_type, step, kind, destination), n in ended.items():
                ATTEMPTS.labels(process_type, step, kind.__name__).inc(n)
                # "Not yet" and "no" are answers too. A park may not have called at all.
                if kind in (SubProcessCompleted, SubProcessPostponed, ProcessRejected):
                    successes[destination] += n
                elif kind is SubProcessFailed:
                    failures[destination] += n
            for name in (successes.keys() | failures.keys()) - {""}:
                tally = DestinationTally(
                    at=now(), destination=name, successes=successes[name], failures=failures[name]
                )
                self._log.append(self._topic, tally)
