"""The first step of every view: from stored pixels to a square of floats."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from contrastive.augment.boxes import Boxes
from contrastive.augment.filters import Taps, separable

LARGEST_TOGETHER = 192  # on the CPU; above this side, resizing uint8 one by one is faster


class Crop:
    """Cuts a box from each picture and resizes it, bilinear and antialiased."""

    draws = 0

    def boxes(self, u: Tensor, aspect: Tensor, height: int, width: int) -> Tensor:
        """(N, 4) whole pixels: top, left, height, width."""
        raise NotImplementedError

    def frame(self, pixels: Tensor, aspect: Tensor, size: int, u: Tensor, mirror: Tensor) -> Tensor:
        """uint8 (N, C, H, W) -> (N, C, size, size) in [0, 1], flipped where `mirror` (N,) says."""
        boxes = self.boxes(u, aspect, *pixels.shape[2:])
        if pixels.is_cpu and max(pixels.shape[2:]) > LARGEST_TOGETHER:
            return crop_one_by_one(pixels, boxes, size, mirror)
        return crop_together(pixels, boxes, size, mirror)


class ResizedCrop(Crop):
    """A random share `scale` of the area, with a width / height in `ratio`."""

    draws = Boxes.draws

    def __init__(
        self, scale: Sequence[float] = (0.08, 1.0), ratio: Sequence[float] = (3 / 4, 4 / 3)
    ) -> None:
        self._boxes = Boxes(scale, ratio)

    def boxes(self, u: Tensor, aspect: Tensor, height: int, width: int) -> Tensor:
        return self._boxes(u, aspect, height, width)


class CenterCrop(Crop):
    """The largest square in the middle."""

    def boxes(self, u: Tensor, aspect: Tensor, height: int, width: int) -> Tensor:
        full = torch.tensor([height, width])
        size = (torch.stack([aspect, 1 / aspect], dim=1).clamp(max=1) * full).round().clamp(min=1)
        return torch.cat([(full - size) // 2, size], dim=1).long()


def crop_together(pixels: Tensor, boxes: Tensor, size: int, mirror: Tensor) -> Tensor:
    top, left, height, width = boxes[:, :, None].unbind(1)
    down = (torch.arange(size) + 0.5) / size
    across = torch.where(mirror[:, None], down.flip(0), down)
    rows = _triangles(top, height, down, pixels.shape[2], total=1 / 255)
    columns = _triangles(left, width, across, pixels.shape[3], total=1)
    return separable(pixels.to(down.dtype), rows, columns).clamp_(max=1)


def crop_one_by_one(pixels: Tensor, boxes: Tensor, size: int, mirror: Tensor) -> Tensor:
    images = torch.empty(*pixels.shape[:2], size, size)
    for i, (top, left, height, width) in enumerate(boxes.tolist()):
        box = pixels[i, None, :, top : top + height, left : left + width]
        image = interpolate(box, (size, size), mode="bilinear", antialias=True)[0]
        images[i] = image.flip(2) if mirror[i] else image
    return images.div_(255)


def _triangles(start: Tensor, length: Tensor, shares: Tensor, side: int, total: float) -> Taps:
    """Triangles at `shares` of each box, as wide as an output pixel and cut off at the box."""
    size, length = shares.shape[-1], length.to(shares.dtype)
    centres = shares * length - 0.5  # (N, size)
    reach = (length / size).clamp(min=1)
    offsets = torch.arange(1.0, math.ceil(2 * max(1, side / size)) + 1)
    wanted = (centres - reach).floor() + offsets[:, None, None]  # taps first, which is faster
    place = wanted.clamp(min=0).minimum(length - 1)
    weight = (reach - (wanted - centres).abs()).clamp_(min=0).mul_(place == wanted)
    weight *= total / weight.sum(0)
    return Taps((place.long() + start).permute(1, 2, 0), weight.permute(1, 2, 0))
