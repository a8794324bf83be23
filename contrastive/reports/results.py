"""The measures in a summary, and their table for the terminal."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from rich import box
from rich.table import Table

from contrastive.reports.formats import is_number, number, percent


class Measure(NamedTuple):
    title: str
    meaning: str
    higher_is_better: bool = True


ACCURACIES = {
    "linear_top1": Measure("Linear probe", "A linear classifier on frozen features"),
    "knn_top1": Measure("kNN", "A vote among the nearest training images"),
    "five_shot_top1": Measure("5 labels a class", "When labels are scarce"),
}
LABEL_FREE = {
    "alignment": Measure("Alignment", "Distance between views; lower is better", False),
    "uniformity": Measure("Uniformity", "How evenly images spread; lower is better", False),
    "effective_rank": Measure("Effective rank", "Directions in use; near 1 is collapse"),
}
BASELINES = {"untrained": "Untrained encoder", "pixels": "Raw pixels"}
TRAINED = "Trained encoder"


def section(values: Mapping[str, Any], key: str) -> dict[str, Any]:
    """A nested mapping, which is empty if it is missing or is something else."""
    return found if isinstance(found := values.get(key), dict) else {}


def known(values: Mapping[str, Any], measures: Mapping[str, Measure]) -> dict[str, float]:
    """Those of the measures that have a number."""
    return {key: values[key] for key in measures if is_number(values.get(key))}


def accuracies(summary: Mapping[str, Any]) -> dict[str, dict[str, float]]:
    """Test accuracies by the features' name, baselines last. Empty without labels."""
    if not (trained := known(summary, ACCURACIES)):
        return {}
    baselines = section(summary, "baselines")
    rows = {name: known(section(baselines, key), ACCURACIES) for key, name in BASELINES.items()}
    return {TRAINED: trained} | {name: row for name, row in rows.items() if row}


def results_table(summary: Mapping[str, Any]) -> Table:
    """Accuracies against the baselines, or the label-free measures where there are no labels."""
    table = Table(box=box.SIMPLE_HEAD, caption_justify="left")
    if rows := accuracies(summary):
        table.add_column("Test accuracy, %")
        for measure in ACCURACIES.values():
            table.add_column(measure.title, justify="right")
        for name, row in rows.items():
            cells = (percent(row.get(key)) for key in ACCURACIES)
            table.add_row(name, *cells, style="bold" if name == TRAINED else None)
        if is_number(top5 := summary.get("linear_top5")):
            table.caption = f"  Linear probe, top-5: {percent(top5)}%"
    else:
        table.add_column("Without labels")
        table.add_column("Value", justify="right", style="bold")
        table.add_column("Meaning", style="dim")
        values = section(summary, "label_free")
        for key, measure in LABEL_FREE.items():
            table.add_row(measure.title, number(values.get(key)), measure.meaning)
    return table
