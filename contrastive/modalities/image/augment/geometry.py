"""Crops, flips and warps, with the random boxes and the filters that they are made of."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, embedding_bag, grid_sample, interpolate

from contrastive.devices import to_device
from contrastive.modalities.image.augment.operation import (
    Operation,
    between,
    positive_range,
    to_like,
)
from contrastive.modalities.image.pixel_format import Size, height_width
from contrastive.runtime.recorded import Recorded

TRIES = 10
LARGEST_TOGETHER = 192  # on the CPU; above this side, resizing uint8 one by one is faster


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


class Taps(NamedTuple):
    """For each image, out[i] = sum over t of weight[i, t] * in[place[i, t]].

    Taps are built on the images' device, from a few numbers for each: they are too large to send.
    """

    place: Tensor  # (N, L', T) whole pixels
    weight: Tensor  # (N, L', T)


def separable(images: Tensor, rows: Taps, columns: Taps) -> Tensor:
    """(N, C, H, W) -> (N, C, H', W')."""
    return _transposed(_mix_rows(_transposed(_mix_rows(images, rows)), columns))


def _transposed(images: Tensor) -> Tensor:
    """`images.mT.contiguous()` in half the time, as a shuffle of H groups of W channels."""
    count, channels, height, width = images.shape
    planes = images.view(count * channels, 1, 1, -1).permute(0, 3, 1, 2)
    return torch.native_channel_shuffle(planes, height).reshape(count, channels, width, height)


def _mix_rows(images: Tensor, taps: Taps) -> Tensor:
    """A bag of embeddings is just such a sum of rows, and several times as fast as matrices."""
    count, channels, height, width = images.shape
    place = taps.place.flatten(1)[:, None]
    weight = taps.weight.to(images.dtype).flatten(1)[:, None].expand(-1, channels, -1)
    tops = torch.arange(0, count * channels * height, height, device=images.device)
    bags = -1, taps.place.shape[2]
    mixed = embedding_bag(
        (place + tops.view(count, channels, 1)).view(bags),
        images.contiguous().view(-1, width),
        per_sample_weights=weight.reshape(bags),
        mode="sum",
    )
    return mixed.view(count, channels, -1, width)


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


class Flip(Operation):
    """Mirror left to right."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p)

    def apply(self, images: Tensor, u: Tensor) -> Tensor:
        return images.flip(3)

    def affine(self, u: Tensor, height: int, width: int) -> Tensor:
        return torch.tensor([[-1.0, 0, 0], [0, 1, 0]]).expand(len(u), -1, -1)


class QuarterTurn(Operation):
    """Rotate by 0, 90, 180 or 270 degrees. A view that is not square gets only 0 or 180."""

    draws = 2

    def apply(self, images: Tensor, u: Tensor) -> Tensor:
        half, quarter = (to_like(images, u)[:, :, None, None, None] < 0.5).unbind(1)
        images = torch.where(half, images.flip(2, 3), images)
        is_square = images.shape[2] == images.shape[3]
        return torch.where(quarter, images.rot90(1, (2, 3)), images) if is_square else images

    def affine(self, u: Tensor, height: int, width: int) -> Tensor:
        half, quarter = (u[:, :, None, None] < 0.5).unbind(1)
        turned = torch.tensor([[0.0, -1, 0], [1, 0, 0]])
        affine = torch.where(quarter & (height == width), turned, torch.eye(2, 3))
        return torch.where(half, -affine, affine)


class Affine(Operation):
    """A random affine transform. Areas from outside the image are filled with black.

    It rotates by up to `degrees`, shifts by up to a fraction `translate` of the side, zooms by
    `scale` and shears by up to `shear` degrees.
    """

    draws = 5

    def __init__(
        self,
        degrees: float = 10.0,
        translate: float = 0.1,
        scale: Sequence[float] = (0.9, 1.1),
        shear: float = 0.0,
        p: float = 1.0,
    ) -> None:
        super().__init__(p)
        self.degrees, self.translate, self.shear = degrees, translate, shear
        self.scale = positive_range("scale", scale)

    def apply(self, images: Tensor, u: Tensor) -> Tensor:
        theta = to_like(images, self.affine(u, *images.shape[2:]))
        grid = affine_grid(theta, list(images.shape), align_corners=False)
        return grid_sample(images, grid, align_corners=False)

    def affine(self, u: Tensor, height: int, width: int) -> Tensor:
        signed = 2 * u - 1
        angle = signed[:, 0] * math.radians(self.degrees)
        shift = signed[:, 1:3, None] * 2 * self.translate  # the grid runs from -1 to 1
        zoom = between(self.scale, u[:, 3])
        lean = (signed[:, 4] * math.radians(self.shear)).tan()
        cos, sin = angle.cos(), angle.sin()
        # From output to input: undo the shift, the turn, the shear and the zoom.
        inverse = torch.stack([cos - lean * sin, sin + lean * cos, -sin, cos], dim=1)
        inverse = (inverse / zoom[:, None]).unflatten(1, (2, 2))
        aspect = width / height  # the grid's units are half of each side
        inverse = inverse * torch.tensor([[1, 1 / aspect], [aspect, 1]])
        return torch.cat([inverse, -inverse @ shift], dim=2)
