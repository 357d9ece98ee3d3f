"""A long run over HTTP, and what the processes that it leaves behind cost the queries."""

import asyncio
import time
from collections.abc import Iterator

from benchmarks.checks import require
from benchmarks.engines.retoma import Retoma
from benchmarks.lab import Lab
from benchmarks.ledger import Ledger
from benchmarks.load import in_batches, one_by_one, settle, throughput
from benchmarks.queries import time_queries
from benchmarks.usage import MEMORY_TARGET, resident_mb
from benchmarks.workload import STANDARD
from retoma.migrate import connected

PERIODS = 10


async def run(lab: Lab) -> None:
    sizes, report, retoma = lab.sizes, lab.report, await lab.start(Retoma)
    await throughput(retoma, STANDARD, sizes.few)
    early = await time_queries(retoma)
    report.add_each(f"at {sizes.few:,} finished", early, "ms")
    finished = sizes.few + await _soak(lab, retoma)
    if finished < sizes.many:
        await throughput(retoma, STANDARD, sizes.many - finished, in_batches)
        finished = sizes.many
    require(await _completed(retoma) == finished, f"the stats do not show {finished} completed")
    late = await time_queries(retoma)
    report.add_each(f"at {finished:,} finished", late, "ms")
    growth = {name: late[name] / early[name] for name in early}
    report.add_each(f"time at {finished:,} / at {sizes.few:,}", growth, "x", ("<=", 2))
    # Until autovacuum comes round, the indexes still have entries for processes that have just left them.
    async with connected(retoma.settings) as (db, _):
        await db.execute("vacuum processes, intake")
    rested = await time_queries(retoma)
    report.add_each("the same after a vacuum", {name: rested[name] / early[name] for name in early}, "x")


async def _soak(lab: Lab, retoma: Retoma) -> int:
    """Gives the number of processes that it ran."""
    report, period = lab.report, lab.sizes.soak_seconds / PERIODS
    ledger, first, rates, memory = Ledger(retoma.steps_file), retoma.next_id, list[float](), []

    async def watch() -> None:
        completed, began = await _completed(retoma), time.perf_counter()
        for number in range(1, PERIODS + 1):
            await asyncio.sleep(period)
            total, now = await _completed(retoma), time.perf_counter()
            rates.append((total - completed) / (now - began))
            completed, began = total, now
            memory.append(resident_mb(retoma.services))
            report.add(f"period {number} of {period:g} s", rates[-1], "processes/s")
            report.add_each(f"period {number} memory", memory[-1], "MB")
        report.add("unfinished when the load stopped", await retoma.unfinished(), "processes")

    def ids_until(end: asyncio.Task[None]) -> Iterator[int]:
        while not end.done():
            yield from retoma.new_ids(1)

    async with asyncio.TaskGroup() as group:
        await one_by_one(retoma, STANDARD, ids_until(group.create_task(watch())))
    ids = range(first, retoma.next_id)
    await ledger.reach(len(ids) * STANDARD.steps)
    await settle(retoma)
    ledger.verify(ids, STANDARD.steps)
    require(rates[0], "no process finished in the first period: give --soak-seconds more")
    report.add("throughput, last period / first", rates[-1] / rates[0], "x", (">=", 0.9))
    growth = {name: mb / memory[0][name] for name, mb in memory[-1].items()}
    report.add_each("memory, last period / first", growth, "x", ("<=", 1.1))
    report.add_each("peak memory", resident_mb(retoma.services, peak=True), "MB", MEMORY_TARGET)
    return len(ids)


async def _completed(retoma: Retoma) -> int:
    return (await retoma.stats("processes"))["completed"]
