"""What to run, and at what size."""

import argparse
from collections.abc import Collection
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

ENGINES = ("restate", "dbos", "retoma")


def _size(full: float, quick: float, meaning: str) -> Any:
    return field(default=full, metadata={"quick": quick, "meaning": meaning})


@dataclass(frozen=True)
class Sizes:
    seconds: float = _size(
        8, 0.5, "rough length of one throughput run; shapes and dead destinations use less"
    )
    repeats: int = _size(3, 1, "runs behind each median")
    warm_up: int = _size(1000, 100, "processes that give the first estimate of a rate")
    latency_runs: int = _size(5, 1, "peers: runs at 20 calls a second")
    latency_calls: int = _size(200, 20, "peers: calls in each of those runs")
    backlog: int = _size(100_000, 1000, "peers: waiting processes to drain")
    soak_seconds: float = _size(600, 30, "soak: its length; the first and last tenths are compared")
    few: int = _size(10_000, 200, "soak: finished processes when the queries are first timed")
    many: int = _size(1_000_000, 20_000, "soak: the least finished when they are timed again")
    waiting: int = _size(1_000_000, 1000, "waiting: processes that wait for tomorrow")
    idle_seconds: float = _size(10, 1, "waiting: how long idle CPU is watched")
    stranded: int = _size(50_000, 300, "waiting: processes whose destination is dead")
    logged: int = _size(60_000, 500, "rebuild: processes in the log")
    people: int = _size(5000, 50, "pendencies: people, each on 20 devices")
    invoices: int = _size(1000, 20, "nfe: invoices")
    files: int = _size(2000, 50, "shapes: files for `retoma submit`")


@dataclass(frozen=True)
class Options:
    suites: list[str]
    engines: list[str]
    sizes: Sizes
    json: Path | None


def parse(suites: Collection[str]) -> Options:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Measures Retoma and its peers.")
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"{', '.join(suites)} or all (peers)")
    parser.add_argument("--engines", default=",".join(ENGINES), help="peers: which to run (%(default)s)")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it works")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results there")
    for size in fields(Sizes):
        meaning = f"{size.metadata['meaning']} ({size.default:,})"
        parser.add_argument(f"--{size.name.replace('_', '-')}", type=size.type, metavar="N", help=meaning)
    given = parser.parse_args()

    def among(known: Collection[str], names: Collection[str]) -> list[str]:
        if unknown := set(names) - set(known):
            parser.error(f"{', '.join(sorted(unknown))}: choose among {', '.join(known)}")
        return [name for name in known if name in names]

    sizes = {}
    for size in fields(Sizes):
        if (value := getattr(given, size.name)) is None:
            value = size.metadata["quick"] if given.quick else size.default
        if not 0 < value < float("inf"):
            parser.error(f"--{size.name.replace('_', '-')} must be positive")
        sizes[size.name] = value
    if given.json and not given.json.parent.is_dir():
        parser.error(f"--json: there is no folder {given.json.parent}")
    chosen = among(suites, suites if "all" in given.suites else given.suites or ["peers"])
    return Options(chosen, among(ENGINES, given.engines.split(",")), Sizes(**sizes), given.json)
