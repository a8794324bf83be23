"""Everything a run reports goes through here, to its folder, its dashboard and the terminal."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from contrastive.data import Data
from contrastive.evaluation.probes import no_results
from contrastive.evaluation.sample import Sample
from contrastive.reports import figures
from contrastive.reports.report import write_report
from contrastive.reports.results import results_table
from contrastive.terminal import say, warn
from contrastive.tracking import Dashboard
from contrastive.tracking.run_folder import RunFolder
from contrastive.training import health
from contrastive.training.pictures import SHOW_USER_IMAGES, sample_pictures


class Journal:
    """Holds summary.json's content. Only the first process of a run has one."""

    def __init__(
        self,
        folder: RunFolder,
        dashboard: Dashboard,
        data: Data,
        pictures: bool,
        objective: str,
        **facts: Any,
    ) -> None:
        self.folder, self.dashboard, self.pictures = folder, dashboard, pictures
        self.summary: dict[str, Any] = {
            "status": "running",
            **no_results(),
            "label_free": {},
            "classes": data.classes,
            "train_images": len(data.train),
            "test_images": len(data.test),
            "steps": 0,
            "images_per_second": 0.0,
            "warnings": [],
            "objective": {"name": objective, "value": None},
            **facts,
        }
        self._said: set[str] = set()

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        self.folder.append_metrics(step, metrics)
        self.dashboard.log(step, metrics)

    def save(self, **changes: Any) -> None:
        self.summary |= changes
        self.folder.write_summary(self.summary)

    def warn(self, warnings: Iterable[str]) -> None:
        """Replace the warnings that stand, and print the new ones."""
        self.summary["warnings"] = list(warnings)
        for warning in self.summary["warnings"]:
            if warning not in self._said:
                self._said.add(warning)
                warn(warning)

    def picture(self, name: str, draw: Callable[[], bytes]) -> None:
        if self.pictures:
            with not_fatal(f"The picture of {name}"):
                path = self.folder.write_picture(name, draw())
                self.dashboard.picture(self.summary["steps"], name, path, name in SHOW_USER_IMAGES)

    def picture_sample(self, sample: Sample, image_size: int) -> None:
        for name, draw in sample_pictures(sample, self.summary["classes"], image_size):
            self.picture(name, draw)

    def write_report(self) -> None:
        with not_fatal("The report"):
            write_report(self.folder.path)

    def close(self, status: str, **changes: Any) -> None:
        """Record how the run ended."""
        self.save(status=status, **changes)
        if confusion := self.summary.get("confusion"):
            classes = self.summary["classes"]
            self.picture("confusion", lambda: figures.confusion(np.array(confusion), classes))
        self.dashboard.summarise(self.summary)
        self.write_report()

    def finish(self, results: Mapping[str, Any], **facts: Any) -> None:
        """Record and show the results of an evaluation."""
        objective = self.summary["objective"]
        objective["value"] = (results["validation"] | results["label_free"]).get(objective["name"])
        self.warn([*self.summary["warnings"], *health.from_results(results)])
        self.close("finished", **results, **facts)
        say(f"Report: {self.folder.report}")
        say(results_table(self.summary))


@contextmanager
def not_fatal(what: str) -> Iterator[None]:
    """A failure in something that only describes a run must not end it."""
    try:
        yield
    except Exception as error:
        warn(f"{what} could not be written ({type(error).__name__}: {error}).")
