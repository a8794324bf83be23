"""Taking information away: blur, noise and erasing."""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from contrastive.devices import to_device
from contrastive.modalities.image.augment.boxes import Boxes
from contrastive.modalities.image.augment.filters import Taps, separable
from contrastive.modalities.image.augment.operation import Operation, between, positive_range
from contrastive.seeds import derive_generator

NOISE_WINDOWS = 2**20
LEAST_EXPONENT = -20  # smaller weights add nothing, and denormal ones make the CPU crawl


class GaussianBlur(Operation):
    """Gaussian blur with a standard deviation, in pixels, drawn from `sigma`. Edges reflect."""

    draws = 1
    one_by_one = True

    def __init__(self, sigma: Sequence[float] = (0.1, 2.0), p: float = 0.5) -> None:
        super().__init__(p)
        self.sigma = positive_range("sigma", sigma)

    def apply(self, images: Tensor, u: Tensor) -> Tensor:
        height, width = images.shape[2:]
        sigma = between(self.sigma, u)
        reach = int(math.sqrt(-2 * LEAST_EXPONENT) * sigma.max())  # beyond it all weights are 0
        radius = min(math.ceil(3 * self.sigma[1]), reach, height - 1, width - 1)
        offsets = torch.arange(-radius, radius + 1, device=images.device)
        exponent = -0.5 * (offsets / to_device(sigma, images.device)) ** 2
        kernels = exponent.masked_fill(exponent < LEAST_EXPONENT, -math.inf).softmax(1)

        def taps(side: int) -> Taps:
            place = (torch.arange(side, device=images.device)[:, None] + offsets).abs()
            mirrored = torch.minimum(place, 2 * (side - 1) - place)
            return Taps(*torch.broadcast_tensors(mirrored, kernels[:, None]))

        rows = taps(height)
        return separable(images, rows, rows if width == height else taps(width))


class GaussianNoise(Operation):
    """Add normal noise of standard deviation `sigma` to every value, and clip to [0, 1]."""

    draws = 1

    def __init__(self, sigma: float = 0.1, p: float = 1.0) -> None:
        super().__init__(p)
        self.sigma = sigma

    def apply(self, images: Tensor, u: Tensor) -> Tensor:
        # Each image takes its own window of one long table: one number then fixes its noise.
        starts = to_device((u[:, 0] * NOISE_WINDOWS).long(), images.device)
        size = images[0].numel()
        noise = _normal_table(size, images.device).unfold(0, size, 1)[starts]
        return images.add_(noise.view_as(images), alpha=self.sigma).clamp_(0, 1)


class Erase(Operation):
    """Random erasing: fill a random rectangle with the grey level `value`.

    `scale` is the range of its fraction of the area, and `ratio` the range of its width / height.
    """

    draws = Boxes.draws

    def __init__(
        self,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: float = 0.0,
        p: float = 0.5,
    ) -> None:
        super().__init__(p)
        self.boxes, self.value = Boxes(scale, ratio), value

    def apply(self, images: Tensor, u: Tensor) -> Tensor:
        aspect = torch.full((len(u),), images.shape[3] / images.shape[2])
        boxes = self.boxes(u, aspect, *images.shape[2:])
        top, left, height, width = to_device(boxes, images.device).split(1, dim=1)
        y, x = (torch.arange(side, device=images.device) for side in images.shape[2:])
        rows, columns = (y >= top) & (y < top + height), (x >= left) & (x < left + width)
        return images.masked_fill_(rows[:, None, :, None] & columns[:, None, None, :], self.value)


@lru_cache(maxsize=8)
def _normal_table(size: int, device: torch.device) -> Tensor:
    return torch.randn(NOISE_WINDOWS + size, generator=derive_generator("pixel noise")).to(device)
