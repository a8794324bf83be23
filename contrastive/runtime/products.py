"""Matrix products without autograd, by the faster of torch's two libraries for the CPU.

`torch.mm` calls MKL, which leaves AVX-512 unused on AMD's CPUs and is slow for narrow results.
oneDNN, which torch uses for convolutions, then takes half the time or less, in the same float32.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

HAS_ONEDNN = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
SMALLEST = 2**22  # multiplications, below which setting oneDNN up costs more than it saves


def product(a: Tensor, b: Tensor, scratch: Tensor | None = None) -> Tensor:
    """(N, K) @ (K, M), contiguous. The result may be written into `scratch` (N, M)."""
    if not _suits_onednn(a, b):
        return torch.mm(a, b, out=scratch)
    weight = b.T if b.is_contiguous() else b.T.contiguous()
    return torch.ops.mkldnn._linear_pointwise(a.contiguous(), weight, None, "none", [], "")


def add_product(total: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """total += a @ b."""
    if not _suits_onednn(a, b):
        return total.addmm_(a, b)
    if not a.is_contiguous() and a.numel() > b.numel():  # only the left factor needs a copy
        return total.add_(product(b.T, a.T).T)
    return total.add_(product(a, b))


class FastLinear(TorchFunctionMode):
    """Within it, a model's `nn.Linear` layers use oneDNN where `product` would."""

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is linear and len(args) == 3 and not torch.is_grad_enabled():
            x, weight, bias = args
            if _suits_onednn(x, weight.T) and not torch.is_autocast_enabled("cpu"):
                multiply = torch.ops.mkldnn._linear_pointwise
                return multiply(x.contiguous(), weight, bias, "none", [], "")
        return func(*args, **kwargs or {})


def _suits_onednn(a: Tensor, b: Tensor) -> bool:
    return (
        HAS_ONEDNN
        and bool(torch.backends.mkldnn.enabled)
        and a.is_cpu
        and a.dtype == b.dtype == torch.float32
        and a.numel() * b.shape[1] >= SMALLEST
        and not (torch.is_grad_enabled() and (a.requires_grad or b.requires_grad))
    )
