"""Checkpoints by the clock, at the end, and when anything goes wrong."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.plugins.io import TorchCheckpointIO
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from contrastive.errors import UserError
from contrastive.runs.checkpoints import LAST, read_checkpoint, write_checkpoint
from contrastive.runtime.signals import Stopped


class PeriodicCheckpoint(Callback):
    """Saves `dirpath`/last.ckpt every `minutes`, at the end, and on a signal or an exception.

    The file is replaced atomically, and the one before is kept as previous.ckpt. After an error
    during a step, it holds the last completed step. Resume with `trainer.fit(..., ckpt_path=path)`.

    Args:
        dirpath: by default checkpoints/ in the Trainer's `default_root_dir`.
    """

    def __init__(self, dirpath: str | os.PathLike[str] | None = None, minutes: float = 10) -> None:
        self.dirpath, self.minutes = dirpath, minutes
        self._step = self._saved_step = 0
        self._is_updating = False

    def setup(self, trainer: Trainer, module: Any, stage: str) -> None:
        folder = self.dirpath or Path(trainer.default_root_dir, "checkpoints")
        self.path = Path(folder).expanduser() / LAST
        self._step = self._saved_step = trainer.global_step
        self._is_running = False

    def on_fit_start(self, trainer: Trainer, module: Any) -> None:
        refuse_to_overwrite(self.path, trainer)

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._saved_step, self._saved_at = trainer.global_step, time.monotonic()
        # All that a forward pass changes, and so all that a fault in mid-step has to undo.
        norms = [norm for norm in module.modules() if isinstance(norm, _BatchNorm)]
        self._statistics = [buffer for norm in norms for buffer in norm.buffers()]
        self._statistics.sort(key=Tensor.is_floating_point)
        self._kept = [buffer.clone() for buffer in self._statistics]
        self._step, self._is_running = trainer.global_step, True

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        # Not at the batch's end: a step's logs and validation must come before its checkpoint.
        if trainer.global_step != self._step:
            self._step = trainer.global_step
            _copy(self._statistics, self._kept)
            if time.monotonic() - self._saved_at >= 60 * self.minutes:
                self.save(trainer)

    def on_before_optimizer_step(self, *_: Any) -> None:
        self._is_updating = True

    def on_train_batch_end(self, *_: Any) -> None:
        self._is_updating = False

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self._is_running = False
        self.save(trainer)

    def on_exception(self, trainer: Trainer, module: Any, exception: BaseException) -> None:
        if not self._is_running or self._is_updating:
            return
        self._is_running = False
        # Another error must not hide the first, but a stop that saved nothing has to say so.
        with suppress(*(() if isinstance(exception, Stopped) else (Exception,))):
            if trainer.global_step == self._step:
                _copy(self._kept, self._statistics)
            self.save(trainer)

    def save(self, trainer: Trainer) -> None:
        if trainer.is_global_zero and trainer.global_step != self._saved_step:
            # `trainer.save_checkpoint` would wait for the other ranks, and one may have died.
            write_checkpoint(trainer._checkpoint_connector.dump_checkpoint(False), self.path)
        self._saved_step, self._saved_at = trainer.global_step, time.monotonic()


class SafeCheckpointIO(TorchCheckpointIO):
    """Lightning's own saving is not atomic across file systems, and passes over some errors."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, *_: Any, **__: Any) -> None:
        write_checkpoint(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(Path(path))


def refuse_to_overwrite(path: Path, trainer: Trainer) -> None:
    if trainer.ckpt_path is None and trainer.global_step == 0 and path.exists():
        raise UserError(
            f"{path} is from another run. Pass it to fit as ckpt_path to continue that run, or "
            "choose another folder."
        )


@torch.no_grad()
def _copy(sources: list[Tensor], targets: list[Tensor]) -> None:
    """In one operation for the counts, which come first, and one for the rest."""
    counts = sum(not tensor.is_floating_point() for tensor in sources)
    for part in slice(counts), slice(counts, None):
        if sources[part]:
            torch._foreach_copy_(targets[part], sources[part])
