"""Changes of colour, and blur, noise and erasing."""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from contrastive.devices import to_device
from contrastive.errors import UserError
from contrastive.modalities.image.augment.geometry import Boxes, Taps, separable
from contrastive.modalities.image.augment.operation import (
    Operation,
    between,
    is_large,
    positive_range,
    to_like,
)
from contrastive.seeds import derive_generator

BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)
LUMA = (0.2989, 0.587, 0.114)  # torchvision's weights
NOISE_WINDOWS = 2**20
LEAST_EXPONENT = -20  # smaller weights add nothing, and denormal ones make the CPU crawl


class ColorJitter(Operation):
    """Brightness, contrast, saturation and hue, in a random order for each image.

    The first three are scaled by a factor within their strength of 1. Hue shifts by up to that
    share of the colour wheel. Images that have other than three bands have no hue, and their
    saturation is the distance from the mean of their bands.
    """

    moves_pixels = False
    draws = 8

    def __init__(
        self,
        brightness: float = 0.4,
        contrast: float = 0.4,
        saturation: float = 0.4,
        hue: float = 0.1,
        p: float = 0.8,
    ) -> None:
        super().__init__(p)
        if min(brightness, contrast, saturation, hue) < 0 or hue > 0.5:
            raise UserError("ColorJitter's strengths must be 0 or more, and hue at most 0.5.")
        self.ranges = [(max(0, 1 - x), 1 + x) for x in (brightness, contrast, saturation)]
        self.ranges.append((-hue, hue))

    def choose(self, u: Tensor) -> Tensor:
        # Sorted by when their hue turns, the images of each round below are plain slices.
        chosen = super().choose(u)
        return chosen[u[chosen, 5:].argsort(1).argmax(1).argsort()]

    def __call__(self, images: Tensor, u: Tensor) -> Tensor:
        if not is_large(images) or type(self).apply is not ColorJitter.apply:
            return super().__call__(images, u)
        order, amounts = (values.tolist() for values in self._changes(u[:, 1:]))
        for row in self.choose(u).tolist():
            for kind in order[row]:
                adjust_(images[row : row + 1], kind, amounts[row][kind])
        return images

    def apply(self, images: Tensor, u: Tensor) -> Tensor:
        """The images must come in the order that `choose` gives."""
        order, amounts = self._changes(u)
        amount = amounts.gather(1, order)
        towards = [(1 - amount) * (order == kind) for kind in (CONTRAST, SATURATION)]
        rounds = to_like(images, torch.stack([amount.T, towards[0].T, towards[1].T], dim=1))
        rounds = rounds[..., None, None, None]  # (4 rounds, 3 weights, N, 1, 1, 1)
        turned = (order == HUE).sum(0).cumsum(0).tolist()  # images whose hue is done, by round
        for weights, start in zip(rounds[:3], turned[:3], strict=True):
            blend_(images[start:], *weights[:, start:])
        if images.shape[1] == 3 and self.ranges[HUE][1] > 0:
            turn_hue_(images, to_like(images, amounts[:, HUE]))
        for weights, stop in zip(rounds[1:], turned[:3], strict=True):
            blend_(images[:stop], *weights[:, :stop])
        return images

    def _changes(self, u: Tensor) -> tuple[Tensor, Tensor]:
        """Which change each round makes, (N, 4), and each change's amount, (N, 4)."""
        amounts = [between(bounds, u[:, kind]) for kind, bounds in enumerate(self.ranges)]
        return u[:, 4:].argsort(1), torch.stack(amounts, dim=1)


class Grayscale(Operation):
    """Replace every channel by the image's brightness (luma)."""

    moves_pixels = False
    one_by_one = True

    def __init__(self, p: float = 0.2) -> None:
        super().__init__(p)

    def apply(self, images: Tensor, u: Tensor) -> Tensor:
        return images.copy_(luma(images))


class Solarize(Operation):
    """Invert every value at or above `threshold`."""

    moves_pixels = False

    def __init__(self, threshold: float = 0.5, p: float = 0.2) -> None:
        super().__init__(p)
        self.threshold = threshold

    def apply(self, images: Tensor, u: Tensor) -> Tensor:
        return torch.where(images >= self.threshold, 1 - images, images)


def luma(images: Tensor) -> Tensor:
    """(N, C, H, W) -> a new (N, 1, H, W): torchvision's weights for three bands, else the mean."""
    if images.shape[1] != 3:
        return images.mean(1, keepdim=True)
    red, green, blue = images.split(1, dim=1)
    return (LUMA[0] * red).add_(green, alpha=LUMA[1]).add_(blue, alpha=LUMA[2])


def adjust_(image: Tensor, kind: int, amount: float) -> None:
    """One of ColorJitter's four changes to one image, (1, C, H, W)."""
    if kind == HUE:
        if image.shape[1] == 3 and amount != 0:
            turn_hue_(image, torch.tensor([amount], dtype=image.dtype))
    elif kind == BRIGHTNESS:
        image.mul_(amount).clamp_(max=1)
    else:
        grey = luma(image.mean((2, 3), keepdim=True) if kind == CONTRAST else image)
        torch.add(grey.mul_(1 - amount), image, alpha=amount, out=image).clamp_(0, 1)


def blend_(images: Tensor, kept: Tensor, mean: Tensor, grey: Tensor) -> None:
    """own * image + mean * its mean grey + grey * its grey: brightness, contrast or saturation."""
    if len(images):
        other = luma(images)
        level = other.mean((2, 3), keepdim=True) * mean
        torch.addcmul(other.mul_(grey).add_(level), images, kept, out=images).clamp_(0, 1)


def turn_hue_(images: Tensor, turns: Tensor) -> None:
    """Move (N, 3, H, W) round the colour hexagon by (N,) turns, without branches or HSV."""
    red, green, blue = images.split(1, dim=1)
    low = torch.minimum(torch.minimum(red, green), blue)
    chroma = torch.maximum(torch.maximum(red, green), blue).sub_(low)
    # Distance from red along the hexagon, from -3 to 3.
    hue = (green + blue).sub_(red).sub_(low).div_(chroma.clamp(min=1e-12)).add_(1)
    hue.copysign_(green - blue)
    # A channel is full within 1 of its own place (0, 2 or 4), and empty beyond 2.
    places = 2 * torch.arange(3, device=images.device)
    shift = (6 * turns[:, None] - places + 3).remainder(6) - 3
    torch.add(hue, shift[:, :, None, None], out=images)
    images.abs_().sub_(3).abs_().sub_(1).clamp_(0, 1)
    torch.addcmul(low, images, chroma, out=images)


class GaussianBlur(Operation):
    """Gaussian blur with a standard deviation, in pixels, drawn from `sigma`. Edges reflect."""

    moves_pixels = False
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

    moves_pixels = False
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

    moves_pixels = False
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
