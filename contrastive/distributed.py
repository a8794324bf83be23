"""Sharing tensors between the processes of a run. On one process these do nothing."""

from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if world_size() > 1 else 0


def total(tensor: Tensor) -> Tensor:
    """The sum over all ranks, without gradient."""
    if world_size() > 1:
        tensor = tensor.detach().clone(memory_format=torch.contiguous_format)
        dist.all_reduce(tensor)
    return tensor


def average_(tensors: list[Tensor]) -> None:
    """Replace each tensor by its mean over all ranks, in one exchange."""
    if world_size() > 1 and tensors:
        means = total(torch.cat([tensor.flatten() for tensor in tensors])) / world_size()
        for tensor, mean in zip(tensors, means.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(mean.view_as(tensor))


def gather(tensor: Tensor) -> Tensor:
    """(N, ...) on each rank -> (ranks * N, ...) in rank order, with gradient."""
    return _Gather.apply(tensor) if world_size() > 1 else tensor


def from_first_rank(value: T) -> T:
    """Rank 0's `value`, on every rank."""
    values = [value]
    if world_size() > 1:
        dist.broadcast_object_list(values)
    return values[0]


class _Gather(torch.autograd.Function):
    """Every rank's loss depends on this rank's rows, so their gradient is a sum over ranks.

    With a mean over local anchors and DDP's averaging, no world-size factor is needed.
    """

    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        tensor = tensor.contiguous()
        parts = [torch.empty_like(tensor) for _ in range(world_size())]
        dist.all_gather(parts, tensor)
        return torch.cat(parts)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return total(gradient).chunk(world_size())[rank()]
