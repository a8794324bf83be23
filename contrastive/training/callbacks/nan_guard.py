"""Stopping a run that has diverged, before it overwrites a good checkpoint."""

from typing import Any

import torch
from pytorch_lightning import Callback, Trainer

from contrastive.errors import UserError
from contrastive.runtime import distributed


class NaNGuard(Callback):
    """Raises an error if the loss is NaN or infinite, and refuses to save such weights.

    It looks only at logged steps and before saving, so other steps do not wait for the device.
    """

    def __init__(self) -> None:
        self._finite = torch.tensor(True)

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._finite = torch.ones((), dtype=torch.bool, device=module.device)

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, *_: Any) -> None:
        if outputs and "loss" in outputs:
            self._finite &= outputs["loss"].isfinite()
        if module.logs_this_step and distributed.largest(int(not self._finite)):
            raise _diverged(trainer)

    def on_save_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        tensors = (*module.parameters(), *module.buffers())
        if not (self._finite and torch.stack([t.isfinite().all() for t in tensors]).all()):
            raise _diverged(trainer)


def _diverged(trainer: Trainer) -> UserError:
    return UserError(
        f"The loss or the weights are not finite by step {trainer.global_step}; any earlier "
        "checkpoint is intact. Try a lower optimizer.lr, a higher head.temperature or "
        "trainer.precision=32-true."
    )
