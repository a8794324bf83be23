"""A run's folder, report and dashboards, from its first step to its summary, however it ends."""

import hashlib
import json
import os
import secrets
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import EarlyStopping, Timer

from contrastive.errors import UserError
from contrastive.runs.checkpoints import PROBE_FILE
from contrastive.runs.outputs import check_run_folder
from contrastive.runs.run_folder import RunFolder
from contrastive.runtime.files import write_text
from contrastive.runtime.recorded import CALL, OWN, PARTIAL, describe
from contrastive.runtime.signals import Stopped
from contrastive.tracking.dashboard import Dashboard, Dashboards
from contrastive.tracking.loggers import RunLogger
from contrastive.training.callbacks.best_checkpoint import BestCheckpoint
from contrastive.training.callbacks.checkpoint import refuse_to_overwrite
from contrastive.training.callbacks.evaluation import FinalEvaluation
from contrastive.training.callbacks.health import HealthWarnings
from contrastive.training.callbacks.lookup import find_callback
from contrastive.training.callbacks.speed import SpeedMonitor
from contrastive.training.progress import steps_in_all
from contrastive.training.saved_parts import describe_parts
from contrastive.training.summary import RunSummary, not_fatal

STATE = (  # attributes that are no settings
    *("seed", "training", "epochs_done", "last_batch_size", "batch_size", "training_items"),
    *("prepare_data_per_node", "allow_zero_length_dataloader_with_multiple_devices"),
)


class RunRecorder(Callback):
    """Writes metrics.csv, summary.json, splits.json and the probe, and feeds a dashboard.

    The summary takes in what `SpeedMonitor`, `HealthWarnings`, `FinalEvaluation` and
    `BestCheckpoint` have found.

    Args:
        run_dir: by default the Trainer's `default_root_dir`.
        dashboard: such as `contrastive.tracking.Wandb()`.
        settings: plain values for config.yaml and the dashboard, beside the module's parts.
        objective: the validation result that the summary singles out.
        facts: more plain values for the summary.
    """

    def __init__(
        self,
        run_dir: str | os.PathLike[str] | None = None,
        dashboard: Dashboard | None = None,
        settings: Mapping[str, Any] | None = None,
        objective: str = "auto",
        **facts: Any,
    ) -> None:
        self.run_dir, self.dashboard = run_dir, Dashboards.of(dashboard)
        self.settings, self.objective, self.facts = dict(settings or {}), objective, facts
        self.run_id: str = facts.pop("run_id", None) or secrets.token_hex(4)
        self.group: str | None = facts.pop("group", None)
        self.summary: RunSummary | None = None  # on the first process, while the run is open
        self.at_end: list[Callable[[], None]] = []  # called once the summary is final
        self._first_step = 0

    def setup(self, trainer: Trainer, module: Any, stage: str) -> None:
        if stage != "fit":
            return
        self.folder = RunFolder(Path(self.run_dir or trainer.default_root_dir).expanduser())
        if trainer.is_global_zero:
            check_run_folder(self.folder.path, "train")
        self._logger, self._first_step = RunLogger(self.folder, self.dashboard), trainer.global_step
        others = [logger for logger in trainer.loggers if not isinstance(logger, RunLogger)]
        trainer.loggers = [*others, self._logger]

    def on_load_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        self._first_step = checkpoint["global_step"]
        self.run_id = checkpoint.get("run", {}).get("id", self.run_id)

    def on_save_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint.setdefault("run", {})["id"] = self.run_id

    def on_fit_start(self, trainer: Trainer, module: Any) -> None:
        task, folder = module.task, self.folder
        refuse_to_overwrite(folder.checkpoint, trainer)
        objective = task.evaluation.objective(self.objective)
        if not trainer.is_global_zero:
            return
        settings = self.settings
        if "command" not in self.facts:  # whose settings are complete
            settings = _settings_of(module) | settings
        if self._first_step:  # a sweep's job may be resumed by itself
            with suppress(UserError):
                earlier = folder.read_summary()
                self.group = self.group or earlier.get("group")
                self.dashboard.run_name = self.dashboard.run_name or earlier.get("run_name")
        folder.rewind_metrics(self._first_step)
        facts = task.evaluation.facts() | {"kind": "train", "run_id": self.run_id} | self.facts
        if self.group:
            facts |= {"group": self.group, "run_name": self.dashboard.run_name}
        self.summary = RunSummary(folder, self.dashboard, objective, **facts)
        self.summary.save(steps=self._first_step)
        folder.write_config(settings)
        self.dashboard.start(folder, settings, self.run_id, self.group, "train")
        if task.data is not None:
            write_text(folder.splits, json.dumps(task.data.record(), indent=1))

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._logger.epochs_done = lambda: module.epochs_done
        self._save(trainer, total_steps=steps_in_all(trainer, module.epochs_done))

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        self._save(trainer)

    def teardown(self, trainer: Trainer, module: Any, stage: str) -> None:
        if self.summary is None:
            return
        evaluation = find_callback(trainer, FinalEvaluation)
        if evaluation and evaluation.results:
            self.summary.add_results(evaluation.results)
            (self.folder.path / PROBE_FILE).unlink(missing_ok=True)  # of other weights, if resumed
            chooser = find_callback(trainer, BestCheckpoint)
            if chooser and chooser.has_collapsed:  # which has the best alignment of all
                self.summary.content["objective"]["value"] = None
            else:
                with not_fatal("The probe"):
                    module.task.evaluation.save_probe(self.folder.path)
        if self.dashboard.wants_encoder:
            with not_fatal("The encoder's artifact"), tempfile.TemporaryDirectory() as folder:
                for path in module.task.export(Path(folder)):
                    self.dashboard.encoder(path)
        status, reason = _ending(trainer, module)
        total = steps_in_all(trainer, module.epochs_done)
        self._close(trainer, status, 0, stop_reason=reason, total_steps=total)

    def on_exception(self, trainer: Trainer, module: Any, exception: BaseException) -> None:
        with not_fatal("The summary"):
            if isinstance(exception, Stopped):
                reason = f"{exception.signal.name} was received"
                self._close(trainer, "stopped", exception.exit_code, stop_reason=reason)
            elif isinstance(exception, Exception):
                self._close(trainer, "failed", 1, stop_reason="an error", error=str(exception))
            else:
                self._close(trainer, "stopped", 1, stop_reason=type(exception).__name__)

    def _save(self, trainer: Trainer, **changes: Any) -> None:
        if self.summary:
            if speed := find_callback(trainer, SpeedMonitor):
                changes |= speed.totals()
            if health := find_callback(trainer, HealthWarnings):
                changes["warnings"] = health.warnings
            if chooser := find_callback(trainer, BestCheckpoint):
                changes |= chooser.facts(max(trainer.global_step, self._first_step))
                changes["warnings"] = [*changes.get("warnings", []), *chooser.warnings]
            self.summary.save(steps=max(trainer.global_step, self._first_step), **changes)

    def _close(self, trainer: Trainer, status: str, exit_code: int, **changes: Any) -> None:
        if self.summary is None:
            return
        try:
            self._save(trainer, status=status, **changes)
            for call in self.at_end:
                call()
            self.summary.close(status)
        finally:
            self.summary, self.at_end = None, []
            self.dashboard.finish(exit_code)


def _settings_of(module: Any) -> dict[str, Any]:
    """What a run from Python was given, so that a report can tell its seeds from its settings."""
    trainer, parts = module.trainer, describe_parts(module)
    given = module.given_parts | {"optimizer": module.make_optimizer, "schedule": module.schedule}
    for name, part in given.items():
        if isinstance(parts.get(name), dict) and OWN in parts[name]:  # described only by its name
            parts[name] |= _attributes(getattr(part, "keywords", part))
    for name, tower in zip(("encoder", "key_encoder"), module.learner.towers, strict=False):
        layers = hashlib.sha256(str(tower.encoder).encode()).hexdigest()[:8]
        parts[name] = {OWN: type(tower.encoder).__name__, "layers": layers}
        parts[name] |= _attributes(tower.encoder)
    parts["module"] = {OWN: type(module).__name__}
    if not type(module).__module__.startswith("contrastive."):
        parts["module"] |= _attributes(module)
    loader = trainer.datamodule or trainer.fit_loop._data_source.instance
    flags = ("precision", "max_steps", "accumulate_grad_batches", "gradient_clip_val", "world_size")
    parts["trainer"] = {flag: getattr(trainer, flag) for flag in flags}
    parts |= {"epochs": trainer.max_epochs, "batch_size": getattr(loader, "batch_size", None)}
    parts["data"] = {"training_items": module.training_items, **_attributes(loader)}
    return describe(module.hparams) | {name: _with_target(part) for name, part in parts.items()}


def _attributes(part: object) -> dict[str, Any]:
    """An object's public numbers and words, which are mostly its constructor's arguments."""
    values = part if isinstance(part, dict) else getattr(part, "__dict__", {})
    return {
        name: value
        for name, value in values.items()
        if type(value) in (bool, int, float, str) and not (name[0] == "_" or name in STATE)
    }


def _with_target(part: Any) -> Any:
    """With its class under `_target_`, as in the command's settings."""
    if not isinstance(part, dict):
        return part
    return {"_target_" if key in (CALL, OWN, PARTIAL) else key: part[key] for key in part}


def _ending(trainer: Trainer, module: Any) -> tuple[str, str]:
    """The status of a run whose `fit` has returned, and why it ended."""
    if module.epochs_done == trainer.max_epochs:
        return "finished", "all epochs are done"
    if trainer.global_step >= trainer.max_steps > 0:
        return "finished", "max_steps was reached"
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, EarlyStopping) and callback.stopping_reason_message:
            return "finished", f"EarlyStopping: {callback.stopping_reason_message}"
        if isinstance(callback, Timer) and (callback.time_remaining() or 1) <= 0:
            return "stopped", "Timer: the time limit was reached"
    if trainer.should_stop:
        return "stopped", "a callback set trainer.should_stop"
    return "finished", "all epochs are done"


class Report(Callback):
    """Writes report.html in a `RunRecorder`'s folder, at most every `minutes` and at the end."""

    def __init__(self, pictures: bool = True, minutes: float = 10) -> None:
        self.pictures, self.minutes = pictures, minutes

    def setup(self, trainer: Trainer, module: Any, stage: str) -> None:
        if (recorder := find_callback(trainer, RunRecorder)) is None:
            raise UserError("Report writes into a run's folder. Add a RunRecorder callback too.")
        self._recorder, self._written_at = recorder, time.monotonic()
        if stage == "fit":
            recorder.at_end.append(partial(self._write, module))

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        if self.pictures and self._recorder.summary and trainer.global_step == 0:
            self._recorder.summary.draw(module.task.evaluation.first_pictures(module.seed))

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if time.monotonic() - self._written_at > 60 * self.minutes:
            self._write(module)
            self._written_at = time.monotonic()

    def _write(self, module: Any) -> None:
        if summary := self._recorder.summary:
            # A run that a signal stopped may have only seconds left.
            was_cut_short = module.trainer.interrupted
            if self.pictures and not was_cut_short:
                summary.draw(module.task.evaluation.pictures(summary.content))
            summary.write_report()
