"""A batch of images, as the data part hands it to all the others."""

from typing import NamedTuple

import torch
from torch import Tensor


class Batch(NamedTuple):
    """N images, stretched to one shape so that they make one tensor.

    Crops undo the stretch by way of `aspect`.
    """

    pixels: Tensor  # (N, C, H, W) uint8; C is 3, or 1 where the whole data set is grey
    aspect: Tensor  # (N,) float32, each picture's true width / height
    labels: Tensor  # (N,) int64, -1 where unknown
    ids: Tensor  # (N,) int64, each image's position in its split

    def to(self, device: torch.device) -> "Batch":
        """`aspect` stays on the CPU, where the crops are drawn."""
        pixels, labels, ids = (
            part.to(device, non_blocking=True) for part in (self.pixels, self.labels, self.ids)
        )
        return Batch(pixels, self.aspect, labels, ids)
