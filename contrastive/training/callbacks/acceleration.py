"""Faster kernels for training steps. Validation, evaluation and exports never see them."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from torch import nn

from contrastive.models.base import BaseEncoder


class _DuringSteps(Callback):
    """Makes a change at the start of each training step, and undoes it at the end."""

    def __init__(self) -> None:
        self._undo = ExitStack()

    def on_train_batch_end(self, *_: Any) -> None:
        self._undo.close()

    def on_exception(self, *_: Any) -> None:
        self._undo.close()


class TF32(_DuringSteps):
    """Lets CUDA multiply float32 matrices on its tensor cores, with 10 bits of mantissa.

    The probes and retrieval keep full float32, because line searches and near ties need it.

    Args:
        enabled: False keeps all of `fit` in float32, even the convolutions, which torch by default
            runs in TF32.
    """

    def __init__(self, enabled: bool = True) -> None:
        super().__init__()
        self.enabled, self._undo_at_end = enabled, ExitStack()

    def setup(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if not self.enabled and trainer.strategy.root_device.type == "cuda":
            _allow_tf32(False, self._undo_at_end, torch.backends.cuda.matmul)
            cudnn: Any = torch.backends.cudnn
            _allow_tf32(False, self._undo_at_end, cudnn, cudnn.conv)

    def on_train_batch_start(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if self.enabled and module.device.type == "cuda":
            _allow_tf32(True, self._undo, torch.backends.cuda.matmul)

    def teardown(self, *_: Any, **__: Any) -> None:
        self._undo_at_end.close()

    def on_exception(self, *_: Any) -> None:
        super().on_exception()
        self._undo_at_end.close()


def _allow_tf32(allowed: bool, undo: ExitStack, backend: Any, operation: Any = None) -> None:
    """Set `allow_tf32`, which sets `fp32_precision` too.

    Were only the latter set, the older getters that Inductor calls would raise.
    """
    operation = operation or backend
    if (operation.fp32_precision == "tf32") != allowed:
        undo.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
        undo.callback(setattr, backend, "allow_tf32", not allowed)
        backend.allow_tf32 = allowed


class CompileEncoders(_DuringSteps):
    """Runs each backbone through `torch.compile`. No module is wrapped, so no state key changes.

    Args:
        options: passed on to `torch.compile`, such as `mode`.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self.options = options
        self._compiled: dict[nn.Module, Callable[..., Any]] = {}

    def on_train_batch_start(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if not self._compiled:
            backbones = (
                part.backbone for part in module.modules() if isinstance(part, BaseEncoder)
            )
            self._compiled = {one: torch.compile(one.forward, **self.options) for one in backbones}
        for backbone, forward in self._compiled.items():
            backbone.forward = forward
            self._undo.callback(delattr, backbone, "forward")

    def on_train_end(self, *_: Any) -> None:
        self._compiled = {}
