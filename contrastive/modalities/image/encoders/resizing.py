"""Resizing an image to the encoder's size: quickly, and in operations that ONNX has."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from contrastive.modalities.image.sizes import Size, height_width

FILTERS: dict[str, dict[str, Any]] = {
    "bilinear": {"mode": "bilinear", "antialias": True},
    "bicubic": {"mode": "bicubic", "antialias": True},
    "nearest": {"mode": "nearest-exact"},
}


@dataclass(frozen=True)
class Resizing:
    """How a picture of any shape is brought to a size. A published model has its own way.

    Args:
        squash: whether its proportions are given up, so that none of its longer side is lost.
        zoom: it is resized to so many times the size, and the margin is cut off.
        rounds_down: where an odd margin's crop starts. Otherwise it starts at the even pixel.
    """

    squash: bool = False
    zoom: float = 1.0
    filter: str = "bilinear"
    rounds_down: bool = False

    def covered(self, size: Size) -> tuple[int, int]:
        """The height and width that the resized picture just covers."""
        height, width = height_width(size)
        return round(height * self.zoom), round(width * self.zoom)

    def start(self, margin: Any) -> Any:
        half, is_odd = margin // 2, margin % 2
        return half if self.rounds_down else half + is_odd * (half % 2)


CROP = Resizing()


def centre_crop(
    images: Tensor, size: Size, aspect: float | None = None, how: Resizing = CROP
) -> Tensor:
    """Resize uint8 (N, C, H, W) until it just covers `size`, and cut out the middle.

    For a square this is by default torchvision's v2 Resize(size) and CenterCrop(size). `aspect` is
    the pictures' true width / height, where they are stored stretched.
    """
    rows, columns = shape = how.covered(size)
    if not how.squash:
        aspect = aspect or images.shape[3] / images.shape[2]
        shape = max(rows, int(columns / aspect + 1e-4)), max(columns, int(rows * aspect + 1e-4))
    if images.shape[2:] != shape:
        exact = images if images.is_cpu else images.float()  # only the CPU resizes uint8
        exact = interpolate(exact, shape, **FILTERS[how.filter])
        images = exact if images.is_cpu else exact.round().clamp_(0, 255).to(torch.uint8)
    height, width = height_width(size)
    top, left = how.start(shape[0] - height), how.start(shape[1] - width)
    return images[:, :, top : top + height, left : left + width]


def portable_centre_crop(images: Tensor, size: Size, how: Resizing = CROP) -> Tensor:
    """`centre_crop` as two matrix products, which give the same levels as floats.

    ONNX's own Resize rounds differently, by enough to move an embedding.
    """
    height, width = height_width(size)
    given_height, given_width = images.shape[2:]
    rows: Any
    columns: Any
    rows, columns = how.covered(size)
    if not how.squash:
        rows, columns = (
            torch.sym_max(rows, columns * given_height // given_width),
            torch.sym_max(columns, rows * given_width // given_height),
        )
    across = (images.float() @ _weights(given_width, columns, width, how).T + 0.5).floor()
    down = _weights(given_height, rows, height, how) @ across.clamp(0, 255)
    return (down + 0.5).floor().clamp(0, 255)


def _weights(before: int, after: Any, kept: int, how: Resizing) -> Tensor:
    """(kept, before): the middle rows of the matrix that resizes one axis.

    Each row is the filter's curve and sums to 1, rounded as the CPU's uint8 kernel rounds it: to
    as many binary places as leave the largest weight within 15 bits.
    """
    inputs, outputs = (torch.arange(count).double() + 0.5 for count in (before, after))
    scale = (inputs[-1:] + 0.5) / (outputs[-1:] + 0.5)
    x = (inputs - scale * outputs[:, None]).abs() / scale.clamp(min=1)
    if how.filter == "nearest":
        weights = (inputs.floor() == (scale.float() * outputs[:, None]).float().floor()).double()
    elif how.filter == "bicubic":  # Keys's cubic, with a = -0.5
        far = (((x - 5) * x + 8) * x - 4) * -0.5 * (x < 2)
        weights = torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, far)
    else:
        weights = (1 - x).clamp(min=0)
    weights = weights / weights.sum(1, keepdim=True)
    units = torch.tensor([2.0**places for places in range(23)], dtype=torch.float64)
    unit = (units * (weights.max() * units + 0.5 < 2**15)).max()
    weights = weights[torch.arange(kept) + how.start(after - kept)]
    return (weights.sign() * (weights.abs() * unit + 0.5).floor() / unit).float()
