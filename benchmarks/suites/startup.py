"""How long the command keeps its user waiting."""

import statistics
import subprocess
import time
from pathlib import Path

from benchmarks.engines.retoma import PROGRAM
from benchmarks.lab import Lab
from retoma_cli.local.child import Child
from retoma_cli.local.folder import ENV


class Dev(Child):
    def __init__(self, folder: Path) -> None:
        self._data = folder / "data"
        super().__init__("retoma dev", [PROGRAM, "dev", "--data", self._data], folder / "log", cwd=folder)

    def is_ready(self) -> bool:
        return (self._data / ENV).exists()

    def seconds_to_ready(self) -> float:
        began = time.perf_counter()
        try:
            self.start()
            self.wait_ready()
            return time.perf_counter() - began
        finally:
            self.stop()


async def run(lab: Lab) -> None:
    await lab.clear()
    repeats = lab.sizes.repeats
    lab.report.add("retoma --help", statistics.median(_help() for _ in range(3 * repeats)), "s", ("<=", 0.3))
    dev = Dev(lab.folder("dev"))
    lab.report.add("retoma dev, with a new data folder", dev.seconds_to_ready(), "s")
    warm = statistics.median(dev.seconds_to_ready() for _ in range(repeats))
    lab.report.add("retoma dev, warm", warm, "s", ("<=", 8))


def _help() -> float:
    began = time.perf_counter()
    subprocess.run([PROGRAM, "--help"], check=True, capture_output=True)
    return time.perf_counter() - began
