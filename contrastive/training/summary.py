"""What a run tells its folder and its dashboard."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from contrastive.reports.report import write_report
from contrastive.reports.results import EXAMPLES, result_rows
from contrastive.runs.run_folder import RunFolder
from contrastive.runtime.files import write_text
from contrastive.runtime.terminal import warn
from contrastive.tracking.dashboard import Dashboard, Dashboards
from contrastive.training.results.evaluation import Pictures


class RunSummary:
    """Holds summary.json's content. Only the first process of a run has one."""

    def __init__(
        self, folder: RunFolder, dashboard: Dashboard, objective: str, **facts: Any
    ) -> None:
        self.folder, self.dashboard = folder, Dashboards.of(dashboard)
        self.content: dict[str, Any] = {
            "status": "running",
            "steps": 0,
            "images_per_second": 0.0,
            "warnings": [],
            "objective": {"name": objective, "value": None},
            **facts,
        }

    def save(self, **changes: Any) -> None:
        self.content |= changes
        self.folder.write_summary(self.content)

    def add_results(self, results: Mapping[str, Any]) -> None:
        objective = self.content["objective"]
        measures = results.get("validation", {}) | results.get("label_free", {})
        objective["value"] = measures.get(objective["name"])
        self.content |= results
        # Their thumbnails would swell the summary.
        if examples := self.content.pop("examples", None):
            write_text(self.folder.pictures / EXAMPLES, json.dumps(examples))

    def close(self, status: str, **changes: Any) -> None:
        """Record how the run ended."""
        self.save(status=status, **changes)
        self.dashboard.summarise(self.content)
        if rows := result_rows(self.content):
            self.dashboard.table("results", rows)

    def draw(self, pictures: Pictures) -> None:
        for name, draw in pictures:
            with not_fatal(f"The picture of {name}"):
                path, step = self.folder.write_picture(name, draw()), self.content["steps"]
                self.dashboard.picture(step, name, path)

    def write_report(self) -> None:
        with not_fatal("The report"):
            write_report(self.folder.path)


@contextmanager
def not_fatal(what: str) -> Iterator[None]:
    """A failure in something that only describes a run must not end it."""
    try:
        yield
    except Exception as error:
        warn(f"{what} could not be written ({type(error).__name__}: {error}).")
