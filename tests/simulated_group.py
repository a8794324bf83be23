"""NCCL's rules on a gloo group, for `SimulatedDevice`."""

from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import torch
import torch.distributed as dist

COLLECTIVES = {"all_reduce": 0, "all_gather": 1, "broadcast": 0}  # where each takes its tensor


@contextmanager
def simulated_group(gpu):
    """The default group takes only device tensors, and the ranks compare notes at each call."""
    notes = dist.new_group(backend="gloo")
    real_gather = dist.all_gather

    def agree(call):
        own = torch.tensor(list(call.encode().ljust(80)), dtype=torch.uint8)
        parts = [torch.empty_like(own) for _ in range(dist.get_world_size())]
        real_gather(parts, own, group=notes)
        calls = [bytes(part.tolist()).decode().strip() for part in parts]
        if len(set(calls)) > 1:
            raise RuntimeError(f"The ranks would hang, in {' and '.join(calls)}")

    def watched(name):
        real = getattr(dist, name)

        def collective(*args, group=None, **kwargs):
            tensor = args[COLLECTIVES[name]]
            if group in (None, dist.group.WORLD) and tensor.is_cpu:
                raise RuntimeError("No backend type associated with device type cpu")
            gpu.costs.collectives.append(call := f"{name} {tuple(tensor.shape)}")
            with torch._C.DisableTorchFunction(), gpu._placing(False):
                agree(call)
                return real(*args, group=group, **kwargs)

        return collective

    with (
        patch.multiple(dist, **{name: watched(name) for name in COLLECTIVES}),
        patch.object(dist, "get_backend_config", lambda _: "cuda:nccl"),
        patch("torch.nn.modules.batchnorm.sync_batch_norm", SimpleNamespace(apply=_sync_norm)),
    ):
        yield
    agree("the end")


def _sync_norm(x, weight, bias, running_mean, running_var, eps, momentum, *_):
    """torch's has only GPU kernels. Like it, this has one collective in each direction."""
    rows = x.movedim(1, -1).flatten(0, -2)
    sums = torch.stack([rows.sum(0), rows.square().sum(0), torch.ones_like(rows).sum(0)])
    first, second, count = _Sum.apply(sums)
    mean = first / count
    variance = second / count - mean.square()
    if running_mean is not None:
        running_mean.lerp_(mean.detach(), momentum)
        running_var.lerp_((variance * count / (count - 1)).detach(), momentum)
    y = (x.movedim(1, -1) - mean) / (variance + eps).sqrt()
    return (y if weight is None else y * weight + bias).movedim(-1, 1)


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor):
        dist.all_reduce(tensor := tensor.clone(memory_format=torch.contiguous_format))
        return tensor

    backward = forward
