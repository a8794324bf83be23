"""Stopping between two steps: on a signal, or before a diverged run overwrites a checkpoint."""

from contextlib import ExitStack
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer

from contrastive.errors import UserError
from contrastive.runtime import distributed
from contrastive.runtime.signals import Stopped, on_stop_signal


class StopOnSignal(Callback):
    """Lets the step in progress finish on every process, and then exits with status 130 or 143.

    A `PeriodicCheckpoint` saves on the way out. A second Ctrl-C exits at once.
    """

    def __init__(self) -> None:
        self._signal, self._step = 0, -1
        self._handlers: ExitStack | None = None

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        if self._handlers is None:  # before the first step there is nothing to save
            self._handlers, self._signal = ExitStack(), 0
            self._handlers.enter_context(on_stop_signal(self._note))
        elif trainer.global_step != self._step:
            self._stop_if_asked()
        self._step = trainer.global_step

    def on_train_end(self, *_: Any) -> None:
        self._release()
        self._stop_if_asked()

    def on_exception(self, *_: Any) -> None:
        self._release()

    def _note(self, number: int) -> None:
        self._signal = number

    def _release(self) -> None:
        if self._handlers is not None:
            self._handlers.close()
        self._handlers = None

    def _stop_if_asked(self) -> None:
        if number := distributed.largest(self._signal):  # a signal may reach one rank only
            raise Stopped(number)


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
