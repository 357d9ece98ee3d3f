"""The suite `peers`: one workload on Restate, DBOS and Retoma in turn."""

import asyncio
import math
import statistics
import time
from dataclasses import replace

from benchmarks.checks import count_down
from benchmarks.engines.dbos import Dbos
from benchmarks.engines.engine import Engine
from benchmarks.engines.restate import Restate
from benchmarks.engines.retoma import Retoma
from benchmarks.lab import Lab
from benchmarks.ledger import Ledger
from benchmarks.load import Run, in_batches, middle, settle, throughput, timed, warm_up
from benchmarks.report import Target
from benchmarks.usage import MEMORY_TARGET, CpuMeter, resident_mb
from benchmarks.workload import STANDARD, Workload
from retoma.database import open_pool

KINDS: dict[str, type[Engine]] = {kind.name: kind for kind in (Restate, Dbos, Retoma)}
SLOW = replace(STANDARD, pause=0.2)
DEFERRED = Workload("deferred", pause=0.1)
CALLS_PER_SECOND = 20
RATIOS: list[tuple[str, str, Target]] = [
    ("retoma http", "restate http", (">=", 3)),
    ("retoma http", "dbos http", (">=", 10)),
    ("retoma slow", "restate slow", (">=", 3)),
    ("retoma batch", "restate http", (">=", 7)),
    ("retoma backlog", "restate http", (">=", 3)),
    ("retoma median", "restate median", ("<=", 1)),
    ("retoma p99", "restate p99", ("<=", 1)),
]


async def run(lab: Lab) -> None:
    figures: dict[str, float] = {}
    for name in lab.engines:
        measured = await _measure(lab, await lab.start(KINDS[name]))
        figures |= {f"{name} {measure}": value for measure, value in measured.items()}
    for ours, theirs, target in RATIOS:
        if ours in figures and theirs in figures:
            lab.report.add(f"{ours} / {theirs}", figures[ours] / figures[theirs], "x", target)


async def _measure(lab: Lab, engine: Engine) -> dict[str, float]:
    sizes, figures = lab.sizes, {}

    def tell(measure: str, runs: list[Run]) -> None:
        name, typical = f"{engine.name} {measure}", middle(runs)
        figures[measure] = typical.per_second
        lab.report.add(name, typical.per_second, "processes/s")
        if len(runs) > 1:
            rates = [run.per_second for run in runs]
            lab.report.add(f"{name}, fastest / slowest run", max(rates) / min(rates), "x")
        lab.report.add_each(f"{name} CPU", typical.cpu_ms, "ms/process")

    count = await warm_up(engine, STANDARD, sizes.warm_up, sizes.seconds) * sizes.seconds
    repeats = range(sizes.repeats)
    tell("http", [await throughput(engine, STANDARD, count) for _ in repeats])
    if isinstance(engine, Retoma | Restate):
        tell("slow", [await throughput(engine, SLOW, count) for _ in repeats])
        runs = [await _latencies(engine, sizes.latency_calls) for _ in range(sizes.latency_runs)]
        for measure, share in (("median", 0.5), ("p99", 0.99)):
            figures[measure] = statistics.median(ms[math.ceil(share * len(ms)) - 1] for ms in runs)
            lab.report.add(f"{engine.name} latency, {measure}", figures[measure], "ms")
    if isinstance(engine, Retoma):
        tell("batch", [await throughput(engine, STANDARD, 2 * count, in_batches) for _ in repeats])
        # The backlog restarts contingency, and with it the kernel's record of its peak.
        earlier = resident_mb(engine.services, peak=True)
        tell("backlog", [await _drain(engine, sizes.backlog)])
        peaks = {name: max(mb, earlier[name]) for name, mb in resident_mb(engine.services, peak=True).items()}
        lab.report.add_each("retoma peak memory", peaks, "MB", MEMORY_TARGET)
    return figures


async def _latencies(engine: Retoma | Restate, calls: int) -> list[float]:
    """In milliseconds, sorted. Calls leave on schedule, whether or not earlier ones were answered."""

    async def call(position: int, number: int) -> float:
        await asyncio.sleep(position / CALLS_PER_SECOND)
        began = time.perf_counter()
        await engine.call(STANDARD.type, STANDARD.document(number))
        return (time.perf_counter() - began) * 1000

    ids = engine.new_ids(calls)
    async with timed(engine, ids, STANDARD.steps):
        return sorted(await asyncio.gather(*(call(*each) for each in enumerate(ids))))


async def _drain(retoma: Retoma, count: int) -> Run:
    """Processes fall due while contingency is stopped. The clock starts at the first resumed step."""
    retoma.stop_services("contingency")
    ledger, ids = Ledger(retoma.steps_file), retoma.new_ids(count)
    await in_batches(retoma, DEFERRED, ids)
    async with await open_pool(retoma.settings) as db:

        async def not_due() -> int:
            return count - int(await db.fetchval("select count(*) from processes where due_at <= now()"))

        await count_down("processes that should be due", not_due, pause=0.5)
    ledger.verify(ids, 0)
    (retoma.data.path / "released").touch()
    starting = asyncio.create_task(retoma.start_services("contingency"))
    await ledger.reach(1)
    cpu, began = CpuMeter(retoma.programs), time.perf_counter()
    await starting
    await ledger.reach(count * STANDARD.steps)
    await settle(retoma)
    drained = Run(count / (time.perf_counter() - began), cpu.milliseconds(per=count))
    ledger.verify(ids, STANDARD.steps)
    return drained
