"""The geometry of a stacked bar chart, in a box of 100 by 100 that the page stretches."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass
class Bar:
    series: str
    y: float
    height: float


@dataclass
class Column:
    at: str
    x: float
    values: dict[str, int]
    bars: list[Bar]


@dataclass
class Chart:
    top: int
    width: float
    columns: list[Column]
    totals: dict[str, int]


def stacked(points: Sequence[Mapping[str, Any]], *series: str) -> Chart:
    values = [{name: point[name] or 0 for name in series} for point in points]
    top, width = _round_up(max(sum(each.values()) for each in values)), 100 / len(points)
    columns = []
    for place, (point, each) in enumerate(zip(points, values, strict=True)):
        y, bars = 100.0, []
        for name, value in each.items():
            if value:
                # One failure must show beside a thousand.
                height = max(100 * value / top, 1.5)
                y -= height
                bars.append(Bar(name, round(y, 2), round(height, 2)))
        columns.append(Column(point["at"], round(place * width, 2), each, bars))
    return Chart(top, width, columns, {name: sum(each[name] for each in values) for name in series})


def _round_up(value: int) -> int:
    """To a round number whose half is whole, as the axis shows both."""
    power: int = 10 ** math.floor(math.log10(max(value, 1)))
    return next(step * power for step in (1, 2, 4, 6, 8, 10) if step * power >= max(value, 2))
