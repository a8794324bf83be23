"""An encoder for series with any number of channels and steps."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from contrastive.modalities.series.files import read_series
from contrastive.modalities.series.pyramid import PaddingEncoder, Pyramid, each
from contrastive.modalities.series.series import Layout, Series, steps_of
from contrastive.models.freezing import Freeze


class SeriesEncoder(PaddingEncoder):
    """N series -> (N, 3 * sum(widths)). Build one from the training series with `fitted`.

    A series is an array (channels, time) or (time,), a DataFrame with a column for each channel,
    or a file's path. NaN is a gap. A `Pyramid` reads each channel as (x - mean) / std, and beside
    it the change from the step before, in which a smooth series has most of its detail.

    Args:
        mean, std: one value for each channel.
        change: each standardised channel's root mean square change in a step.
        channels: their names, by which those of a table are found.
        widths, kernel: see `Pyramid`.
        freeze, lr_scale: see `BaseEncoder.tune`.
    """

    kind = "series"
    default_lr = 2e-3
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
    ) -> None:
        super().__init__()
        self.mean, self.std, self.change = list(mean), list(std), list(change)
        self.channels = list(channels) if channels else None
        self.widths, self.kernel = list(widths), kernel
        self.layout = Layout(len(mean), tuple(channels) if channels else None)
        self.register_buffer("_change", torch.tensor(self.change)[:, None], persistent=False)
        self.backbone = pyramid = Pyramid(2 * len(mean), self.widths, kernel, norm=False)
        self.width = pyramid.width
        self.tune(freeze, lr_scale)

    @classmethod
    def fitted(cls, series: Any, **options: Any) -> "SeriesEncoder":
        """An encoder with the channels and the statistics of these training series."""
        first = (series := each(as_series, series))[0]
        series = each(Layout(len(first.values), first.channels), series)
        mean = _mean([one.values for one in series])
        std = _spread([one.values - mean[:, None] for one in series])
        change = _spread([np.diff(one.filled()) / std[:, None] for one in series])
        return cls(mean.tolist(), std.tolist(), change.tolist(), first.channels, **options)

    def array(self, item: Any) -> np.ndarray:
        values = self.layout(as_series(item)).filled()
        return np.nan_to_num((values.T - self.mean) / self.std).T  # a missing channel is its mean

    def features(self, batch: Tensor) -> Tensor:
        changes = batch.diff(prepend=batch[..., :1]) / self._change
        inputs = torch.cat([batch, changes], dim=1).nan_to_num()
        return self.backbone(inputs, steps_of(batch).to(batch))

    def description(self) -> dict[str, Any]:
        keys = ("mean", "std", "change", "channels", "widths", "kernel")
        return {key: getattr(self, key) for key in keys}


def as_series(item: Any) -> Series:
    if isinstance(item, str | os.PathLike):
        return read_series(Path(item))
    if hasattr(item, "columns"):  # a DataFrame
        numbers = item.select_dtypes("number")
        return Series.of(numbers.to_numpy(float, na_value=np.nan).T, [*map(str, numbers.columns)])
    return item if isinstance(item, Series) else Series.of(item)


def _mean(arrays: list[np.ndarray]) -> np.ndarray:
    """Of each channel, without its gaps; 0 if it has only those."""
    counts = sum((~np.isnan(array)).sum(1) for array in arrays)
    return np.asarray(sum(np.nansum(x, 1, np.float64) for x in arrays) / np.maximum(counts, 1))


def _spread(arrays: list[np.ndarray]) -> np.ndarray:
    """Each channel's root mean square, or 1 if that is 0."""
    spread = np.sqrt(_mean([array**2 for array in arrays]))
    return np.where(spread > 0, spread, 1)
