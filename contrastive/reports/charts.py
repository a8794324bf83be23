"""Which columns of metrics.csv share a chart, and the geometry of its lines."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from contrastive.reports.pairs import HEADLINES
from contrastive.reports.results import LABEL_FREE, PAIR_RETRIEVAL
from contrastive.reports.style import COLOURS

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


class Topic(NamedTuple):
    title: str
    note: str
    columns: dict[str, str]  # column -> its label in the legend
    share: bool = False
    from_zero: bool = False


TOPICS = [
    Topic(
        "Held-out accuracy",
        "On training items kept aside",
        {
            "validation/online_top1": "online probe",
            "validation/knn_top1": "kNN",
            "validation/finetuned_top1": "classifier",
        },
        share=True,
    ),
    Topic(
        "Held-out retrieval",
        "From query to key, on the validation pairs",
        {f"validation/{key}": PAIR_RETRIEVAL[key].title for key in HEADLINES},
        share=True,
    ),
    Topic("Loss", "Its scale depends on the head and the noise", {"train/loss": ""}),
    Topic(
        "Positive ranks first",
        "Near 100% from the start, the task is too easy",
        {"similarity/positive_first": ""},
        share=True,
    ),
    Topic(
        "Similarity",
        "Mean cosine; the two should move apart",
        {"similarity/positive": "positive", "similarity/negative": "negative"},
    ),
    Topic(
        "Mutual information",
        "In nats; k negatives cap it at log(k + 1)",
        {"head/mi_bound": "lower bound", "head/mi_ceiling": "ceiling"},
    ),
    Topic(
        "log Z",
        "A learned Z need not match the estimate",
        {"head/log_z": "in use", "head/log_z_estimate": "batch estimate"},
    ),
    Topic(
        "NCE balance",
        "The two errors are equal at the best Z",
        {"head/positive_error": "positives", "head/negative_error": "negatives"},
    ),
    *(Topic(m.title, m.meaning, {f"geometry/{key}": ""}) for key, m in LABEL_FREE.items()),
    Topic("Temperature", "Lower gives hard negatives more weight", {"head/temperature": ""}),
    Topic("Bias", "Added to every score", {"head/bias": ""}),
    Topic("Learning rate", "As scheduled", {"train/lr": ""}),
    Topic("Speed", "Items, or pairs, a second", {"speed/images_per_second": ""}, from_zero=True),
    Topic(
        "Waiting for data", "Share of the time", {"speed/data_wait": ""}, share=True, from_zero=True
    ),
]


def run_charts(curves: Mapping[str, Points]) -> list[Chart]:
    """One run's charts, with related columns together."""
    charts = []
    for topic in _topics(curves):
        styles = zip(topic.columns.items(), COLOURS, strict=False)
        lines = [Line(label, colour, curves[c]) for (c, label), colour in styles if c in curves]
        if lines:
            charts.append(Chart(topic.title, topic.note, lines, topic.share, topic.from_zero))
    return charts


def overlaid_charts(runs: Sequence[tuple[str, str, Mapping[str, Points]]]) -> list[Chart]:
    """A chart for each column, with a line for each run: its name, colour and curves."""
    charts = []
    for topic in _topics(column for _, _, curves in runs for column in curves):
        for column, label in topic.columns.items():
            lines = [
                Line(name, colour, curves[column], run=index)
                for index, (name, colour, curves) in enumerate(runs)
                if column in curves
            ]
            if lines:
                title = f"{topic.title}: {label}" if label else topic.title
                charts.append(Chart(title, topic.note, lines, topic.share, topic.from_zero))
    return charts


def _topics(columns: Iterable[str]) -> Iterator[Topic]:
    """The known topics, then one for each column that they leave out."""
    yield from TOPICS
    placed = {"step", "epoch"}.union(*(topic.columns for topic in TOPICS))
    placed |= {
        f"validation/{key}" for key in (*PAIR_RETRIEVAL, "map")
    }  # the headlines stand for all
    yield from (
        Topic(name, "", {name: ""}) for name in dict.fromkeys(columns) if name not in placed
    )
