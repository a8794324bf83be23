"""Which columns of metrics.csv share a chart, and the points of its lines."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from contrastive.reports.comparison import Setting
from contrastive.reports.record import Points, Record, thin
from contrastive.reports.results import HEADLINES, LABEL_FREE, PAIR_RETRIEVAL
from contrastive.reports.style import colour, is_number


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
CLOCKS = {"epochs": "epoch", "samples": "speed/samples", "seconds": "speed/seconds"}  # x axes


class Line(NamedTuple):
    label: str
    colour: str
    series: int  # which of the page's clocks it follows
    points: list[list[float]]  # each [step, value], or [step, mean, sd] over seeds


class Chart(NamedTuple):
    """What the page's script draws."""

    topic: Topic
    title: str
    lines: list[Line]


def run_charts(run: Record) -> list[Chart]:
    """One run's charts, with related columns together."""
    charts = []
    for topic in _topics(run.curves):
        lines = [
            Line(label, colour(number), 0, _over_seeds([run.curves[column]]))
            for number, (column, label) in enumerate(topic.columns.items())
            if column in run.curves
        ]
        if lines:
            charts.append(Chart(topic, topic.title, lines))
    return charts


def overlaid_charts(settings: Sequence[Setting]) -> list[Chart]:
    """A chart for each column, with a line for each setting and a band over its seeds."""
    charts = []
    for topic in _topics(column for s in settings for run in s.runs for column in run.curves):
        for column, label in topic.columns.items():
            lines = [
                Line(setting.name, setting.colour, number, _over_seeds(curves))
                for number, setting in enumerate(settings)
                if (curves := [run.curves[column] for run in setting.runs if column in run.curves])
            ]
            if lines:
                title = f"{topic.title}: {label}" if label else topic.title
                charts.append(Chart(topic, title, lines))
    return charts


def clocks(runs: Sequence[Record]) -> dict[str, list[list[float]]]:
    """For each x axis but the steps, its value at some steps: the mean over a setting's runs."""
    found = {axis: [one for run in runs if (one := _clock(run, axis))] for axis in CLOCKS}
    return {axis: _over_seeds(curves) for axis, curves in found.items() if curves}


def _clock(run: Record, axis: str) -> Points:
    if points := run.curves.get(CLOCKS[axis]):
        return points
    # Without those columns, the run's totals give its mean pace.
    seconds, rate = run.summary.get("seconds"), run.summary.get("images_per_second")
    if axis == "epochs" or not (is_number(run.steps) and is_number(seconds) and is_number(rate)):
        return []
    return [(run.steps, seconds * rate if axis == "samples" else seconds)] if seconds else []


def _over_seeds(curves: Sequence[Points]) -> list[list[float]]:
    """At the longest curve's steps, the mean and sd of the curves that have come so far."""
    arrays = [np.array(thin(points), np.float64).T for points in curves]
    steps = max(arrays, key=lambda curve: curve[0, -1])[0]
    values = np.array([np.interp(steps, x, y, left=np.nan, right=np.nan) for x, y in arrays])
    columns = [steps, mean := np.nanmean(values, axis=0)]
    if len(curves) > 1:
        freedom = (np.isfinite(values).sum(axis=0) - 1).clip(1)
        columns.append(np.sqrt(np.nansum((values - mean) ** 2, axis=0) / freedom))
    return [[float(f"{value:.6g}") for value in point] for point in np.transpose(columns).tolist()]


def _topics(columns: Iterable[str]) -> Iterator[Topic]:
    """The known topics, then one for each column that they leave out."""
    yield from TOPICS
    placed = {"step", *CLOCKS.values()}.union(*(topic.columns for topic in TOPICS))
    placed |= {f"validation/{key}" for key in (*PAIR_RETRIEVAL, "map")}  # the headlines suffice
    others = [name for name in dict.fromkeys(columns) if name not in placed]
    yield from (Topic(name, "", {name: ""}) for name in others)
