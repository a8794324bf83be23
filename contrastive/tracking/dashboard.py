"""What a run tells a live dashboard, and the one gate through which it does."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from contrastive.runs.run_folder import RunFolder
from contrastive.runtime.terminal import warn
from contrastive.tracking.allow_list import PICTURES, public_settings, public_summary

Cell = str | float | None


class Dashboard:
    """The base class of dashboards such as wandb. Its methods do nothing.

    A subclass overrides those that it supports. A run gives it settings and numbers, but no item,
    file name or local path, and goes on if it fails.
    """

    user_images = False  # whether it also gets the pictures that show items or class names
    wants_encoder = False
    run_name: str | None = None  # set before `start` for a sweep's job, after what sets it apart

    def start(
        self,
        folder: RunFolder,
        config: Mapping[str, Any],
        run_id: str,
        group: str | None = None,
        job_type: str = "train",
    ) -> None:
        """Begin a run, or continue the one that had this `run_id`."""

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        """Add a point to each of these curves."""

    def picture(self, step: int, name: str, path: Path, shows_user_images: bool) -> None:
        """Show a PNG file."""

    def summarise(self, summary: Mapping[str, Any]) -> None:
        """Record the results and counts of summary.json."""

    def table(self, name: str, rows: Sequence[Sequence[Cell]]) -> None:
        """Show results, whose first row is the header."""

    def encoder(self, path: Path) -> None:
        """Keep an exported encoder. It is called only if `wants_encoder`."""

    def finish(self, exit_code: int) -> None:
        """End the run, however it went."""


class Dashboards(Dashboard):
    """All of a run's dashboards, behind the allow-list. Each one's first failure is a warning."""

    def __init__(self, dashboards: Iterable[Dashboard] = (), run_name: str | None = None) -> None:
        self.dashboards, self.run_name = list(dashboards), run_name
        self.wants_encoder = any(dashboard.wants_encoder for dashboard in self.dashboards)
        self.user_images = any(dashboard.user_images for dashboard in self.dashboards)
        self._failed: list[Dashboard] = []

    @staticmethod
    def of(dashboard: Dashboard | None) -> "Dashboards":
        if isinstance(dashboard, Dashboards):
            return dashboard
        return Dashboards([dashboard] if dashboard else [])

    def start(
        self,
        folder: RunFolder,
        config: Mapping[str, Any],
        run_id: str,
        group: str | None = None,
        job_type: str = "train",
    ) -> None:
        for dashboard in self.dashboards:
            dashboard.run_name = self.run_name
        settings = public_settings(config)
        self._tell(self.dashboards, "start", folder, settings, run_id, group, job_type)

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        self._tell(self.dashboards, "log", step, metrics)

    def picture(self, step: int, name: str, path: Path, shows_user_images: bool = False) -> None:
        is_private = shows_user_images or name not in PICTURES
        allowed = [one for one in self.dashboards if one.user_images or not is_private]
        self._tell(allowed, "picture", step, name, path, is_private)

    def summarise(self, summary: Mapping[str, Any]) -> None:
        self._tell(self.dashboards, "summarise", public_summary(summary))

    def table(self, name: str, rows: Sequence[Sequence[Cell]]) -> None:
        """A cell of text is a measure's or a model's title, or has been through `public_name`."""
        self._tell(self.dashboards, "table", name, rows)

    def encoder(self, path: Path) -> None:
        self._tell([one for one in self.dashboards if one.wants_encoder], "encoder", path)

    def finish(self, exit_code: int) -> None:
        self._tell(self.dashboards, "finish", exit_code)

    def _tell(self, dashboards: Iterable[Dashboard], method: str, *arguments: object) -> None:
        for dashboard in dashboards:
            try:
                getattr(dashboard, method)(*arguments)
            except Exception as error:
                if dashboard not in self._failed:
                    self._failed.append(dashboard)
                    warn(
                        f"The {type(dashboard).__name__} dashboard failed and may be incomplete "
                        f"({type(error).__name__}: {error}). The run goes on, and its folder "
                        "keeps every result."
                    )
