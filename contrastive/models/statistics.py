"""Controlling what a forward pass does to BatchNorm's running statistics."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


@contextmanager
def statistics_kept(network: nn.Module) -> Iterator[None]:
    """Let passes in training mode move copies of the buffers, which are then thrown away."""
    kept = [
        (module, name, buffer)
        for module in network.modules()
        for name, buffer in module.named_buffers(recurse=False)
    ]
    for module, name, buffer in kept:
        module._buffers[name] = buffer.clone()
    try:
        yield
    finally:
        for module, name, buffer in kept:
            module._buffers[name] = buffer


@contextmanager
def statistics_replaced(network: nn.Module) -> Iterator[None]:
    """Let a pass in training mode set the statistics outright."""
    momenta = {norm: norm.momentum for norm in network.modules() if isinstance(norm, _BatchNorm)}
    for norm in momenta:
        norm.momentum = 1.0
    try:
        yield
    finally:
        for norm, momentum in momenta.items():
            norm.momentum = momentum


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    """Eval mode, after which each module is back in the mode it had."""
    modes = {module: module.training for module in network.modules()}
    network.eval()
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode


def running_statistics(network: nn.Module) -> list[Tensor]:
    """The means and variances that each process measures on its own images."""
    norms = (module for module in network.modules() if isinstance(module, _BatchNorm))
    local = (norm for norm in norms if not isinstance(norm, nn.SyncBatchNorm))
    return [buffer for norm in local for buffer in norm.buffers() if buffer.is_floating_point()]
