"""How long the work of a killed processor stands still."""

import statistics
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from benchmarks.checks import count_down, require
from benchmarks.engines.retoma import Retoma
from benchmarks.lab import Lab
from benchmarks.ledger import Ledger
from benchmarks.load import one_by_one, settle, throughput
from benchmarks.workload import STANDARD, Workload

HELD = Workload("held", steps=1)
PROCESSES = 40


@asynccontextmanager
async def killed_in_a_step(retoma: Retoma, pauses: list[float]) -> AsyncIterator[None]:
    """The body runs just after the kill. Notes the seconds from then until each held step has run again."""
    (victim,) = (program for program in retoma.services if program.name == "processor")
    (retoma.data.path / "holder").write_text(str(victim.pid))
    ids, done, held = retoma.new_ids(PROCESSES), Ledger(retoma.steps_file), Ledger(retoma.setbacks_file)

    async def not_begun() -> int:
        return PROCESSES - done.count() - held.count()

    await one_by_one(retoma, HELD, ids)
    await count_down("steps that have not begun", not_begun)
    require(held.count(), "the processor to be killed held no step")
    began = time.perf_counter()
    retoma.kill(victim)
    yield
    await done.reach(PROCESSES)
    pauses.append(time.perf_counter() - began)
    await settle(retoma)
    done.verify(ids, HELD.steps)


async def run(lab: Lab) -> None:
    retoma, sizes = await lab.start(Retoma), lab.sizes
    restarts, takeovers = list[float](), list[float]()
    for _ in range(sizes.repeats):
        async with killed_in_a_step(retoma, restarts):
            await retoma.start_services("processor")
    lab.report.add("a lone processor, started again at once", statistics.median(restarts), "s")

    await retoma.add_processor()
    for _ in range(sizes.repeats):
        # Time for the two to share out the partitions.
        await throughput(retoma, STANDARD, sizes.warm_up)
        async with killed_in_a_step(retoma, takeovers):
            pass
        await retoma.start_services("processor")
    lab.report.add("one of two processors", statistics.median(takeovers), "s")
