"""The first step of every view: from stored pixels to a square of floats."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from contrastive.augment.boxes import Boxes
from contrastive.augment.operation import beside

LARGEST_FOR_MATRICES = 96  # on the CPU; above this side, resizing uint8 one by one is faster


class Crop:
    """Cuts a box from each picture and resizes it, bilinear and antialiased."""

    draws = 0

    def boxes(self, u: Tensor, aspect: Tensor, height: int, width: int) -> Tensor:
        """(N, 4) whole pixels: top, left, height, width."""
        raise NotImplementedError

    def frame(self, pixels: Tensor, aspect: Tensor, size: int, u: Tensor) -> Tensor:
        """uint8 (N, C, H, W) -> (N, C, size, size) in [0, 1]."""
        boxes = self.boxes(u, aspect, *pixels.shape[2:])
        if pixels.is_cpu and max(pixels.shape[2:]) > LARGEST_FOR_MATRICES:
            return crop_one_by_one(pixels, boxes, size)
        return crop_by_matrices(pixels, boxes, size)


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


def crop_by_matrices(pixels: Tensor, boxes: Tensor, size: int) -> Tensor:
    """Resizing is linear along each axis: out = rows @ image @ columns^T, for all images."""
    images = pixels.to(torch.get_default_dtype(), memory_format=torch.contiguous_format)
    top, left, height, width = beside(images, boxes).unbind(1)
    rows = _weights(top, height, size, images.shape[2], total=1 / 255)
    columns = _weights(left, width, size, images.shape[3], total=1)
    return separable(images, rows, columns).clamp_(max=1)


def crop_one_by_one(pixels: Tensor, boxes: Tensor, size: int) -> Tensor:
    images = torch.empty(*pixels.shape[:2], size, size)
    for out, image, (top, left, height, width) in zip(images, pixels, boxes.tolist(), strict=True):
        box = image[None, :, top : top + height, left : left + width]
        out.copy_(interpolate(box, (size, size), mode="bilinear", antialias=True)[0])
    return images.div_(255)


def separable(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """(N, C, H, W), (N, H', H), (N, W', W) -> (N, C, H', W')."""
    across = torch.bmm(images.flatten(1, 2), columns.mT).unflatten(1, images.shape[1:3])
    return rows[:, None] @ across


def _weights(start: Tensor, length: Tensor, size: int, side: int, total: float) -> Tensor:
    """(N, size, side) triangle filters, as wide as an output pixel and cut off at the box."""
    source = torch.arange(side, device=start.device) + 0.5 - start[:, None]
    step = (length / size)[:, None]
    centres = (torch.arange(size, device=start.device) + 0.5) * step
    reach = step.clamp(min=1)
    inside = ((source > 0) & (source < length[:, None])).to(source.dtype)
    distance = ((centres / reach)[:, :, None] - (source / reach)[:, None]).abs_()
    weights = torch.sub(inside[:, None], distance, out=distance).clamp_(min=0)
    return weights.mul_(total / weights.sum(2, keepdim=True))
