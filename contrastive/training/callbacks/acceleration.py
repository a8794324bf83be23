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
    """

    def on_train_batch_start(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if module.device.type == "cuda":
            matmul = torch.backends.cuda.matmul
            self._undo.callback(setattr, matmul, "fp32_precision", matmul.fp32_precision)
            matmul.fp32_precision = "tf32"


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
