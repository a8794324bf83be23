"""Which columns of metrics.csv share a chart, and how to read each."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from contrastive.reports.chart import Chart, Line, Points
from contrastive.reports.pairs import HEADLINES
from contrastive.reports.palette import COLOURS
from contrastive.reports.results import LABEL_FREE, PAIR_RETRIEVAL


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
