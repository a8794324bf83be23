"""Augmentations of log-mel spectrograms (N, bands, T) in dB, and of samples (N, 1, T).

In both, NaN is padding.
"""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from contrastive.devices import to_device
from contrastive.modalities.series.views import SeriesStep, TimeCrop, normal, uniform
from contrastive.runtime.recorded import built_in

RIPPLES = 6  # the cosines over the bands that an equaliser's curve is made of
NOISE_COLOUR, NOISE_GRAIN = 7.0, 8.0  # dB

spectrogram_crop = partial(TimeCrop, least=0.7, stretch=1.3, warp=0.25, longest=40)
waveform_crop = partial(TimeCrop, least=0.8, stretch=1.2, longest=48_000)


@built_in
@dataclass(frozen=True)
class BandWarp(SeriesStep):
    """Moves the spectrum by up to `shift` bands and stretches it by up to the share `scale`.

    Another speaker's vocal tract, or a larger source, does much the same.
    """

    shift: float = 2.0
    scale: float = 0.08

    def __call__(self, batch: Tensor, generator: torch.Generator) -> Tensor:
        shift, scale = 2 * uniform(batch, generator, 2) - 1
        bands = torch.arange(batch.shape[1], device=batch.device)
        at = (bands[:, None] * (1 + self.scale * scale) + self.shift * shift).clamp(
            0, len(bands) - 1
        )
        below = at.long()
        ends = (below, (below + 1).clamp(max=len(bands) - 1))
        low, high = (batch.gather(1, end.expand_as(batch)) for end in ends)
        return low.lerp(high, at - below)


@built_in
@dataclass(frozen=True)
class Equalizer(SeriesStep):
    """Adds a smooth random curve over the bands, as another microphone or room would.

    Args:
        decibels: the standard deviation of the curve's tilt. Finer ripples are smaller.
        contrast: the share by which all differences in level may grow or shrink.
    """

    decibels: float = 6.0
    contrast: float = 0.25

    def __call__(self, batch: Tensor, generator: torch.Generator) -> Tensor:
        contrast = 1 + self.contrast * (2 * uniform(batch, generator, 1)[0] - 1)
        return batch * contrast + self.decibels * _curves(batch, generator, RIPPLES)


@built_in
@dataclass(frozen=True)
class BackgroundNoise(SeriesStep):
    """Covers what is fainter than a coloured noise, `near` to `far` dB below the loudest."""

    near: float = 25.0
    far: float = 70.0

    def __call__(self, batch: Tensor, generator: torch.Generator) -> Tensor:
        below = self.near + (self.far - self.near) * uniform(batch, generator, 1)[0]
        level = loudest(batch) - below + NOISE_COLOUR * _curves(batch, generator, 3)
        # One grain for the whole batch spares the CPU a draw for every value.
        grain = to_device(torch.rand(batch.shape[1:], generator=generator) - 0.5, batch.device)
        return batch.maximum(level + NOISE_GRAIN * grain)


@built_in
@dataclass(frozen=True)
class Microphone(SeriesStep):
    """For samples: g (x[t] + a x[t - 1]) + white noise, as another recording of them might be.

    Args:
        gain: g is up to this many dB either way.
        tilt: a is up to this either way, which dulls or brightens the sound.
        near, far: the noise is between these many dB below the sound's root mean square.
    """

    gain: float = 12.0
    tilt: float = 0.9
    near: float = 15.0
    far: float = 60.0

    def __call__(self, batch: Tensor, generator: torch.Generator) -> Tensor:
        gain, tilt, below = uniform(batch, generator, 3)
        batch = batch + self.tilt * (2 * tilt - 1) * pad(batch[..., :-1], (1, 0))
        level = batch.square().nanmean(2, keepdim=True).sqrt()
        level = level * 10 ** (-(self.near + (self.far - self.near) * below) / 20)
        noisy = batch + level * normal(batch, generator, *batch.shape)
        return noisy * 10 ** (self.gain * (2 * gain - 1) / 20)


# The steps that suit only one form of a sound, by the option of `augment=` that has them.
STEPS_OF = {"audio": (BandWarp, Equalizer, BackgroundNoise), "waveform": (Microphone,)}


def form_of(views: object) -> str | None:
    """The key of `STEPS_OF` that these views have a step of, if any."""
    steps = [step for one in getattr(views, "pipelines", ()) for step in getattr(one, "steps", ())]
    forms = (name for name, classes in STEPS_OF.items() for s in steps if isinstance(s, classes))
    return next(forms, None)


def loudest(batch: Tensor) -> Tensor:
    """(N, 1, 1)."""
    return batch.nan_to_num(-math.inf).amax((1, 2), keepdim=True)


def _curves(batch: Tensor, generator: torch.Generator, ripples: int) -> Tensor:
    """(N, bands, 1): the sum over k of cos(k pi f) times a normal number of variance 1 / k."""
    f = (torch.arange(batch.shape[1], device=batch.device)[:, None] + 0.5) / batch.shape[1]
    k = torch.arange(1, ripples + 1, device=batch.device)
    sizes = normal(batch, generator, len(batch), 1, ripples) / k.sqrt()
    return (sizes * torch.cos(math.pi * k * f)).sum(2, keepdim=True)
