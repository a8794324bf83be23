"""Random rectangles of a given share of the area and shape, for cropping and erasing."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from contrastive.augment.operation import between, positive_range

TRIES = 10


class Boxes:
    """Area is uniform in `scale`, and width / height log-uniform in `ratio`.

    As in torchvision, the first of ten tries that fits is taken. If none does, as on a panorama,
    the last is shrunk to fit and keeps its random place, so that views still differ.
    """

    draws = 2 * TRIES + 2

    def __init__(self, scale: Sequence[float], ratio: Sequence[float]) -> None:
        self.scale = positive_range("scale", scale)
        low, high = positive_range("ratio", ratio)
        self.log_ratio = math.log(low), math.log(high)

    def __call__(self, u: Tensor, aspect: Tensor, height: int, width: int) -> Tensor:
        """(N, 4) whole pixels: top, left, height, width. `aspect` is true width / height."""
        # In NumPy, where so small an operation costs a fifth as much.
        draws, full = u.numpy(), np.array([height, width], np.float32)
        area = between(self.scale, draws[:, :TRIES])
        ratio = np.exp(between(self.log_ratio, draws[:, TRIES:-2])) / aspect.numpy()[:, None]
        tall, wide = np.sqrt(area / ratio), np.sqrt(area * ratio)  # shares of each side
        fits = ((tall * height).round() <= height) & ((wide * width).round() <= width)
        fits[:, -1] = True
        first = np.arange(len(u)), fits.argmax(1)
        sides = np.stack([tall[first], wide[first]], axis=1)
        size = (sides / sides.max(1, keepdims=True, initial=1) * full).round().clip(min=1)
        corner = np.minimum(np.floor(draws[:, -2:] * (full - size + 1)), full - size)
        return torch.from_numpy(np.hstack([corner, size])).long()
