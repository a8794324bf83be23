"""A run as a report sees it, at whatever stage it has reached."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from contrastive.reports.results import ACCURACIES, LABEL_FREE, known, section
from contrastive.tracking.run_folder import RunFolder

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
        self.results = {
            "validation": known(section(summary, "validation"), ACCURACIES),
            "test": known(summary, ACCURACIES),
            "label_free": known(section(summary, "label_free"), LABEL_FREE),
        }
        rows = folder.read_metrics()
        self.curves: dict[str, list[tuple[float, float]]] = defaultdict(list)
        for row in rows:
            for column, value in row.items():
                if abs(value) < LARGEST:
                    self.curves[column].append((row["step"], value))
        # While a run goes on, its metrics are newer than its summary.
        is_ahead = rows and (self.status == "running" or not summary.get("steps"))
        self.steps = rows[-1]["step"] if is_ahead else summary.get("steps")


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
