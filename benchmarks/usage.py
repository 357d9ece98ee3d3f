"""CPU time and resident memory, by program."""

import contextlib
import re
import time
from collections.abc import Iterable
from pathlib import Path

import psutil

from benchmarks.checks import require
from benchmarks.report import Target
from retoma_cli.local.child import Child

DRIVER = "driver"
MEMORY_TARGET: Target = ("<", 150)


class CpuMeter:
    def __init__(self, programs: Iterable[Child]) -> None:
        self._programs = list(programs)
        self._before = self._read()

    def milliseconds(self, per: float) -> dict[str, float]:
        """What each has used since the meter was made, divided by `per`."""
        return {name: (used - self._before[name]) * 1000 / per for name, used in self._read().items()}

    def _read(self) -> dict[str, float]:
        return {each.name: _cpu_seconds(each) for each in self._programs} | {DRIVER: time.process_time()}


def _cpu_seconds(program: Child) -> float:
    require(program.running, f"{program.name} has ended")
    root, total = psutil.Process(program.pid), 0.0
    for member in (root, *root.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            # The time of a descendant that has ended passes to its parent.
            times = member.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


def resident_mb(programs: Iterable[Child], *, peak: bool = False) -> dict[str, float]:
    """Now, or the most since each one started, which the kernel keeps."""
    line = re.compile(rf"^{'VmHWM' if peak else 'VmRSS'}:\s*(\d+) kB", re.M)
    return {
        each.name: int(line.findall(Path(f"/proc/{each.pid}/status").read_text())[0]) * 1024 / 1e6
        for each in programs
    }
