"""Decoding a sound file."""

import io
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from contrastive.data.decoded import Unreadable
from contrastive.errors import import_extra

SOUND_NAME = re.compile(r"\.(wav|flac|ogg|oga|opus|mp3|aiff?)$", re.IGNORECASE)
SOUND_START = re.compile(
    rb"(RIFF|RF64)....WAVE|fLaC|OggS|ID3|FORM....AIF|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]", re.DOTALL
)
LOWEST_RATE = 1_000
BLOCK = 2**20  # frames at a time: a damaged header may promise any number


@dataclass(frozen=True, eq=False)
class Sound:
    values: np.ndarray  # float32 (T,), the mean of the channels
    rate: int  # samples a second

    @property
    def seconds(self) -> float:
        return len(self.values) / self.rate

    @classmethod
    def of(cls, samples: object, rate: float) -> "Sound":
        """From (T,) samples, or from two axes of which the shorter is the channels."""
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
        return cls(values.mean(np.argmin(values.shape)) if values.ndim == 2 else values, rate)


def read_sound(source: Path | bytes) -> Sound:
    """A file or its bytes, in any format that libsndfile reads."""
    soundfile = import_extra("soundfile", "audio")
    try:
        with (
            io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as opened,
            soundfile.SoundFile(opened) as file,
        ):
            blocks = []
            while len(block := file.read(BLOCK, "float32", always_2d=True)):
                blocks.append(block.mean(1))
            return Sound.of(np.concatenate(blocks or [[]]), file.samplerate)
    except OSError as error:
        raise Unreadable((error.strerror or str(error)).lower()) from None
    except ValueError as error:  # such as a null byte in the name
        raise Unreadable(str(error)) from None
    except soundfile.LibsndfileError as error:
        raise Unreadable(error.error_string.rstrip(".").lower()) from None
