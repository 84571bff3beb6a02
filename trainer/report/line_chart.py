"""Lays out a line chart. The template draws it as SVG."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

WIDTH, HEIGHT = 380, 210
LEFT, RIGHT, TOP, BOTTOM = 44, WIDTH - 14, 10, HEIGHT - 38
_TICKS = 4

Point = tuple[float, float]


@dataclass(frozen=True)
class Mark:
    """A point or a tick, in the SVG's coordinates."""

    x: float
    y: float
    label: str


@dataclass(frozen=True)
class LineChart:
    """A chart that is ready to draw."""

    title: str
    caption: str
    x_title: str
    x_ticks: list[Mark]
    y_ticks: list[Mark]
    # One for each run.
    lines: list[list[Mark]]


def line_chart(
    title: str,
    caption: str,
    series: Sequence[Sequence[Point]],
    *,
    x_title: str,
    y_unit: str = "",
    x_label: Callable[[float], str] = "{:,.0f}".format,
) -> LineChart | None:
    """A chart whose x ticks are whole numbers and whose y axis includes 0. None if there are no points."""
    points = [point for line in series for point in line]
    if not points:
        return None
    x_low, x_high = min(x for x, _ in points), max(x for x, _ in points)
    if x_low == x_high:
        x_low, x_high = x_low - 0.5, x_high + 0.5
    y_low, y_high = min(0, *(y for _, y in points)), max(0, *(y for _, y in points))
    if y_high - y_low < 1e-9:
        y_high = 100 if y_unit == "%" else 1
    x_step = max(1, _round_step((x_high - x_low) / (2 * _TICKS)))
    y_step = _round_step((y_high - y_low) / (_TICKS + 1))
    y_first, y_last = math.floor(y_low / y_step), math.ceil(y_high / y_step - 1e-9)

    def across(x: float) -> float:
        return round(LEFT + (x - x_low) / (x_high - x_low) * (RIGHT - LEFT), 1)

    def up(y: float) -> float:
        return round(BOTTOM - (y / y_step - y_first) / (y_last - y_first) * (BOTTOM - TOP), 1)

    x_values = [n * x_step for n in range(math.ceil(x_low / x_step), math.floor(x_high / x_step) + 1)]
    y_values = [n * y_step for n in range(y_first, y_last + 1)]
    return LineChart(
        title=title,
        caption=caption,
        x_title=x_title,
        x_ticks=[Mark(across(x), BOTTOM, x_label(x)) for x in x_values],
        y_ticks=[Mark(LEFT, up(y), f"{y:g}{y_unit}") for y in y_values],
        lines=[
            [Mark(across(x), up(y), f"{x_title} {x_label(x)}: {y:.3g}{y_unit}") for x, y in line]
            for line in series
        ],
    )


def _round_step(rough: float) -> float:
    """The least of 1, 2 and 5 times a power of ten that is at least `rough`."""
    power = 10.0 ** math.floor(math.log10(rough))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough * (1 - 1e-9))
