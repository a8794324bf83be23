"""Decoding a sound through FFmpeg, and the two forms that encoders take: log-mel or samples."""

import io
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from contrastive.data.files import Unreadable
from contrastive.errors import UserError, import_extra

SOUND_NAME = re.compile(r"\.(wav|flac|ogg|oga|opus|mp3|m4a|aac|aiff?)$", re.IGNORECASE)
SOUND_START = re.compile(
    rb"(RIFF|RF64)....WAVE|fLaC|OggS|ID3|FORM....AIF|....ftyp(M4A|mp4|iso|dash|3gp)"
    rb"|\0*\xff[\xe2\xe3\xf1\xf2\xf3\xf9\xfa\xfb]",
    re.DOTALL,
)
FORMAT_NAMES = "WAV, FLAC, MP3, M4A, AAC, OGG, Opus or AIFF"
# FFmpeg also follows playlists, which could name any file or address.
CONTAINERS = {"format_whitelist": "wav,w64,flac,mp3,mov,aac,ogg,aiff,au,caf,nistsphere,matroska"}
LOWEST_RATE = 1_000
MOST_BAD_PACKETS = 2  # tags and padding at the two ends of an MP3 look like broken frames
CANCELLED = 0.2  # of the power that the mean of unrelated channels would have
FRAMES_A_SECOND = 50  # each frame spans two of these steps: 40 ms
LOWEST = 50  # Hz
FLOOR = -90.0  # dB


@dataclass(frozen=True, eq=False)
class Sound:
    values: np.ndarray  # float32 (T,), the mean of the channels
    rate: int  # samples a second

    @property
    def seconds(self) -> float:
        return len(self.values) / self.rate

    @classmethod
    def of(cls, samples: object, rate: float, channel_axis: int | None = None) -> "Sound":
        """From (T,) samples, or from two axes of which by default the shorter is the channels."""
        try:
            values, rate = np.asarray(samples, np.float32), round(float(rate))
        except (TypeError, ValueError):
            raise Unreadable("it is not a pair of samples and their rate") from None
        if not values.size:
            raise Unreadable("it has no samples")
        if values.ndim not in (1, 2):
            raise Unreadable(f"its samples have the shape {values.shape}")
        if not np.isfinite(values).all():
            raise Unreadable("some samples are not finite")
        if rate < LOWEST_RATE:
            raise Unreadable(f"its rate is only {rate} Hz")
        if values.ndim == 2:
            axis = int(np.argmin(values.shape)) if channel_axis is None else channel_axis
            values = _mono(np.moveaxis(values, axis, 1))
        return cls(values, rate)


def read_sound(source: Path | bytes, max_seconds: float = math.inf) -> Sound:
    """A file or its bytes. Decoding stops one sample after `max_seconds`, which shows a cut."""
    av = import_extra("av", "audio")
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
            blocks: list[np.ndarray] = []
            count = rate = 0
            for block, block_rate in _blocks(file):
                if blocks and (block_rate, block.shape[1]) != (rate, blocks[0].shape[1]):
                    raise Unreadable("its rate or its number of channels changes part way")
                blocks.append(block)
                count, rate = count + len(block), block_rate
                if (excess := count - 1 - max_seconds * rate) >= 0:
                    blocks[-1] = block[: len(block) - int(excess)]
                    break
    except av.FFmpegError as error:
        raise Unreadable(f"it is damaged, or not {FORMAT_NAMES}") from error
    except OSError as error:
        raise Unreadable((error.strerror or str(error)).lower()) from None
    except ValueError as error:  # such as a null byte in the name
        raise Unreadable(str(error)) from None
    return Sound.of(np.concatenate(blocks) if blocks else [], rate, channel_axis=1)


def _blocks(file: BinaryIO) -> Iterator[tuple[np.ndarray, int]]:
    """Float32 samples (T, channels) from -1 to 1, with their rate."""
    av, bad_packets = import_extra("av", "audio"), 0
    if not file.read(1):
        return
    file.seek(0)
    with av.open(file, "r", container_options=CONTAINERS, metadata_errors="ignore") as container:
        if not container.streams.audio:
            raise Unreadable("it has no sound track")
        for packet in container.demux(container.streams.audio[0]):
            try:
                frames = packet.decode()
            except av.InvalidDataError:
                if (bad_packets := bad_packets + 1) > MOST_BAD_PACKETS:
                    raise
                continue
            for frame in frames:
                samples = frame.to_ndarray()
                by_step = (
                    samples.T if frame.format.is_planar else samples.reshape(frame.samples, -1)
                )
                yield _to_unit(by_step), frame.sample_rate


def _to_unit(samples: np.ndarray) -> np.ndarray:
    values = samples.astype(np.float32, order="C")
    if samples.dtype.kind == "f":
        return values
    half = 2.0 ** (8 * samples.itemsize - 1)
    return (values - half if samples.dtype.kind == "u" else values) / half


def _mono(samples: np.ndarray) -> np.ndarray:
    """(T, channels) -> their mean. Channels that would cancel out are first put in phase."""
    mean, count = samples.mean(1), samples.shape[1]
    if count == 1:
        return mean
    powers = np.array([channel.var() for channel in samples.T])
    if mean.var() >= CANCELLED * powers.mean() / count:
        return mean
    loudest = samples[:, powers.argmax()]
    return (samples * np.sign((loudest - loudest.mean()) @ samples)).mean(1)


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
        _require_at_least("bands", self.bands, 4, (int,))
        _require_at_least("highest", self.highest, 10 * LOWEST)
        _require_at_least("max_seconds", self.max_seconds, 0.1)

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


@dataclass(frozen=True)
class Waveform:
    """The samples at `rate`. A little beyond `max_seconds` stays, which shows a cut."""

    rate: int
    max_seconds: float

    def __post_init__(self) -> None:
        _require_at_least("max_seconds", self.max_seconds, 0.1)

    def __call__(self, sound: Sound | Spectrogram) -> Sound:
        from scipy.signal import resample_poly  # slow to import

        if isinstance(sound, Spectrogram):
            raise UserError(f"The sounds were read for {sound.made_by}, and not for {self}.")
        samples = sound.values[: math.floor(self.max_seconds * sound.rate) + 1]
        return Sound(resample_poly(samples, self.rate, sound.rate), self.rate)


def _require_at_least(
    name: str, value: float, least: float, types: tuple[type, ...] = (int, float)
) -> None:
    if type(value) not in types or not least <= value < np.inf:
        raise UserError(f"{name} must be a number, {least} or more, not {value!r}.")


@lru_cache(16)
def _triangles(settings: LogMel, rate: int, size: int) -> Tensor:
    """(bands, size // 2 + 1)."""
    edges = np.linspace(_mels(LOWEST), _mels(settings.highest), settings.bands + 2)
    distances = np.abs(_mels(np.fft.rfftfreq(size, 1 / rate)) - edges[1:-1, None])
    return torch.from_numpy((1 - distances / (edges[1] - edges[0])).clip(0)).float()


def _mels(hertz: float | np.ndarray) -> np.ndarray:
    return np.asarray(2595 * np.log10(1 + hertz / 700))
