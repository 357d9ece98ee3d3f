"""What processes that wait cost: memory, idle CPU, and the throughput of other destinations."""

import asyncio

from benchmarks.checks import count_down, require
from benchmarks.engines.retoma import SERVICES, Retoma
from benchmarks.lab import Lab
from benchmarks.ledger import Ledger
from benchmarks.load import in_batches, middle, throughput, warm_up
from benchmarks.report import Target
from benchmarks.usage import MEMORY_TARGET, CpuMeter, resident_mb
from benchmarks.workload import Workload

UNTIL_TOMORROW = Workload("deferred", pause=86_400)
HEALTHY, STRANDED = Workload("healthy"), Workload("stranded")


async def run(lab: Lab) -> None:
    count, retoma = lab.sizes.waiting, await lab.start(Retoma)
    steps, attempts, ids = Ledger(retoma.steps_file), Ledger(retoma.setbacks_file), retoma.new_ids(count)
    await _idle(lab, retoma, "empty")
    await in_batches(retoma, UNTIL_TOMORROW, ids)
    await attempts.reach(count)
    await _none_running(retoma)
    await _idle(lab, retoma, f"{count:,} waiting")
    lab.report.add_each("peak memory so far", resident_mb(retoma.services, peak=True), "MB", MEMORY_TARGET)
    attempts.verify(ids, 1)
    steps.verify(ids, 0)
    await _beside_a_dead_destination(lab, retoma)


async def _none_running(retoma: Retoma) -> None:
    async def running() -> int:
        return (await retoma.stats("processes"))["processing"]

    await count_down("processes that should wait", running)


async def _idle(lab: Lab, retoma: Retoma, state: str) -> None:
    seconds = lab.sizes.idle_seconds
    # Contingency goes on loading its outage watch after it is ready, and the last writes trail the load.
    await asyncio.sleep(seconds / 2)
    cpu = CpuMeter(retoma.programs)
    await asyncio.sleep(seconds)
    used = cpu.milliseconds(per=seconds)
    for name in (program.name for program in retoma.programs):
        target: Target | None = ("<", 2) if name in SERVICES else None
        lab.report.add(f"idle CPU, {state}, {name}", used[name] / 10, "% of a core", target)
    lab.report.add_each(f"memory, {state}", resident_mb(retoma.services), "MB", MEMORY_TARGET)


async def _beside_a_dead_destination(lab: Lab, retoma: Retoma) -> None:
    sizes, seconds = lab.sizes, lab.sizes.seconds / 2
    count = await warm_up(retoma, HEALTHY, sizes.warm_up, seconds) * seconds

    async def rate(state: str) -> float:
        runs = [await throughput(retoma, HEALTHY, count) for _ in range(sizes.repeats)]
        lab.report.add(f"healthy destination, {state}", middle(runs).per_second, "processes/s")
        return middle(runs).per_second

    alone = await rate("alone")
    attempts, ids = Ledger(retoma.setbacks_file), retoma.new_ids(sizes.stranded)
    await in_batches(retoma, STRANDED, ids)
    # The log is read in order, so when these have run, the stranded ones have all been taken in.
    await throughput(retoma, HEALTHY, sizes.warm_up)
    await attempts.reach(1)
    hanging = await rate(f"{sizes.stranded:,} on one that hangs")
    lab.report.add("beside one that hangs / alone", hanging / alone, "x", (">=", 0.9))

    (retoma.data.path / "refusing").touch()
    await _none_running(retoma)
    attempts = Ledger(retoma.setbacks_file)
    await attempts.reach(1)
    refusing = await rate(f"{sizes.stranded:,} on one that refuses")
    lab.report.add("calls that it refused meanwhile", attempts.count(), "calls")
    states = await retoma.stats("processes")
    kept = states["waiting"] + states["processing"]
    require(kept == sizes.waiting + sizes.stranded, f"some processes stopped waiting: {states}")
    lab.report.add("beside one that refuses / alone", refusing / alone, "x", (">=", 0.9))
