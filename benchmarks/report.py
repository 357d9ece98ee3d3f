"""Figures, their targets, and the machine that gave them."""

import json
import operator
import os
import platform
import re
import subprocess
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import psutil
from rich.console import Console
from rich.table import Table

from benchmarks.options import Sizes

Target = tuple[Literal[">=", "<=", "<"], float]
_COMPARE = {">=": operator.ge, "<=": operator.le, "<": operator.lt}


@dataclass(frozen=True)
class Figure:
    suite: str
    name: str
    value: float
    unit: str
    target: Target | None

    @property
    def met(self) -> bool | None:
        return _COMPARE[self.target[0]](self.value, self.target[1]) if self.target else None

    def cells(self) -> list[str]:
        digits = 0 if self.value >= 1000 else 2 if self.value >= 1 else 3
        target = f"{self.target[0]} {self.target[1]:,}" if self.target else ""
        verdict = {None: "", True: "met", False: "MISSED"}[self.met]
        return [self.suite, self.name, f"{self.value:,.{digits}f}", self.unit, target, verdict]


class Report:
    def __init__(self, sizes: Sizes) -> None:
        self.suite = ""
        self.failures: dict[str, str] = {}
        self._sizes = sizes
        self._figures: list[Figure] = []

    def add(self, name: str, value: float, unit: str, target: Target | None = None) -> None:
        self._figures.append(Figure(self.suite, name, value, unit, target))
        print("{}: {}: {} {}  {} {}".format(*self._figures[-1].cells()).rstrip(), flush=True)

    def add_each(
        self, name: str, by_program: Mapping[str, float], unit: str, target: Target | None = None
    ) -> None:
        for program, value in by_program.items():
            self.add(f"{name}, {program}", value, unit, target)

    def show(self) -> None:
        table = Table("Suite", "Measure", "Value", "", "Target", "", box=None)
        table.columns[2].justify = "right"
        for figure in self._figures:
            table.add_row(*figure.cells())
        console = Console(width=130, markup=False, highlight=False)
        console.print("", table, "", sep="\n")
        print(", ".join(f"{name}: {value}" for name, value in _hardware().items()))
        if changed := {k: v for k, v in asdict(self._sizes).items() if v != getattr(Sizes, k)}:
            print(f"The targets are set for the default sizes, and this run had {changed}.")
        for suite, reason in self.failures.items():
            print(f"{suite} FAILED: {reason}")

    def save(self, path: Path) -> None:
        results = {
            "hardware": _hardware(),
            "sizes": asdict(self._sizes),
            "figures": [asdict(figure) | {"met": figure.met} for figure in self._figures],
            "failures": self.failures,
        }
        path.write_text(json.dumps(results, indent=2) + "\n")


def _hardware() -> dict[str, str | int]:
    # On Arm, /proc/cpuinfo has no name for the processor.
    described = subprocess.check_output(["lscpu"], text=True, env=os.environ | {"LC_ALL": "C"})
    return {
        "processor": ", ".join(re.findall(r"^\s*Model name:\s*(.+)", described, re.M)),
        "architecture": platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory": f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        "kernel": platform.release(),
        "python": platform.python_version(),
    }
