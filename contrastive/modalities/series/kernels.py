"""Features of series from random dilated kernels, which need no training.

`Patterns` is a part of the encoder, and `RandomKernels` is the baseline that it has to beat. Both
take a batch (N, C, T) of standardised series, in which NaN is padding.
"""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool1d, avg_pool2d, conv1d, pad

from contrastive.modalities.series.series import steps_of
from contrastive.precision import full_precision

TAPS = 9
LONGEST_SPAN = 4_096  # steps

# The size of each group's thresholds, at one dilation. At 0, a signal's gain does not matter.
LEVELS = (0, 0, 0, 0, 0.25, 0.5, 1, 1)
GROUPS, BITS = len(LEVELS), 4  # a group has a kernel for each bit
FEATURES_OF_A_DILATION = GROUPS * 2**BITS
MOST_MIXED = 4  # channels under one kernel
PARTS, ALIGNED = 8, 0.1  # see `are_aligned`

GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
PEAKS = list(combinations(range(TAPS), 3))
DILATIONS = 12  # of the baseline
STEPS_IN_CACHE = 2**12  # of all series in one of its passes


class Patterns(nn.Module):
    """How often each local pattern occurs in a series: (N, C, T) -> (N, `width`).

    Four random zero-sum kernels each respond above their threshold or not, which makes every step
    one of 16 patterns. A feature is 2 sqrt(p) - 1/2, where p is a pattern's share of the steps.
    Counting joint responses tells more than counting each kernel's, with a quarter of the kernels.
    The dilations take turns to read the values averaged over the dilation, their changes from step
    to step, and the values as they are.

    Args:
        dilations: each has eight groups of four kernels.
        spreads: for each dilation, the usual size of a response, as `spreads_of` measures it.
        aligned: the groups take turns to weigh a step by its time from the start and to the end,
            so that the features also tell roughly where a pattern occurs. See `are_aligned`.
    """

    weight: Tensor
    threshold: Tensor

    def __init__(
        self, channels: int, dilations: Sequence[int], spreads: Sequence[float], aligned: bool
    ) -> None:
        super().__init__()
        self.dilations, self.spreads, self.aligned = list(dilations), list(spreads), aligned
        self.width = FEATURES_OF_A_DILATION * len(dilations)
        shape = len(dilations), BITS * GROUPS
        weight = torch.randn(*shape, channels, TAPS)
        weight = (weight - weight.mean(3, keepdim=True)) * _some_of(channels, MOST_MIXED, shape)
        weight /= weight.norm(dim=(2, 3), keepdim=True)
        # The same kernels, for differences. A flat stretch then gives exactly 0 in any precision.
        self.register_buffer("weight", weight.cumsum(3)[..., :-1].contiguous())
        levels = torch.tensor(self.spreads)[:, None] * torch.tensor(LEVELS).repeat(BITS)
        self.register_buffer("threshold", torch.randn(shape) * levels)

    @torch.no_grad()
    def forward(self, batch: Tensor) -> Tensor:
        values, mask = batch.float().nan_to_num(), steps_of(batch).float()
        counts = mask.new_zeros(len(self.dilations), len(batch), GROUPS, 2**BITS)
        weights = mask.expand(-1, GROUPS + 1, -1)
        if self.aligned:
            times = mask.cumsum(2) - 0.5
            ramps = torch.cat([times, mask.sum(2, keepdim=True) - times], dim=1) * mask
            weights = ramps.repeat(1, GROUPS // 2 + 1, 1)
        for at, dilation in enumerate(self.dilations):
            x = pad(_signal(values, at, dilation) * mask, 2 * [TAPS // 2 * dilation])
            differences = x[..., dilation:] - x[..., :-dilation]
            weight, bias = self.weight[at].float(), -self.threshold[at].float()
            with full_precision(batch):
                responses = conv1d(differences, weight, bias, dilation=dilation)
            pattern, *bits = responses.gt_(0).chunk(BITS, dim=1)  # each (N, GROUPS, T)
            for place, bit in enumerate(bits, 1):
                pattern.add_(bit, alpha=2**place)
            counts[at].scatter_add_(2, pattern.long(), weights[:, at % 2 :][:, :GROUPS])
        shares = counts.transpose(0, 1).flatten(1) / weights[:, :1].sum(2)
        return 2 * shares.sqrt() - 0.5  # around 0, and as spread as learned features, for cosines


def dilations_for(length: float, count: int) -> list[int]:
    """In even ratios, from 1 to that at which a kernel spans a series of this length."""
    widest = max(1, (min(length, LONGEST_SPAN) - 1) / (TAPS - 1))
    return [round(dilation) for dilation in np.geomspace(1, widest, count)]


def spreads_of(batch: Tensor, dilations: Sequence[int]) -> list[float]:
    """For `Patterns`: the median change of what each dilation reads, over half a kernel's span."""
    spreads = []
    for at, dilation in enumerate(dilations):
        x = _signal(batch.nan_to_num(), at, dilation).where(steps_of(batch), math.nan)
        lag = TAPS // 2 * dilation
        changes = (x[..., lag:] - x[..., :-lag]).abs()
        changes = changes[changes > 0]
        spreads.append(changes.median().item() if len(changes) else 1.0)
    return spreads


def are_aligned(batch: Tensor) -> bool:
    """Whether the series share a course, as gestures do and windows of a recording do not.

    Over eight parts of each, their mean course then explains over a tenth of the variance, and
    over three times the 1 / N that it would by chance.
    """
    lengths = steps_of(batch).sum((1, 2)).tolist()
    courses = torch.stack(
        [adaptive_avg_pool1d(x[:, :n], PARTS) for x, n in zip(batch, lengths, strict=True)]
    )
    courses -= courses.mean(2, keepdim=True)
    explained, total = courses.mean(0).square().mean(), courses.square().mean()
    return bool(explained > max(ALIGNED, 3 / len(batch)) * total)


class RandomKernels:
    """Features in the manner of MiniRocket (Dempster et al. 2021): (N, C, T) -> (N, about `width`).

    Its 84 kernels are -1 with three taps of 2, each over some of the channels. A feature is the
    share of steps at which a response is above a quantile of that to one series of `sample`. Every
    other kernel counts only the steps at which it lies within the series.
    """

    def __init__(self, sample: Tensor, width: int, generator: torch.Generator) -> None:
        kernels = -torch.ones(len(PEAKS), TAPS).scatter(1, torch.tensor(PEAKS), -2)
        length = steps_of(sample).sum(2).median().item()
        count = max(1, width // (DILATIONS * len(PEAKS)))  # of thresholds for each kernel
        quantiles = torch.arange(DILATIONS * len(PEAKS) * count) * GOLDEN_RATIO % 1
        self.layers: list[tuple[int, Tensor, Tensor]] = []  # dilation, weight, thresholds
        for dilation, shares in zip(
            dilations_for(length, DILATIONS), quantiles.view(-1, len(PEAKS), count), strict=True
        ):
            weight = kernels[:, None] * _some_of(sample.shape[1], TAPS, (len(PEAKS),), generator)
            examples = sample[torch.randint(len(sample), (len(PEAKS),), generator=generator)]
            stacked, is_step = examples.nan_to_num().flatten(0, 1), steps_of(examples)[:, 0]
            responses = conv1d(stacked, weight, None, 1, "same", dilation, groups=len(PEAKS))
            ranks = (shares * (is_step.sum(1, keepdim=True) - 1)).long()
            ordered = responses.where(is_step, math.inf).sort().values
            self.layers.append((dilation, weight, ordered.gather(1, ranks)))

    def __call__(self, batch: Tensor) -> Tensor:
        parts = batch.split(max(1, STEPS_IN_CACHE // batch.shape[2]))
        with full_precision(batch):
            return torch.cat(list(map(self._features, parts)))

    def _features(self, batch: Tensor) -> Tensor:
        lengths, steps = steps_of(batch).sum(2, keepdim=True), torch.arange(batch.shape[2])
        to_end = steps.minimum(lengths - 1 - steps)  # (N, 1, T), negative for padding
        features = []
        for at, (dilation, weight, thresholds) in enumerate(self.layers):
            responses = conv1d(batch.nan_to_num(), weight, padding="same", dilation=dilation)
            margin = ((lengths - 1) // 2).clamp(max=TAPS // 2 * dilation)
            for half, counted in enumerate((to_end >= 0, to_end >= margin)):
                kernels, shares = slice((at + half) % 2, None, 2), counted / counted.sum(2, True)
                above = (responses[:, kernels, None] - thresholds[kernels, :, None]).gt_(0)
                features.append((shares @ above.flatten(1, 2).mT)[:, 0])
        return torch.cat(features, dim=1)


def _signal(values: Tensor, at: int, dilation: int) -> Tensor:
    """What the dilation at this place reads of (N, C, T) values, which are padded with zeros."""
    if at % 3 == 2:
        return values
    if at % 3 == 1:
        return values.diff(prepend=values[..., :1])
    # With all series as the last axis, pooling is vectorised.
    flat, reach = values.flatten(0, 1)[None, :, None], dilation // 2
    flat = pad(flat, (reach, reach)).contiguous(memory_format=torch.channels_last)
    return avg_pool2d(flat, (1, 2 * reach + 1), stride=1).contiguous().view_as(values)


def _some_of(
    channels: int, most: int, shape: Sequence[int], generator: torch.Generator | None = None
) -> Tensor:
    """(*shape, channels, 1), true for a random few. One is as likely as two or three."""
    counts = (min(channels, most) + 1) ** torch.rand(*shape, 1, generator=generator)
    order = torch.rand(*shape, channels, generator=generator).argsort(-1)
    return (order < counts.floor())[..., None]
