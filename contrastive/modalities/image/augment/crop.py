"""The first step of every view: from stored pixels to floats of the view's size."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from contrastive.devices import to_device
from contrastive.modalities.image.augment.boxes import Boxes
from contrastive.modalities.image.augment.filters import Taps, separable
from contrastive.modalities.image.sizes import Size, height_width
from contrastive.runtime.recorded import Recorded

LARGEST_TOGETHER = 192  # on the CPU; above this side, resizing uint8 one by one is faster


class Crop(Recorded):
    """Cuts a box from each picture and resizes it, bilinear and antialiased."""

    draws = 0

    def boxes(self, u: Tensor, aspect: Tensor, height: int, width: int) -> Tensor:
        """(N, 4) whole pixels: top, left, height, width.

        `aspect` (N,) is each picture's true width / height, divided by the view's.
        """
        raise NotImplementedError

    def frame(
        self, pixels: Tensor, aspect: Tensor, size: Size, u: Tensor, mirror: Tensor
    ) -> Tensor:
        """(N, C, H, W) -> (N, C, *size) in [0, 1], flipped where `mirror` (N,) says.

        `pixels` are uint8, or floats from 0 to 1.
        """
        height, width = height_width(size)
        boxes = self.boxes(u, aspect * (height / width), *pixels.shape[2:])
        if pixels.is_cpu and max(pixels.shape[2:]) > LARGEST_TOGETHER:
            return crop_one_by_one(pixels, boxes, size, mirror)
        return crop_together(pixels, boxes, size, mirror)


class ResizedCrop(Crop):
    """A random crop, resized to the view's size, like torchvision's RandomResizedCrop.

    `scale` is the range of its fraction of the image's area, and `ratio` the range of its aspect
    ratio (width / height) relative to the view's.
    """

    draws = Boxes.draws

    def __init__(
        self, scale: Sequence[float] = (0.08, 1.0), ratio: Sequence[float] = (3 / 4, 4 / 3)
    ) -> None:
        self._boxes = Boxes(scale, ratio)

    def boxes(self, u: Tensor, aspect: Tensor, height: int, width: int) -> Tensor:
        return self._boxes(u, aspect, height, width)


class CenterCrop(Crop):
    """The largest centred crop that has the view's aspect ratio."""

    def boxes(self, u: Tensor, aspect: Tensor, height: int, width: int) -> Tensor:
        full = torch.tensor([height, width])
        size = (torch.stack([aspect, 1 / aspect], dim=1).clamp(max=1) * full).round().clamp(min=1)
        return torch.cat([(full - size) // 2, size], dim=1).long()


def crop_together(pixels: Tensor, boxes: Tensor, size: Size, mirror: Tensor) -> Tensor:
    device = pixels.device
    top, left, height, width = to_device(boxes, device)[:, :, None].unbind(1)
    down, across = (torch.arange(0.5, side, device=device) / side for side in height_width(size))
    across = torch.where(to_device(mirror, device)[:, None], across.flip(0), across)
    rows = _triangles(top, height, down, pixels.shape[2], total=1 / white_of(pixels))
    columns = _triangles(left, width, across, pixels.shape[3], total=1)
    return separable(pixels.to(down.dtype), rows, columns).clamp_(max=1)


def crop_one_by_one(pixels: Tensor, boxes: Tensor, size: Size, mirror: Tensor) -> Tensor:
    images = torch.empty(*pixels.shape[:2], *height_width(size))
    for i, (top, left, height, width) in enumerate(boxes.tolist()):
        box = pixels[i, None, :, top : top + height, left : left + width]
        image = interpolate(box, images.shape[2:], mode="bilinear", antialias=True)[0]
        images[i].copy_(image.flip(2) if mirror[i] else image).div_(white_of(pixels))
    return images


def white_of(pixels: Tensor) -> int:
    return 1 if pixels.is_floating_point() else 255


def _triangles(start: Tensor, length: Tensor, shares: Tensor, side: int, total: float) -> Taps:
    """Triangles at `shares` of each box, as wide as an output pixel and cut off at the box."""
    size, length = shares.shape[-1], length.to(shares.dtype)
    centres = shares * length - 0.5  # (N, size)
    reach = (length / size).clamp(min=1)
    offsets = torch.arange(1.0, math.ceil(2 * max(1, side / size)) + 1, device=shares.device)
    wanted = (centres - reach).floor() + offsets[:, None, None]  # taps first, which is faster
    place = wanted.clamp(min=0).minimum(length - 1)
    weight = (reach - (wanted - centres).abs()).clamp_(min=0).mul_(place == wanted)
    weight *= total / weight.sum(0)
    return Taps((place.long() + start).permute(1, 2, 0), weight.permute(1, 2, 0))
