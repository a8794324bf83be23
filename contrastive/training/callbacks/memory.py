"""Keeping a training step within the device's memory."""

import math
import os
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from torch import Tensor

from contrastive.data.module import DataModule
from contrastive.models.statistics import evaluating
from contrastive.runtime import distributed
from contrastive.runtime.terminal import say

USABLE_SHARE = 0.75  # the rest is for gradients in flight, the views, the loss and fragmentation
COPIES_OF_WEIGHTS = 4  # themselves, their gradients and an optimiser's two moments
FEW, MORE = 2, 4  # the batches that are measured


class AutoMicroBatch(Callback):
    """Sets `micro_batch_size` if the whole batch's activations would not fit in memory.

    It measures what autograd keeps for a few items. The choice depends on the device's total
    memory and not on what is free, so it is the same at every start on the same hardware.
    It needs one of this package's data modules, and does nothing with a plain DataLoader.
    """

    def on_train_start(self, trainer: Any, module: Any) -> None:
        source, learner = trainer.datamodule, module.learner
        if not isinstance(source, DataModule) or source.order.batch_size <= MORE:
            return
        few, more = (_activation_bytes(trainer, module, count) for count in (FEW, MORE))
        weights = sum(weight.nbytes for weight in module.parameters())
        # The ranks must agree, or synchronised BatchNorm would wait for passes that never come.
        each = distributed.largest(max(1, (more - few) // (MORE - FEW)))
        total = -distributed.largest(-device_memory(module.device))
        fitting = (USABLE_SHARE * total - COPIES_OF_WEIGHTS * weights) / each
        if total and fitting < (batch := source.order.batch_size):
            learner.micro_batch_size = 2 ** int(math.log2(max(2, fitting)))
            say(
                f"Notice: a batch of {batch} would keep {each * batch / 1e9:.1f} GB of "
                f"activations, and the device has {total / 1e9:.1f} GB. It is encoded with "
                f"micro_batch_size={learner.micro_batch_size}, and keeps all its negatives."
            )


def device_memory(device: torch.device) -> int:
    """The bytes that this process may use on `device`, or 0 if there is no telling."""
    if device.type == "cuda":
        share = torch.cuda.get_per_process_memory_fraction(device)
        return int(share * torch.cuda.get_device_properties(device).total_memory)
    if device.type == "mps":
        return torch.mps.recommended_max_memory()
    if device.type == "cpu" and hasattr(os, "sysconf"):
        processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // processes
    return 0


def _activation_bytes(trainer: Trainer, module: Any, count: int) -> int:
    """What the forward pass of `count` items keeps for the backward pass. It changes no state."""
    kept: dict[int, torch.UntypedStorage] = {}  # held, so that no address is used twice

    def note(tensor: Tensor) -> None:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

    items = trainer.datamodule.train_set[torch.arange(count)]  # type: ignore[attr-defined]
    batch = module.task.as_batch(items, 0, True).to(module.device)
    generator = module.generator("memory")
    with (
        evaluating(module.learner),
        trainer.precision_plugin.forward_context(),
        torch.autograd.graph.saved_tensors_hooks(note, lambda nothing: nothing),
    ):
        module.learner(batch, module.learner.plan(batch, generator), generator, in_batch=True)
    return sum(storage.nbytes() for storage in kept.values())
