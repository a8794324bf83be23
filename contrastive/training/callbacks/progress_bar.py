"""The command's progress bar, which becomes an occasional line in a log file."""

from typing import Any

from pytorch_lightning import Callback, Trainer

from contrastive.runtime.terminal import Bar, counted, say
from contrastive.training.progress import steps_in_all


class StepBar(Callback):
    """One bar for the whole run, in steps."""

    def __init__(self) -> None:
        self._bar: Bar | None = None
        self._note = ""

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        limits = steps_in_all(trainer, module.epochs_done) or -1, trainer.max_steps
        steps = min(limit for limit in limits if limit > 0)
        say(f"Training for {counted(steps, 'step')} in {trainer.default_root_dir}")
        self._bar = Bar("Training", steps, trainer.global_step)

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, *_: Any) -> None:
        if outputs and module.logs_this_step:
            self._note = f"loss {module.last.loss.item():.3f}"
        if self._bar:
            self._bar.update(trainer.global_step, self._note)

    def on_train_end(self, *_: Any) -> None:
        if self._bar:
            self._bar.close()
        self._bar = None

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()
