"""The geometry of a line chart, ready for a template to write as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

Points = Sequence[tuple[float, float]]

WIDTH, HEIGHT = 340, 160
LEFT, RIGHT, TOP, BOTTOM = 40, WIDTH - 6, 6, HEIGHT - 20
MAX_POINTS = 150


@dataclass
class Line:
    label: str
    colour: str
    points: Points
    run: int | None = None


class Chart:
    """Lines against the step. `share` shows fractions in per cent."""

    width, height, left, right = WIDTH, HEIGHT, LEFT, RIGHT

    def __init__(
        self, title: str, note: str, lines: list[Line], share: bool, from_zero: bool
    ) -> None:
        self.title, self.note, self.lines, self.share = title, note, lines, share
        steps = [step for line in lines for step, _ in line.points]
        values = [value for line in lines for _, value in thin(line.points)]
        values += [0] if from_zero else []
        self._last_step = max(*steps, 1)
        self._levels = _round_levels(min(values), max(values))

    def path(self, line: Line) -> str:
        """A single point is a line of no length, which round caps make a dot."""
        places = (f"{self._x(step):.1f},{self._y(value):.1f}" for step, value in thin(line.points))
        return f"M{' '.join(places)}h0"

    def x_ticks(self) -> list[tuple[float, str]]:
        steps = _round_levels(0, self._last_step)
        return [(self._x(s), _short(s)) for s in steps if s <= self._last_step and s == int(s)]

    def y_ticks(self) -> list[tuple[float, str]]:
        return [(self._y(v), f"{100 * v:g}%" if self.share else _short(v)) for v in self._levels]

    def _x(self, step: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * step / self._last_step, 1)

    def _y(self, value: float) -> float:
        low, high = self._levels[0], self._levels[-1]
        return round(BOTTOM - (BOTTOM - TOP) * (value - low) / (high - low), 1)


def thin(points: Points) -> Points:
    """A long series as the means of equal stretches, between its true first and last points."""
    if len(points) <= MAX_POINTS + 2:
        return points
    size = math.ceil(len(points) / MAX_POINTS)
    stretches = (points[start : start + size] for start in range(0, len(points), size))
    means = [(fmean(x for x, _ in part), fmean(y for _, y in part)) for part in stretches]
    return [points[0], *means, points[-1]]


def _round_levels(low: float, high: float) -> list[float]:
    """A few evenly spaced round numbers that enclose the range."""
    if high - low <= max(1e-4 * abs(high), 1e-30):
        low, high = (low - abs(low) / 10, high + abs(high) / 10) if abs(high) > 1e-30 else (0, 1)
    rough = (high - low) / 4.5
    power = 10.0 ** math.floor(math.log10(rough))
    stride = next(power * factor for factor in (1, 2, 2.5, 5, 10, 20) if power * factor >= rough)
    first, last = math.floor(low / stride + 1e-6), math.ceil(high / stride - 1e-6)
    return [stride * index for index in range(first, last + 1)]


def _short(value: float) -> str:
    for size, suffix in (1e6, "M"), (1e3, "k"):
        if size <= abs(value) < 1e9:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"
