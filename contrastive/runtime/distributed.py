"""Sharing tensors between the processes of a run. On one process these do nothing."""

from functools import lru_cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

T = TypeVar("T")
HAS_DISTRIBUTED = dist.is_available()


def world_size() -> int:
    return dist.get_world_size() if HAS_DISTRIBUTED and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if world_size() > 1 else 0


def total(tensor: Tensor) -> Tensor:
    """The sum over all ranks, without gradient."""
    if world_size() > 1:
        tensor = tensor.detach().clone(memory_format=torch.contiguous_format)
        dist.all_reduce(tensor, group=_group_for(tensor))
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


def gather_uneven(tensor: Tensor) -> Tensor:
    """As `gather`, where each rank may have another number of rows."""
    counts = gather(torch.tensor([len(tensor)])).tolist()
    most = max(counts)
    padded = torch.cat([tensor, tensor.new_zeros(most - len(tensor), *tensor.shape[1:])])
    rows = gather(padded) if most else padded
    return torch.cat([rows[place * most : place * most + n] for place, n in enumerate(counts)])


def gather_field(field: object) -> object:
    """A batch's field for the rows of all ranks. What has no rows stays as it is."""
    if isinstance(field, Tensor) and field.ndim:
        return gather(field)
    if isinstance(field, dict):
        return {name: gather_field(value) for name, value in field.items()}
    if not isinstance(field, list | tuple) or world_size() == 1:
        return field
    if any(isinstance(part, Tensor) for part in field):  # torch collates a list part by part
        return [gather_field(part) for part in field]
    parts: list[Any] = [None] * world_size()
    dist.all_gather_object(parts, field)
    return [value for part in parts for value in part]


def from_first_rank(value: T) -> T:
    """Rank 0's `value`, on every rank."""
    values = [value]
    if world_size() > 1:
        dist.broadcast_object_list(values)
    return values[0]


def broadcast_(tensors: list[Tensor]) -> None:
    """Give every rank the values that rank 0 has."""
    for tensor in tensors if world_size() > 1 else ():
        dist.broadcast(tensor, src=0, group=_group_for(tensor))


def largest(number: int) -> int:
    """The largest of the ranks' numbers. It goes by the CPU, so nothing waits for a GPU."""
    if world_size() == 1:
        return number
    vote = torch.tensor(number)
    dist.all_reduce(vote, dist.ReduceOp.MAX, group=_group_for(vote))
    return int(vote)


def using_all(loss: Tensor, model: nn.Module) -> Tensor:
    """`loss`, joined to every parameter, because DDP waits for each one's gradient."""
    if world_size() == 1:
        return loss
    return _Using.apply(loss, *(p for p in model.parameters() if p.requires_grad))


def _group_for(tensor: Tensor) -> Any:
    """A user's own Trainer on GPUs starts only NCCL, which takes no CPU tensors."""
    return _cpu_group(dist.group.WORLD) if tensor.is_cpu else dist.group.WORLD


@lru_cache(maxsize=1)
def _cpu_group(world: Any) -> Any:
    return world if "gloo" in dist.get_backend_config(world) else dist.new_group(backend="gloo")


class _Using(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, loss: Tensor, *parameters: Tensor) -> Tensor:
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return gradient, *[None] * (len(ctx.needs_input_grad) - 1)


class _Gather(torch.autograd.Function):
    """Every rank's loss depends on this rank's rows, so their gradient is a sum over ranks.

    With a mean over local anchors and DDP's averaging, no world-size factor is needed.
    """

    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        tensor = tensor.contiguous()
        parts = [torch.empty_like(tensor) for _ in range(world_size())]
        dist.all_gather(parts, tensor, group=_group_for(tensor))
        return torch.cat(parts)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return total(gradient).chunk(world_size())[rank()]
