"""Sending tensors to an accelerator without waiting for it."""

import torch
from torch import Tensor


def to_device(
    tensor: Tensor, device: torch.device | str, dtype: torch.dtype | None = None
) -> Tensor:
    """`tensor.to(device, dtype)`, asynchronous where that is safe.

    CUDA keeps a pinned block alive until its copy is done. Apple's MPS does not, and would read
    a temporary after it was freed, so every other copy blocks.
    """
    device = torch.device(device)
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.to(dtype).contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device, dtype)
