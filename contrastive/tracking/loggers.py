"""Where Lightning's loggers and this package's run folders and dashboards meet."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import Logger, MLFlowLogger, WandbLogger
from pytorch_lightning.utilities import rank_zero_only

from contrastive.runs.run_folder import RunFolder
from contrastive.tracking.allow_list import PRIVATE
from contrastive.tracking.dashboard import Dashboard
from contrastive.tracking.wandb_dashboard import NO_METADATA

MLFLOW_NAME = "mlflow.runName"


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
    """Gives a Lightning logger the settings and results, and curves unless a Trainer does that.

    It also keeps the logger from gathering the program's path and arguments by itself.
    """

    def __init__(self, logger: Logger, curves: bool) -> None:
        self.logger, self.curves = logger, curves
        if isinstance(logger, MLFlowLogger):
            logger.tags = dict.fromkeys(_mlflow_source_tags(), PRIVATE) | dict(logger.tags or {})
        if isinstance(logger, WandbLogger):
            given = logger._wandb_init.get("settings") or {}
            given = given if isinstance(given, dict) else given.model_dump(exclude_unset=True)
            logger._wandb_init["settings"] = NO_METADATA | given

    def start(self, folder: RunFolder, config: Mapping[str, Any], *_: Any, **__: Any) -> None:
        logger = self.logger
        logger.log_hyperparams(dict(config))
        if isinstance(logger, MLFlowLogger) and MLFLOW_NAME not in (logger.tags or {}):
            logger.experiment.set_tag(str(logger.run_id), MLFLOW_NAME, self.run_name or folder.name)

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        if self.curves:
            self.logger.log_metrics(dict(metrics), step)

    def picture(self, step: int, name: str, path: Path, shows_user_images: bool) -> None:
        if isinstance(self.logger, MLFlowLogger):
            self.logger.experiment.log_artifact(self.logger.run_id, str(path), "pictures")

    def summarise(self, summary: Mapping[str, Any]) -> None:
        self.logger.log_metrics(dict(_numbers(summary, "summary")), summary.get("steps"))

    def finish(self, exit_code: int) -> None:
        self.logger.save()
        self.logger.finalize("failed" if exit_code else "success")
        if isinstance(self.logger, WandbLogger):  # or the jobs of a sweep would share one run
            self.logger.experiment.finish(exit_code)


def _mlflow_source_tags() -> list[str]:
    from mlflow.tracking.context.registry import resolve_tags

    return [tag for tag in resolve_tags() if not tag.endswith((".type", ".commit"))]


def _numbers(values: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, float]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{prefix}/{key}")
        elif type(value) in (int, float):
            yield f"{prefix}/{key}", value
