"""How stored images lie in memory and on disk. To everything else they are (N, C, H, W)."""

import numpy as np
import torch
from torch import Tensor

Shape = tuple[int, int, int]  # (C, H, W)

# Large colour pictures keep each pixel's values together, as decoders give them. The CPU resizes
# them three times as fast that way.
LARGEST_PLANAR = 192


def as_images(records: np.ndarray, shape: Shape) -> Tensor:
    """A view (N, C, H, W) of uint8 records (N, C * H * W)."""
    channels, height, width = shape
    flat = torch.from_numpy(records)
    if channels == 3 and max(height, width) > LARGEST_PLANAR:
        return flat.view(len(flat), height, width, channels).permute(0, 3, 1, 2)
    return flat.view(len(flat), *shape)


def take(images: Tensor, rows: Tensor) -> Tensor:
    """`images[rows]`, in the same layout."""
    if images.is_contiguous():
        return images.index_select(0, rows)
    return images.permute(0, 2, 3, 1).index_select(0, rows).permute(0, 3, 1, 2)
