"""Which precision suits a device, and stepping out of it for arithmetic that needs its digits."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Literal

import torch
from torch import Tensor


def auto_precision(device: torch.device | str) -> Literal["bf16-mixed", "16-mixed", "32-true"]:
    """Lightning's name for the fastest precision that trains well on `device`."""
    if has_native_bfloat16(device):
        return "bf16-mixed"
    return "16-mixed" if torch.device(device).type == "cuda" else "32-true"


def has_native_bfloat16(device: torch.device | str) -> bool:
    """Whether the hardware multiplies bfloat16 itself. Emulated, it is slower than float32."""
    kind = torch.device(device).type
    if kind == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return kind == "cpu" and torch.cpu._is_avx512_bf16_supported()  # CPUs with AMX have it too


def full_precision(tensor: Tensor) -> AbstractContextManager[object]:
    """Switch off autocast on `tensor`'s device, if it is on."""
    kind = tensor.device.type
    if not (torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)):
        return nullcontext()
    return torch.autocast(kind, enabled=False)


@contextmanager
def without_autocast() -> Iterator[None]:
    """Switch it off on every device. It decorates measures, which a user's loop may call."""
    with ExitStack() as stack:
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps", "xpu")):
            stack.enter_context(torch.autocast(kind, enabled=False))
        yield
