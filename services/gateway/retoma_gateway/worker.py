"""Works one terminal: one job at a time, removals first."""

import asyncio
import math
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import NoReturn

import structlog
from prometheus_client import Counter, Gauge

from retoma_gateway.driver import Driver, TerminalError
from retoma_gateway.versions import Versions
from retoma_schemas.base import now
from retoma_schemas.pendencies import Action, Target

# Enrolments for one terminal. Retoma paces itself far below this, unless the terminal has gone silent.
MAX_WAITING = 1000
# What may pass in a moment is tried again here, after these pauses, which costs none of Retoma's retries.
PASSING, PAUSES = ("busy", "unreachable", "user_missing"), (0.2, 1)
# A terminal may lock its account after about five wrong passwords in half an hour.
PASSWORD_PAUSES = (30, 300, 1800)

RESULTS = Counter("retoma_gateway_results", "Jobs that ended, by `ok` or error code", ["device", "result"])
WAITING = Gauge("retoma_gateway_waiting", "Jobs that wait for a terminal", ["device"])
logger = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Job:
    action: Action
    person: str
    kind: str
    target: Target
    expires_at: datetime
    name: str = field(repr=False)
    template: bytes = field(repr=False)


Report = Callable[[Job, TerminalError | None], None]


class Worker:
    def __init__(self, driver: Driver, versions: Versions, report: Report) -> None:
        self._driver, self._versions, self._report = driver, versions, report
        self._queues: dict[Action, dict[tuple[str, str], Job]] = {"remove": {}, "enroll": {}}
        self._has_work = asyncio.Event()
        self._wrong_passwords, self._locked_out_until = 0, -math.inf
        WAITING.labels(driver.terminal.id).set_function(lambda: sum(map(len, self._queues.values())))

    def take(self, job: Job) -> None:
        """The job has the highest version, so it replaces what waits for its person and kind.

        But a removal stays, and goes first: a terminal that refuses a photo keeps the face that it had.
        """
        key, queue = (job.person, job.kind), self._queues[job.action]
        if job.action == "remove":
            self._queues["enroll"].pop(key, None)
        if job.action == "enroll" and key not in queue and len(queue) >= MAX_WAITING:
            self._report(job, TerminalError("busy", f"{MAX_WAITING} enrolments wait for this terminal."))
        else:
            queue[key] = job
            self._has_work.set()

    async def run(self) -> NoReturn:
        while True:
            await self._has_work.wait()
            if queue := self._queues["remove"] or self._queues["enroll"]:
                await self._work(queue.pop(next(iter(queue))))
            else:
                self._has_work.clear()

    async def _work(self, job: Job) -> None:
        if self._versions.is_applied(job.person, job.kind, job.target):
            return self._report(job, None)
        if job.expires_at <= now():
            return RESULTS.labels(job.target.device, "expired").inc()
        error = await self._attempt(job)
        for pause in PAUSES:
            if error and error.code in PASSING:
                await asyncio.sleep(pause)
                if (
                    job.action == "enroll"
                    and self._versions.is_applied(job.person, job.kind, job.target) is None
                ):
                    return RESULTS.labels(job.target.device, "superseded").inc()
                error = await self._attempt(job)
        if error:
            # Not the message: a terminal may quote the name in it.
            logger.warning(
                f"cannot {job.action}", device=job.target.device, person=job.person, code=error.code
            )
        else:
            self._versions.mark_applied(job.person, job.kind, job.target)
        RESULTS.labels(job.target.device, error.code if error else "ok").inc()
        return self._report(job, error)

    async def _attempt(self, job: Job) -> TerminalError | None:
        if (left := self._locked_out_until - time.monotonic()) > 0:
            return TerminalError(
                "bad_credentials",
                f"The terminal refused the password. It is not offered again for {math.ceil(left)} s, "
                "or until the gateway restarts.",
            )
        try:
            await self._apply(job)
        except TerminalError as error:
            if error.code == "bad_credentials":
                pause = PASSWORD_PAUSES[min(self._wrong_passwords, len(PASSWORD_PAUSES) - 1)]
                self._wrong_passwords += 1
                self._locked_out_until = time.monotonic() + max(pause, error.pause)
            return error
        except Exception as error:
            # A reply of an unforeseen shape, or a fault in the driver. Its text could hold anything.
            frame = traceback.extract_tb(error.__traceback__)[-1]
            fault = f"{type(error).__name__} at {frame.filename}:{frame.lineno}"
            logger.error("the driver failed", device=job.target.device, fault=fault)
            return TerminalError("driver_error", fault)
        self._wrong_passwords = 0
        return None

    async def _apply(self, job: Job) -> None:
        driver = self._driver
        if job.kind not in driver.kinds:
            # What the driver cannot store, it has no need to remove.
            if job.action == "enroll":
                raise TerminalError(
                    "unsupported_kind", f"This terminal takes only: {', '.join(driver.kinds)}."
                )
        elif job.action == "enroll":
            await driver.enroll(job.person, job.name, job.kind, job.template)
        else:
            await driver.remove(job.person, job.kind)
            if await driver.holds(job.person, job.kind):
                raise TerminalError(
                    "not_removed", "The terminal accepted the removal, and still has the person."
                )
