"""A batch of images, as the data modules hand it to everything else."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from contrastive.runtime.devices import to_device


@dataclass
class Batch:
    """N images, stretched to one shape so that they make one tensor.

    Crops undo the stretch by way of `aspect`. This is no tuple, because DDP would move all of a
    tuple's tensors to the GPU, and `aspect` has to stay on the CPU.
    """

    pixels: Tensor  # (N, C, H, W) uint8; C is 3, or 1 where the whole data set is grey
    aspect: Tensor  # (N,) float32, each picture's true width / height
    labels: Tensor  # (N,) int64, -1 where unknown
    ids: Tensor  # (N,) int64, each image's position in its split

    def to(self, device: torch.device | str) -> "Batch":
        """`aspect` stays on the CPU, where the crops are drawn."""
        pixels, labels, ids = (
            to_device(part, device) for part in (self.pixels, self.labels, self.ids)
        )
        return replace(self, pixels=pixels, labels=labels, ids=ids)

    def pin_memory(self) -> "Batch":
        """Called by a DataLoader with `pin_memory=True`."""
        pixels, labels, ids = (part.pin_memory() for part in (self.pixels, self.labels, self.ids))
        return replace(self, pixels=pixels, labels=labels, ids=ids)

    # It unpacks, indexes and copies like a named tuple.
    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.pixels, self.aspect, self.labels, self.ids))

    def __getitem__(self, index: int) -> Tensor:
        return tuple(self)[index]

    _replace = replace
