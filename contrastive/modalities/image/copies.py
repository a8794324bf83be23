"""What is left of a picture when it is resized, recompressed or brightened."""

import math

import torch
from torch import Tensor

FREQUENCIES = 8  # along each side
TOLERANCE = 0.3  # between the unit vectors of two copies, which is a cosine of 0.955
TINY_SIDE, TINY_TOLERANCE = 12, 0.14  # below this side, distinct pictures are much alike
LEAST_DETAIL = 0.5  # in grey levels; with less, a picture is blank
LUMA = (0.299, 0.587, 0.114)  # the grey that JPEG keeps at full resolution
TINT = 128  # levels of a band that count as much as the whole pattern


def signatures(pixels: Tensor) -> Tensor:
    """uint8 (B, C, H, W) -> (B, 64 + C), in which near-copies are within a distance of 1.

    The pattern is the lowest terms of the grey picture's cosine transform, each times its frequency
    so that edges count for more than shading, at unit length. The tint is each band's mean, less
    that of all. A blank picture has NaN.
    """
    height, width = pixels.shape[2:]
    terms = _cosines(height) @ pixels.float() @ _cosines(width).T  # (B, C, 8, 8)
    grey = terms.movedim(1, -1) @ torch.tensor(LUMA) if pixels.shape[1] == 3 else terms.mean(1)
    steps = torch.arange(FREQUENCIES).float()
    pattern = (grey * steps.hypot(steps[:, None])).flatten(1)
    detail, means = pattern.norm(dim=1, keepdim=True), terms[..., 0, 0]
    tint = (means - means.mean(1, keepdim=True)) / TINT
    found = torch.cat([pattern / detail, tint], 1).masked_fill(detail < LEAST_DETAIL, torch.nan)
    return found / (TINY_TOLERANCE if min(height, width) < TINY_SIDE else TOLERANCE)


def _cosines(size: int) -> Tensor:
    """(FREQUENCIES, size), with zeros for those that so few pixels cannot show."""
    steps = torch.arange(FREQUENCIES)[:, None]
    return (math.pi * steps * (torch.arange(size) + 0.5) / size).cos() * (steps < size) / size
