"""The log-mel spectrogram, taken at a sound's own rate."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from contrastive.errors import UserError
from contrastive.modalities.audio.sound import Sound

FRAMES_A_SECOND = 50  # each frame spans two of these steps: 40 ms
LOWEST = 50  # Hz
FLOOR = -90.0  # dB


@dataclass(frozen=True, eq=False)
class Spectrogram:
    values: np.ndarray  # float32 (bands, frames): dB below the loudest, down to `FLOOR`
    seconds: float  # of the sound as it was decoded
    made_by: "LogMel"


@dataclass(frozen=True)
class LogMel:
    """The power in `bands` triangles from 50 Hz to `highest`, evenly spaced in mels.

    Frames and bands are set in seconds and hertz, so sounds of any rates are alike without
    resampling. Bands above half a sound's rate are silent. Loudness is divided out.
    """

    bands: int = 48
    highest: float = 8_000
    max_seconds: float = 30

    def __post_init__(self) -> None:
        for name, least in (("bands", 4), ("highest", 10 * LOWEST), ("max_seconds", 0.1)):
            value, types = getattr(self, name), (int,) if name == "bands" else (int, float)
            if type(value) not in types or not least <= value < np.inf:
                raise UserError(f"{name} must be a number, {least} or more, not {value!r}.")

    def __call__(self, sound: Sound | Spectrogram) -> Spectrogram:
        if isinstance(sound, Spectrogram):
            if sound.made_by != self:
                raise UserError(f"The sounds were read for {sound.made_by}, and not for {self}.")
            return sound
        samples = torch.tensor(sound.values[: round(self.max_seconds * sound.rate)])
        samples = samples - samples.mean()
        samples /= samples.abs().max().clamp(min=1e-30)
        hop, size = sound.rate / FRAMES_A_SECOND, round(2 * sound.rate / FRAMES_A_SECOND)
        starts = (torch.arange(round(len(samples) / hop) + 1).double() * hop).round().long()
        frames = pad(samples, (size // 2, size)).unfold(0, size, 1)[starts]
        spectra = torch.view_as_real(torch.fft.rfft(frames * torch.hann_window(size)))
        with torch.autocast("cpu", enabled=False):
            power = _triangles(self, sound.rate, size) @ spectra.square().sum(2).T
        decibels = 10 * (power / power.max().clamp(min=1e-30)).log10()
        return Spectrogram(decibels.clamp(min=FLOOR).numpy(), sound.seconds, self)


@lru_cache(16)
def _triangles(settings: LogMel, rate: int, size: int) -> Tensor:
    """(bands, size // 2 + 1)."""
    edges = np.linspace(_mels(LOWEST), _mels(settings.highest), settings.bands + 2)
    distances = np.abs(_mels(np.fft.rfftfreq(size, 1 / rate)) - edges[1:-1, None])
    return torch.from_numpy((1 - distances / (edges[1] - edges[0])).clip(0)).float()


def _mels(hertz: float | np.ndarray) -> np.ndarray:
    return np.asarray(2595 * np.log10(1 + hertz / 700))
