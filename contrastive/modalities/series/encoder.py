"""A convolutional network for series of any length, and the encoder that is built on it."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median, mode
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, max_pool2d

from contrastive.data.decoded import Unreadable
from contrastive.devices import to_device
from contrastive.errors import UserError
from contrastive.modalities.series.kernels import (
    FEATURES_OF_A_DILATION,
    LONGEST_SPAN,
    Patterns,
    are_aligned,
    dilations_for,
    spreads_of,
)
from contrastive.modalities.series.series import (
    Interval,
    Layout,
    Series,
    padded,
    read_series,
    steps_of,
)
from contrastive.models.base import ItemEncoder, device_of
from contrastive.models.freezing import Freeze
from contrastive.models.layers import Truncate

STEPS_AT_ONCE = 2**15  # of all series in one pass, padding included
VALUES_SAMPLED, SERIES_SAMPLED = 2**20, 128  # at most, for the statistics of fixed features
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
        self.levels = nn.ModuleList(Level(*ends, kernel, norm and at > 0) for at, ends in sizes)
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
        return by_length(self.features, each(self.array, items), device_of(self))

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


def by_length(
    function: Callable[[Tensor], Tensor], arrays: Sequence[np.ndarray], device: torch.device
) -> Tensor:
    """`function`'s rows, from runs of like length, so that one long item pads no others."""
    order = np.argsort([-array.shape[1] for array in arrays], kind="stable")
    runs = map(padded, _runs([arrays[place] for place in order]))
    rows = torch.cat([function(to_device(run, device)) for run in runs])
    return rows[to_device(torch.from_numpy(order.argsort()), device)]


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


class SeriesEncoder(PaddingEncoder):
    """N series -> (N, `width`). Build one from the training series with `fitted`.

    A series is an array (channels, time) or (time,), a DataFrame with a column for each channel,
    or a file's path. NaN is a gap. A `Pyramid` reads each channel as (x - mean) / std, and beside
    it the change from the step before, in which a smooth series has most of its detail. Its
    3 * sum(widths) features are followed by the fixed ones of `Patterns`.

    Args:
        mean, std: one value for each channel.
        change: each standardised channel's root mean square change in a step.
        channels: their names, by which those of a table are found.
        widths, kernel: see `Pyramid`.
        freeze, lr_scale: see `BaseEncoder.tune`.
        interval: an `Interval`, to which a series whose table gives other times is resampled.
        dilations, spreads, aligned: see `Patterns`. Without dilations there are no fixed features.
    """

    kind = "series"
    _change: Tensor

    def __init__(
        self,
        mean: Sequence[float],
        std: Sequence[float],
        change: Sequence[float],
        channels: Sequence[str] | None = None,
        widths: Sequence[int] = (64,) * 6,
        kernel: int = 5,
        freeze: Freeze = "auto",
        lr_scale: float | str = "auto",
        interval: Sequence[Any] | None = None,
        dilations: Sequence[int] = (),
        spreads: Sequence[float] = (),
        aligned: bool = False,
    ) -> None:
        super().__init__()
        self.mean, self.std, self.change = list(mean), list(std), list(change)
        self.channels = list(channels) if channels else None
        self.widths, self.kernel = list(widths), kernel
        self.layout = Layout(
            len(mean),
            tuple(channels) if channels else None,
            Interval(*interval) if interval else None,
        )
        self.register_buffer("_change", torch.tensor(self.change)[:, None], persistent=False)
        self.backbone = pyramid = Pyramid(2 * len(mean), self.widths, kernel, norm=False)
        self.patterns = Patterns(len(mean), dilations, spreads, aligned) if dilations else None
        self.fixed_width = self.patterns.width if self.patterns else 0
        self.width = pyramid.width + self.fixed_width
        self.tune(freeze, lr_scale)

    @classmethod
    def fitted(cls, series: Any, fixed: int = 3_072, **options: Any) -> "SeriesEncoder":
        """An encoder with the channels, the statistics and the time scale of these training series.

        Args:
            fixed: how many of its features are those of `Patterns`, a multiple of 128.
        """
        if type(fixed) is not int or fixed < 0 or fixed % FEATURES_OF_A_DILATION:
            raise UserError(
                f"fixed must be 0 or a multiple of {FEATURES_OF_A_DILATION}, not {fixed!r}."
            )
        first = (series := each(as_series, series))[0]
        layout = replace(Layout.of(first), interval=_coarsest_interval(series))
        series = each(layout, series)
        mean = _mean([one.values for one in series])
        std = _spread([one.values - mean[:, None] for one in series])
        change = _spread([np.diff(one.filled()) / std[:, None] for one in series])
        options.setdefault("interval", layout.interval)
        statistics = mean.tolist(), std.tolist(), change.tolist()
        sample = sample_of(series, lambda one: _standardised(one, *statistics[:2]))
        length = median(one.values.shape[1] for one in series)
        dilations = dilations_for(length, fixed // FEATURES_OF_A_DILATION)
        options |= {"dilations": dilations, "spreads": spreads_of(sample, dilations)}
        options.setdefault("aligned", are_aligned(sample))
        return cls(*statistics, layout.names, **options)

    def adapt_as(self, saved: Mapping[str, Any]) -> None:
        interval = saved.get("interval")
        self.layout = replace(self.layout, interval=Interval(*interval) if interval else None)

    def keep_defaults(self, saved: Mapping[str, Any]) -> bool:
        """A run that began without fixed features goes on without them."""
        if is_other := bool(self.patterns and saved and "dilations" not in saved):
            self.width, self.fixed_width, self.patterns = self.width - self.fixed_width, 0, None
        return is_other

    def array(self, item: Any) -> np.ndarray:
        return _standardised(self.layout(as_series(item)), self.mean, self.std)

    def features(self, batch: Tensor) -> Tensor:
        changes = batch.diff(prepend=batch[..., :1]) / self._change
        inputs = torch.cat([batch, changes], dim=1).nan_to_num()
        return self.backbone(inputs, steps_of(batch).to(batch))

    def projector_input(self) -> Truncate | None:
        """The learned features alone. Given the fixed ones too, a projector would rely on them."""
        return Truncate(self.width - self.fixed_width) if self.patterns else None

    def fixed_features(self, items: Any) -> Tensor:
        assert self.patterns is not None
        return by_length(self.patterns, each(self.array, items), device_of(self))

    def encode_batch(self, items: Any, pipeline: Any = None) -> Tensor:
        def both(batch: Tensor) -> Tensor:
            learned = self.features(batch)
            return torch.cat([learned, self.patterns(batch)], dim=1) if self.patterns else learned

        return by_length(both, each(self.array, items), device_of(self))

    def description(self) -> dict[str, Any]:
        keys = ("mean", "std", "change", "channels", "widths", "kernel")
        described = {key: getattr(self, key) for key in keys}
        if self.patterns:
            described |= {
                key: getattr(self.patterns, key) for key in ("dilations", "spreads", "aligned")
            }
        return described | ({"interval": [*interval]} if (interval := self.layout.interval) else {})


def as_series(item: Any) -> Series:
    if isinstance(item, str | os.PathLike):
        return read_series(Path(item))
    if hasattr(item, "columns"):  # a DataFrame
        numbers = item.select_dtypes("number")
        return Series.of(numbers.to_numpy(float, na_value=np.nan).T, [*map(str, numbers.columns)])
    return item if isinstance(item, Series) else Series.of(item)


def sample_of(series: Sequence[Series], array: Callable[[Series], np.ndarray]) -> Tensor:
    """Some of them as a batch, cut where they are over twice as long as most."""
    longest = 2 * min(int(median(one.values.shape[1] for one in series)), LONGEST_SPAN)
    count = min(SERIES_SAMPLED, max(8, VALUES_SAMPLED // (longest * len(series[0].values))))
    return padded([array(one)[:, :longest] for one in series[:: math.ceil(len(series) / count)]])


def _standardised(series: Series, mean: Sequence[float], std: Sequence[float]) -> np.ndarray:
    return np.nan_to_num((series.filled().T - mean) / std).T  # a missing channel is its mean


def _coarsest_interval(series: list[Series]) -> Interval | None:
    """But for a few outliers. A finer one would leave straight stretches in the slower series."""
    if not (intervals := [one.interval for one in series if one.interval]):
        return None
    unit = mode(interval.unit for interval in intervals)
    intervals = sorted(interval for interval in intervals if interval.unit == unit)
    return intervals[-1 - len(intervals) // 20]


def _mean(arrays: list[np.ndarray]) -> np.ndarray:
    """Of each channel, without its gaps; 0 if it has only those."""
    counts = sum((~np.isnan(array)).sum(1) for array in arrays)
    return np.asarray(sum(np.nansum(x, 1, np.float64) for x in arrays) / np.maximum(counts, 1))


def _spread(arrays: list[np.ndarray]) -> np.ndarray:
    """Each channel's root mean square, or 1 if that is 0."""
    spread = np.sqrt(_mean([array**2 for array in arrays]))
    return np.where(spread > 0, spread, 1)
