"""A run as a report sees it, at whatever stage it has reached."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import chain, islice
from typing import Any

from contrastive.reports import pairs
from contrastive.reports.charts import thin
from contrastive.reports.results import (
    ACCURACIES,
    BASELINES,
    LABEL_FREE,
    SHARES,
    known,
    section,
    start_name,
)
from contrastive.runs.run_folder import RunFolder, iterate_rows

ROWS_AT_ONCE = 10_000
LARGEST = 1e100  # beyond this a curve has diverged, and arithmetic on it may overflow


class Record:
    def __init__(self, folder: RunFolder, name: str) -> None:
        self.folder, self.name = folder, name
        self.summary = summary = folder.read_summary()
        self.settings = _leaves(folder.read_config())
        self.kind = str(summary.get("kind", "train"))
        self.status = str(summary.get("status", "running"))
        self.choices = {k: str(v) for k, v in section(summary, "choices").items() if v is not None}
        self.warnings = found if isinstance(found := summary.get("warnings"), list) else []
        chosen = (*ACCURACIES, *pairs.HEADLINES, section(summary, "objective").get("name"))
        shown = {key: measure for key, measure in SHARES.items() if key in chosen}
        self.results = {
            "validation": known(section(summary, "validation"), shown),
            "test": known(_tested(summary), shown),
            "label_free": known(section(summary, "label_free"), LABEL_FREE),
        }
        baselines = section(summary, "baselines")
        scores = {name: known(_tested(section(baselines, name)), shown) for name in baselines}
        self.baselines = {name: own for name, own in scores.items() if own}  # on the test split
        summary.pop("confusion", None)  # the largest part by far, and drawn already
        self.curves = _read_curves(folder)
        # While a run goes on, its metrics are newer than its summary.
        is_ahead = self.curves and (self.status == "running" or not summary.get("steps"))
        self.steps = self.curves["step"][-1][0] if is_ahead else summary.get("steps")

    def baseline_title(self, name: str) -> str:
        titles = pairs.BASELINES | BASELINES | {"untrained": start_name(self.summary)}
        return titles.get(name, name)


def _tested(scores: Mapping[str, Any]) -> dict[str, Any]:
    retrieval = section(scores, "retrieval")
    return {**scores, **section(retrieval, "item_to_item"), **section(retrieval, "query_to_key")}


def _read_curves(folder: RunFolder) -> dict[str, list[tuple[float, float]]]:
    """Each column's points. A long file is thinned as it is read, and never held whole."""
    curves: dict[str, list[tuple[float, float]]] = defaultdict(list)
    rows = iterate_rows(folder.metrics)
    while block := list(islice(rows, ROWS_AT_ONCE)):
        for column in dict.fromkeys(chain.from_iterable(block)):
            points = [
                (row["step"], row[column])
                for row in block
                if abs(row.get(column, LARGEST)) < LARGEST
            ]
            if points:
                curves[column] += thin(points)
    return curves


def _leaves(config: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """Nested settings by dotted name, with values as the command line would give them."""
    leaves: dict[str, str] = {}
    for key, value in config.items():
        if isinstance(value, Mapping):
            leaves |= _leaves(value, f"{prefix}{key}.")
        elif value is None or isinstance(value, bool):
            leaves[f"{prefix}{key}"] = {None: "null", True: "true", False: "false"}[value]
        else:
            leaves[f"{prefix}{key}"] = str(value)
    return leaves
