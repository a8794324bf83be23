"""Augmentations of a batch (N, C, T) of series, in which NaN is padding.

Each series has its own random numbers. They come from the CPU, so that a view is the same on
every device, and nothing waits for one.
"""

import math
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor

from contrastive.devices import to_device
from contrastive.errors import UserError
from contrastive.modalities.series.series import steps_of
from contrastive.recipe import Recipe
from contrastive.runtime.recorded import built_in

BENDS = 3  # the sine waves that a warp of time is made of


@dataclass(frozen=True)
class SeriesStep:
    """A step whose settings are all numbers, 0 or more."""

    def __post_init__(self) -> None:
        for name in (one.name for one in fields(self)):
            value = getattr(self, name)
            self.require(name, type(value) in (int, float) and 0 <= value < math.inf, "0 or more")

    def require(self, name: str, holds: Any, rule: str) -> None:
        if not holds:
            step = type(self).__name__
            raise UserError(f"{step}'s {name} must be {rule}, not {getattr(self, name)!r}.")


@built_in
@dataclass(frozen=True)
class TimeCrop(SeriesStep):
    """A random part of each series, played faster or slower, by linear interpolation.

    Args:
        least: the smallest share of a series that is kept.
        stretch: the speed is from 1 / stretch to stretch.
        warp: how far the speed may vary within the part, as a share.
        longest: the most steps in a view, which bounds the cost of long series.
    """

    least: float = 0.5
    stretch: float = 1.2
    warp: float = 0.0
    longest: int = 256

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("least", 0 < self.least <= 1, "above 0, and 1 at most")
        self.require("stretch", self.stretch >= 1, "1 or more")
        self.require("warp", self.warp * BENDS <= 1, "1/3 at most, or time could run backwards")
        self.require("longest", type(self.longest) is int and self.longest, "a number of steps")

    def __call__(self, batch: Tensor, generator: torch.Generator) -> Tensor:
        share, speed, place, *bends = uniform(batch, generator, 3 + BENDS)
        lengths, speed = steps_of(batch).sum(2, keepdim=True), self.stretch ** (2 * speed - 1)
        kept = ((1 - (1 - self.least) * share) * lengths / speed).ceil().minimum(lengths)
        kept = kept.clamp(max=self.longest)
        steps = torch.arange(min(self.longest, batch.shape[2]), device=batch.device)
        t = steps / (kept - 1).clamp(min=1)  # (N, 1, T) from 0 to 1 over the part
        waves = ((math.pi * k, 2 * bend - 1) for k, bend in enumerate(bends, 1))
        t = t + sum(self.warp * size * torch.sin(rate * t) / rate for rate, size in waves)
        span = ((kept - 1) * speed).minimum(lengths - 1)
        at = place * (lengths - 1 - span) + t.clamp(0, 1) * span
        before = at.long().minimum(lengths - 1)
        ends = (before, (before + 1).minimum(lengths - 1))
        left, right = (batch.gather(2, end.expand(-1, batch.shape[1], -1)) for end in ends)
        return left.lerp(right, at - before).masked_fill(steps >= kept, math.nan)


@built_in
@dataclass(frozen=True)
class Jitter(SeriesStep):
    """x * (1 + gain * a) + offset * b + noise * c, where a, b and c are standard normal.

    a and b are drawn for each channel of each series, and c for each value.
    """

    gain: float = Recipe.gain
    offset: float = 0.0
    noise: float = 0.0

    def __call__(self, batch: Tensor, generator: torch.Generator) -> Tensor:
        a, b = normal(batch, generator, 2, *batch.shape[:2], 1)
        batch = batch * (1 + self.gain * a) + self.offset * b
        return batch + self.noise * normal(batch, generator, *batch.shape) if self.noise else batch


def uniform(batch: Tensor, generator: torch.Generator, count: int) -> Tensor:
    """(count, N, 1, 1) from 0 to 1, beside `batch`."""
    return to_device(torch.rand(count, len(batch), 1, 1, generator=generator), batch.device)


def normal(batch: Tensor, generator: torch.Generator, *shape: int) -> Tensor:
    return to_device(torch.randn(shape, generator=generator), batch.device)
