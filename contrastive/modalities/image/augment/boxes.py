"""Random rectangles of a given share of the area and shape, for cropping and erasing."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from contrastive.modalities.image.augment.operation import between, positive_range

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
        area = between(self.scale, u[:, :TRIES])
        ratio = between(self.log_ratio, u[:, TRIES:-2]).exp() / aspect[:, None]
        sides = torch.stack([area / ratio, area * ratio], dim=2).sqrt()  # shares of each side
        full = torch.tensor([height, width])
        fits = ((sides * full).round() <= full).all(2)
        fits[:, -1] = True
        sides = sides[torch.arange(len(u)), fits.byte().argmax(1)]
        size = (sides / sides.amax(1, keepdim=True).clamp(min=1) * full).round().clamp(min=1)
        corner = (u[:, -2:] * (full - size + 1)).floor().minimum(full - size)
        return torch.cat([corner, size], dim=1).long()
