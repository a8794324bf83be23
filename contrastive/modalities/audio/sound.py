"""Decoding a sound file, through FFmpeg as PyAV ships it."""

import io
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from contrastive.data.decoded import Unreadable
from contrastive.errors import import_extra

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
            blocks, count, rate = [], 0, 0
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
