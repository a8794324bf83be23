"""Keeping a run safe: checkpoints by the clock, clean stops, and a guard against NaN."""

import signal
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.plugins.io import TorchCheckpointIO

from contrastive import distributed
from contrastive.checkpoints import read_checkpoint, write_checkpoint
from contrastive.errors import UserError
from contrastive.signals import Stopped, on_stop_signal


class SafeCheckpointIO(TorchCheckpointIO):
    """Lightning's own saving is not atomic across file systems, and passes over some errors."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, *_: Any, **__: Any) -> None:
        write_checkpoint(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(Path(path))


class Keeper(Callback):
    """Saves to `path` every `minutes`, at the last step, and when a signal asks to stop.

    Args:
        record: plain values that every checkpoint carries, to say which run it belongs to.
    """

    def __init__(self, path: Path, minutes: float, record: dict[str, Any]) -> None:
        self.path, self.seconds, self.record = path, 60 * minutes, record
        self._signal = 0
        self._handlers = ExitStack()

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._saved_at = time.monotonic()
        self._finite = torch.ones((), dtype=torch.bool, device=module.device)
        self._listening = False

    def on_train_batch_start(self, *_: Any) -> None:
        if not self._listening:  # before the first step there is nothing to save
            self._listening = True
            self._handlers.enter_context(on_stop_signal(self._note))

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        self._finite &= module.last.loss.isfinite()
        due = time.monotonic() - self._saved_at >= self.seconds
        # Ranks have their own clocks and signals, so they vote. On the CPU: no device waits.
        votes = torch.tensor([due, self._signal == signal.SIGTERM, self._signal == signal.SIGINT])
        due, terminated, interrupted = distributed.total(votes.int()).tolist()
        saving = due or terminated or interrupted or trainer.global_step == trainer.max_steps
        if saving:
            for tensor in (*module.parameters(), *module.buffers()):
                self._finite &= tensor.isfinite().all()
        if saving or trainer.global_step % trainer.log_every_n_steps == 0:
            self._check_finite(trainer)
        if saving:
            trainer.save_checkpoint(self.path, weights_only=False)  # with the optimiser
            self._saved_at = time.monotonic()
        if terminated or interrupted:
            raise Stopped(signal.SIGTERM if terminated else signal.SIGINT)

    def on_save_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["encoder"] = module.learner.network.encoder.description()
        checkpoint["run"] = self.record | {
            "epochs_done": module.order.epochs_after(trainer.global_step),
            "ranks": module.order.ranks,
        }

    def on_train_end(self, *_: Any) -> None:
        self._handlers.close()
        if self._signal:  # it came after the last vote, and the last step is saved
            raise Stopped(self._signal)

    def on_exception(self, *_: Any) -> None:
        self._handlers.close()

    def _note(self, number: int) -> None:
        self._signal = number

    def _check_finite(self, trainer: Trainer) -> None:
        if distributed.total((~self._finite).int()):
            kept = f"{self.path} is intact" if self.path.exists() else "nothing was saved"
            raise UserError(
                f"The loss or the weights are not finite by step {trainer.global_step}; {kept}. "
                "Try a lower optimizer.lr, a higher head.temperature or trainer.precision=32-true."
            )
