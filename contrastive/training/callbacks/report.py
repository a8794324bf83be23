"""A run's pictures and its report.html."""

import time
from functools import partial
from typing import Any

from pytorch_lightning import Callback, Trainer

from contrastive.errors import UserError
from contrastive.training.callbacks.lookup import find_callback
from contrastive.training.callbacks.recorder import RunRecorder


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
