"""One series, and how several become a batch: (N, C, T), with NaN after each one's end."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from contrastive.data.decoded import Unreadable, content_hash
from contrastive.data.notices import some
from contrastive.data.tables.header import heading_key


@dataclass(frozen=True, eq=False)
class Series:
    """Equal to another with the same values."""

    values: np.ndarray  # float32 (C, T), NaN for a gap
    channels: tuple[str, ...] | None = None  # their names, if a table gave them

    @classmethod
    def of(cls, given: Any, channels: Sequence[str] | None = None) -> "Series":
        """From (T,) or (C, T) numbers. Channels that end early have gaps from there on."""
        try:
            if isinstance(given, list | tuple) and given and all(np.ndim(one) for one in given):
                longest = max(map(len, given))
                given = [[*one, *[None] * (longest - len(one))] for one in given]
            if isinstance(given, Tensor):
                given = given.detach().cpu().float()
            if np.iscomplexobj(given):
                raise ValueError
            with np.errstate(over="ignore"):
                values = np.asarray(given, np.float32)
        except (TypeError, ValueError, OverflowError):
            raise Unreadable("it holds something other than real numbers") from None
        if values.ndim not in (1, 2):
            raise Unreadable(f"it has the shape {values.shape}, and not (channels, time)")
        if np.isinf(values := np.atleast_2d(values)).any():
            raise Unreadable("it holds an infinity")
        steps = np.flatnonzero(~np.isnan(values).all(0))
        if not len(steps):
            raise Unreadable("it has no values")
        return cls(values[:, steps[0] : steps[-1] + 1], tuple(channels) if channels else None)

    def __hash__(self) -> int:
        return hash(content_hash(self.values))

    def __eq__(self, other: object) -> bool:
        is_alike = isinstance(other, Series) and other.channels == self.channels
        return is_alike and np.array_equal(self.values, other.values, equal_nan=True)  # type: ignore[attr-defined]

    def filled(self) -> np.ndarray:
        """(C, T) with straight lines across the gaps. A channel without values stays NaN."""
        if not (gaps := np.isnan(self.values)).any():
            return self.values
        values, steps = self.values.copy(), np.arange(self.values.shape[1])
        for channel, is_gap in zip(values, gaps, strict=True):
            if not is_gap.all():
                channel[is_gap] = np.interp(steps[is_gap], steps[~is_gap], channel[~is_gap])
        return values


@dataclass(frozen=True)
class Layout:
    """The channels that all series of a column, or for an encoder, have."""

    count: int
    names: tuple[str, ...] | None = None

    def __call__(self, series: Series) -> Series:
        """With these channels: by name if both have names, or else as they come."""
        if self.names and series.channels and self.names != series.channels:
            places = {heading_key(name): place for place, name in enumerate(series.channels)}
            if missing := [name for name in self.names if heading_key(name) not in places]:
                raise Unreadable(f"it has no channel {missing[0]}, only {some(series.channels)}")
            chosen = [places[heading_key(name)] for name in self.names]
            return Series.of(series.values[chosen], self.names)
        if (shape := series.values.shape)[0] != self.count:
            raise Unreadable(
                f"its shape as (channels, time) is {shape}, but the channels must be {self.count}"
            )
        return series


def padded(arrays: Sequence[np.ndarray]) -> Tensor:
    """N arrays (C, T_i) -> float32 (N, C, the greatest T)."""
    longest = max(array.shape[1] for array in arrays)
    batch = np.full((len(arrays), len(arrays[0]), longest), np.nan, np.float32)
    for row, array in zip(batch, arrays, strict=True):
        row[:, : array.shape[1]] = array
    return torch.from_numpy(batch)


def steps_of(batch: Tensor) -> Tensor:
    """(N, C, T) -> (N, 1, T), false for padding."""
    return ~batch[:, :1].isnan()
