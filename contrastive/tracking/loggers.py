"""Where Lightning's loggers and this package's run folders and dashboards meet."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import Logger, MLFlowLogger, WandbLogger
from pytorch_lightning.utilities import rank_zero_only

from contrastive.runs.run_folder import RunFolder, plain
from contrastive.tracking.dashboard import Dashboard, never_fatal

BULKY = ("confusion", "per_class_top1", "format_version")


class RunLogger(Logger):
    """A Lightning logger that writes a run's metrics.csv and feeds its dashboard.

    Lightning numbers steps from 0. Here a row's step is the number of steps done.
    """

    def __init__(self, folder: RunFolder, dashboard: Dashboard) -> None:
        self.folder, self.dashboard = folder, dashboard
        self.epochs_done: Callable[[], float] = float

    @property
    def name(self) -> str:
        return ""

    @property
    def version(self) -> str:
        return ""

    @property
    def save_dir(self) -> str:
        return str(self.folder.path)

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """They are in config.yaml."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        row = {"epoch": self.epochs_done()} | {k: v for k, v in metrics.items() if k != "epoch"}
        self.folder.append_metrics((step or 0) + 1, row)
        self.dashboard.log((step or 0) + 1, row)


class LoggerDashboard(Dashboard):
    """Gives a Lightning logger the settings and results, and curves unless a Trainer does that."""

    def __init__(self, logger: Logger, curves: bool) -> None:
        self.logger, self.curves = logger, curves

    @never_fatal
    def start(self, folder: RunFolder, config: Mapping[str, Any], *_: Any, **__: Any) -> None:
        self.logger.log_hyperparams(plain(config))

    @never_fatal
    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        if self.curves:
            self.logger.log_metrics(dict(metrics), step)

    @never_fatal
    def picture(self, step: int, name: str, path: Path, shows_user_images: bool) -> None:
        if isinstance(self.logger, MLFlowLogger) and not shows_user_images:
            self.logger.experiment.log_artifact(self.logger.run_id, str(path), "pictures")

    @never_fatal
    def summarise(self, summary: Mapping[str, Any]) -> None:
        self.logger.log_metrics(dict(_numbers(summary, "summary")), summary.get("steps"))

    @never_fatal
    def finish(self, exit_code: int) -> None:
        self.logger.save()
        self.logger.finalize("failed" if exit_code else "success")
        if isinstance(self.logger, WandbLogger):  # or the jobs of a sweep would share one run
            self.logger.experiment.finish(exit_code)


class Dashboards(Dashboard):
    """Several dashboards as one."""

    def __init__(self, dashboards: Sequence[Dashboard]) -> None:
        self.dashboards = dashboards
        self.wants_encoder = any(dashboard.wants_encoder for dashboard in dashboards)

    def start(self, *args: Any, **kwargs: Any) -> None:
        for dashboard in self.dashboards:
            dashboard.start(*args, **kwargs)

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        for dashboard in self.dashboards:
            dashboard.log(step, metrics)

    def picture(self, step: int, name: str, path: Path, shows_user_images: bool) -> None:
        for dashboard in self.dashboards:
            dashboard.picture(step, name, path, shows_user_images)

    def summarise(self, summary: Mapping[str, Any]) -> None:
        for dashboard in self.dashboards:
            dashboard.summarise(summary)

    def encoder(self, path: Path) -> None:
        for dashboard in self.dashboards:
            if dashboard.wants_encoder:
                dashboard.encoder(path)

    def finish(self, exit_code: int) -> None:
        for dashboard in self.dashboards:
            dashboard.finish(exit_code)


def _numbers(values: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, float]]:
    for key, value in values.items():
        if isinstance(value, Mapping) and key not in BULKY:
            yield from _numbers(value, f"{prefix}/{key}")
        elif type(value) in (int, float) and key not in BULKY:
            yield f"{prefix}/{key}", value
