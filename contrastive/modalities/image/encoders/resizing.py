"""Resizing an image to the encoder's size: quickly, and in operations that ONNX has."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from contrastive.modalities.image.sizes import Size, height_width


def centre_crop(images: Tensor, size: Size, aspect: float | None = None) -> Tensor:
    """Resize uint8 (N, C, H, W) until it just covers `size`, and cut out the middle.

    For a square this is torchvision's v2 Resize(size) and CenterCrop(size). `aspect` is the
    pictures' true width / height, where they are stored stretched.
    """
    height, width = height_width(size)
    aspect = aspect or images.shape[3] / images.shape[2]
    shape = max(height, int(width / aspect + 1e-4)), max(width, int(height * aspect + 1e-4))
    if images.shape[2:] != shape:
        exact = images if images.is_cpu else images.float()  # only the CPU resizes uint8
        exact = interpolate(exact, shape, mode="bilinear", antialias=True)
        images = exact if images.is_cpu else exact.round().to(torch.uint8)
    top, left = round((shape[0] - height) / 2), round((shape[1] - width) / 2)
    return images[:, :, top : top + height, left : left + width]


def portable_centre_crop(images: Tensor, size: Size) -> Tensor:
    """`centre_crop` as two matrix products, which give the same levels as floats.

    ONNX's own Resize rounds differently, by enough to move an embedding.
    """
    height, width = height_width(size)
    given_height, given_width = images.shape[2:]
    rows = torch.sym_max(height, width * given_height // given_width)
    columns = torch.sym_max(width, height * given_width // given_height)
    across = (images.float() @ _weights(given_width, columns, width).T + 0.5).floor()
    return (
        (_weights(given_height, rows, height) @ across.clamp(max=255) + 0.5).floor().clamp(max=255)
    )


def _weights(before: int, after: Any, kept: int) -> Tensor:
    """(kept, before): the middle rows of the matrix that resizes one axis.

    Each row is a triangle that sums to 1, rounded as the CPU's uint8 kernel rounds it: to as many
    binary places as leave the largest weight within 15 bits.
    """
    inputs, outputs = (torch.arange(count).double() + 0.5 for count in (before, after))
    scale = (inputs[-1:] + 0.5) / (outputs[-1:] + 0.5)
    weights = (1 - (inputs - scale * outputs[:, None]).abs() / scale.clamp(min=1)).clamp(min=0)
    weights = weights / weights.sum(1, keepdim=True)
    units = torch.tensor([2.0**places for places in range(23)], dtype=torch.float64)
    unit = (units * (weights.max() * units + 0.5 < 2**15)).max()
    half, is_odd = (after - kept) // 2, (after - kept) % 2
    middle = torch.arange(kept) + (half + is_odd * (half % 2))  # a tie goes to the even start
    return ((weights[middle] * unit + 0.5).floor() / unit).float()
