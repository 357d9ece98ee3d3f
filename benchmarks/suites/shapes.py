"""Other inputs, lengths and kinds of step than the standard workload's, and the command line."""

from dataclasses import replace

from benchmarks.lab import Lab
from benchmarks.load import CONNECTIONS, throughput, timed
from benchmarks.usage import DRIVER
from benchmarks.workload import STANDARD, Workload

# Each differs from the standard in its input, or in its steps.
SHAPES = [
    *(Workload(f"{kind}{steps}", steps) for kind in ("async", "plain") for steps in (1, 3, 20)),
    *(replace(STANDARD, size=size) for size in (100, 400_000)),
]


async def run(lab: Lab) -> None:
    sizes, retoma = lab.sizes, await lab.retoma()
    await throughput(retoma, STANDARD, sizes.warm_up)
    for shape in SHAPES:
        trial = sizes.warm_up if shape.size <= STANDARD.size else CONNECTIONS
        estimate = (await throughput(retoma, shape, trial)).per_second
        measured = await throughput(retoma, shape, estimate * sizes.seconds / 2)
        name = f"{shape.type}, {shape.size:,} B"
        lab.report.add(name, measured.per_second, "processes/s")
        cpu_ms = sum(measured.cpu_ms.values()) - measured.cpu_ms[DRIVER]
        lab.report.add(f"{name}, CPU of services and servers", cpu_ms, "ms/process")

    folder, ids = lab.folder("files"), retoma.new_ids(sizes.files)
    for number in ids:
        (folder / f"{number}.json").write_bytes(STANDARD.document(number))
    async with timed(retoma, ids, STANDARD.steps) as submitted:
        await retoma.command("submit", STANDARD.type, folder)
    lab.report.add(f"retoma submit, {sizes.files:,} files", submitted.per_second, "processes/s")
