"""Sending tensors to an accelerator without waiting for it, and saying when it is full."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from contrastive.errors import UserError

# Only CUDA has an exception class for this.
OUT_OF_MEMORY = ("out of memory", "DefaultCPUAllocator", "CUBLAS_STATUS_ALLOC_FAILED")


def to_device(
    tensor: Tensor, device: torch.device | str, dtype: torch.dtype | None = None
) -> Tensor:
    """`tensor.to(device, dtype)`, asynchronous where that is safe.

    CUDA keeps a pinned block alive until its copy is done. Apple's MPS does not, and would read
    a temporary after it was freed, so every other copy blocks.
    """
    device = torch.device(device)
    if device.type == "cuda" and tensor.is_cpu:
        tensor = tensor.to(dtype)
        # Decoded photos are channels-last, and reordering them would copy them out of their pin.
        if not tensor.is_contiguous(memory_format=torch.channels_last):
            tensor = tensor.contiguous()
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device, dtype)


@contextmanager
def out_of_memory_explained(remedy: str) -> Iterator[None]:
    """Turn a failed allocation on any device into a `UserError` that ends with `remedy`."""
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, torch.OutOfMemoryError) or any(s in str(error) for s in OUT_OF_MEMORY):
            cause = str(error).partition(". ")[0].rstrip(".")
            raise UserError(f"The device ran out of memory ({cause}). {remedy}") from error
        raise


def choose_device(name: str) -> torch.device:
    """What `trainer.accelerator` means for a command that runs without a Trainer."""
    available = torch.accelerator.current_accelerator(check_available=True)
    if name in ("auto", "cpu"):
        return available if available and name == "auto" else torch.device("cpu")
    if available is None:
        raise UserError(f"There is no accelerator for trainer.accelerator={name}. Use cpu or auto.")
    return available
