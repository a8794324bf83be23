"""A convolutional network for series of any length, and the encoders that are built on it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, max_pool2d

from contrastive.data.decoded import Unreadable
from contrastive.devices import to_device
from contrastive.errors import UserError
from contrastive.modalities.series.series import padded
from contrastive.models.base import ItemEncoder, device_of

STEPS_AT_ONCE = 2**15  # of all series in one pass, padding included
MOMENTS = 2  # over time: the mean and the trend


class Level(nn.Module):
    """relu(norm(conv(x))), which is zero after each series' end."""

    def __init__(self, in_width: int, width: int, kernel: int, norm: bool) -> None:
        super().__init__()
        # On a CPU, two dimensions with channels last are much faster than `Conv1d`.
        self.conv = nn.Conv2d(in_width, width, (1, kernel), padding=(0, kernel // 2))
        self.norm = nn.LayerNorm(width, elementwise_affine=False) if norm else nn.Identity()

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        return (self.norm(self.conv(x).movedim(1, 3)).movedim(3, 1) * mask.to(x)).relu_()


class Pyramid(nn.Module):
    """Residual convolutions, each at half the rate of the one before: (N, C, T) -> (N, `width`).

    The features are three numbers for each channel y of each level: its maximum over time, its
    mean, and its trend, the mean of y cos(pi t / length). Padding is zeroed after every layer, and
    no statistic spans a batch, so a series' features are its own.

    Args:
        widths: the channels of each level.
        kernel: the steps that a convolution spans, an odd number.
        norm: whether each step is normalised over its channels, from the second level on.
    """

    def __init__(self, channels: int, widths: Sequence[int], kernel: int, norm: bool) -> None:
        super().__init__()
        if not widths or not all(type(n) is int and n > 0 for n in (*widths, kernel)):
            raise UserError(f"widths and kernel must be whole and positive: {widths}, {kernel}.")
        if kernel % 2 == 0:
            raise UserError(f"kernel must be odd, not {kernel}.")
        sizes = enumerate(zip((channels, *widths), widths, strict=False))
        self.levels = nn.ModuleList(Level(*own, kernel, norm and at > 0) for at, own in sizes)
        self.width = (1 + MOMENTS) * sum(widths)

    def forward(self, x: Tensor, weights: Tensor) -> Tensor:
        """`weights` (N, 1, T) are those of the steps in the means. Both are 0 just for padding."""
        x, weights = (
            x[:, :, None].contiguous(memory_format=torch.channels_last),
            weights[:, :, None],
        )
        mask, features = weights > 0, []
        for at, level in enumerate(self.levels):
            if at > 0:
                mask = mask[..., ::2]
                x, weights = _halved(x, mask), _halved(weights, mask)
            y = level(x, mask)
            x = x + y if at > 0 and x.shape == y.shape else y
            moments = _cosines(weights[:, 0]).to(y) @ y[:, :, 0].mT  # (N, MOMENTS, width)
            features += [max_pool2d(y, y.shape[2:]).flatten(1), moments.flatten(1)]
        return torch.cat(features, dim=1)


class PaddingEncoder(ItemEncoder):
    """An encoder of items that each become an array (C, T). A subclass writes `array`."""

    def array(self, item: Any) -> np.ndarray:
        """One item as the network takes it, or an `Unreadable`."""
        raise NotImplementedError

    def prepare(self, items: Any) -> Tensor:
        """N items -> (N, C, T), with NaN after each one's end."""
        return padded(each(self.array, items))

    def encode_batch(self, items: Any, pipeline: Any = None) -> Tensor:
        """In runs of like length, so that one long item does not pad all the others."""
        arrays, device = each(self.array, items), device_of(self)
        order = np.argsort([-array.shape[1] for array in arrays], kind="stable")
        runs = map(padded, _runs([arrays[place] for place in order]))
        features = torch.cat([self.features(to_device(run, device)) for run in runs])
        return features[to_device(torch.from_numpy(order.argsort()), device)]

    def forward(self, items: Any) -> Tensor:
        return self.encode_batch(items)


def each(read: Callable[[Any], Any], items: Any) -> list[Any]:
    """`read` of each item that a user passed."""
    is_one = isinstance(items, str | bytes) or hasattr(items, "columns")
    if is_one or not isinstance(items, Iterable):
        raise UserError("This encoder takes a list of items. Put a single one in a list.")
    found = []
    for place, item in enumerate(items):
        try:
            found.append(read(item))
        except Unreadable as error:
            raise UserError(f"Cannot use item {place}: {error}. Fix it or leave it out.") from None
    if not found:
        raise UserError("There are no readable items. Pass at least one.")
    return found


def _runs(longest_first: list[np.ndarray]) -> Iterator[list[np.ndarray]]:
    start = 0
    while start < len(longest_first):
        count = max(1, STEPS_AT_ONCE // longest_first[start].shape[1])
        yield longest_first[start : start + count]
        start += count


def _halved(x: Tensor, mask: Tensor) -> Tensor:
    # With channels last, its gradient is wrong on MPS, and on CUDA before torch 2.14.
    x = x if x.is_cpu else x.contiguous()
    return avg_pool2d(x, (1, 3), (1, 2), (0, 1)) * mask.to(x)


def _cosines(weights: Tensor) -> Tensor:
    """(N, 1, T) -> (N, MOMENTS, T): each step's share times cos(k pi t), for t from 0 to 1."""
    shares = weights / weights.sum(2, keepdim=True)
    orders = torch.arange(MOMENTS, device=weights.device)[:, None]
    return shares * torch.cos(math.pi * orders * (shares.cumsum(2) - shares / 2))
