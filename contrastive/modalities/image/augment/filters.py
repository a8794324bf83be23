"""Resizing and blurring are one operation: weighted sums of a few pixels along each axis."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag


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
