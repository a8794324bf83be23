"""Audio: sound files, at any rates and of any lengths."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from contrastive.data.columns import Column, Options
from contrastive.data.decoded import DecodedColumn, content_hash
from contrastive.data.decoding import Decoding, Facts, pack_array, unpack_array
from contrastive.data.files import Files
from contrastive.data.tables.cells import as_file
from contrastive.data.views import Steps
from contrastive.modalities.audio.encoder import HEARD, AudioEncoder
from contrastive.modalities.audio.sound import (
    FORMAT_NAMES,
    SOUND_NAME,
    SOUND_START,
    LogMel,
    Sound,
    Spectrogram,
    read_sound,
)
from contrastive.modalities.audio.views import BackgroundNoise, BandWarp, Equalizer
from contrastive.modalities.series.kind import OverTime
from contrastive.modalities.series.views import TimeCrop
from contrastive.recipe import Recipe

TOLERANCE = 0.1  # between the signatures of near-copies, at unit length
STEADY = 0.02  # a sound that changes less, such as a hum, has no signature


@dataclass(frozen=True, eq=False, kw_only=True)
class SoundColumn(DecodedColumn):
    files: Files = field(repr=False)

    def decoding(self, encoder: Any, options: Options) -> "SoundDecoding":
        return SoundDecoding(self.files, getattr(encoder, "log_mel", None))


class SoundDecoding(Decoding[Sound, Sound | Spectrogram]):
    """With a `log_mel`, only what is heard is decoded, and only its spectrogram is kept."""

    def __init__(self, files: Files, log_mel: LogMel | None) -> None:
        self.files, self.log_mel, self.variant = files, log_mel, log_mel
        self.title, self.root = files.title, files.root

    def __len__(self) -> int:
        return len(self.files)

    def stamp(self) -> str | None:
        return self.files.stamp()

    def read(self, number: int) -> Sound:
        content = self.files.content(number)
        max_seconds = self.log_mel.max_seconds if self.log_mel else math.inf
        return read_sound(content if isinstance(content, bytes) else Path(content), max_seconds)

    def facts(self, item: Sound) -> Facts:
        return Facts(content_hash(item.values))

    def convert(self, item: Sound) -> Sound | Spectrogram:
        return self.log_mel(item) if self.log_mel else item

    def pack(self, item: Sound | Spectrogram) -> bytes:
        return pack_array(item.values, item.rate if isinstance(item, Sound) else item.seconds)

    def unpack(self, record: bytes) -> Sound | Spectrogram:
        values, (number,) = unpack_array(record)
        return Spectrogram(values, number, self.log_mel) if self.log_mel else Sound(values, number)


class Audio(OverTime):
    name = "audio"
    encoder_class = AudioEncoder
    priority = 28  # a folder of images with a sound for each is one of images
    file_name = SOUND_NAME
    file_formats = FORMAT_NAMES
    needs_items = False
    argument = "highest"
    encoder_options = "audio"
    # Chosen on four speakers of the Free Spoken Digit Dataset.
    defaults = Recipe(
        encoder="audio", augment="audio", epochs=50, batch_size=128, temperature=0.2, adamw_lr=2e-3
    )
    plural = "sounds"

    def recognise(self, cell: Any) -> bool:
        if isinstance(cell, dict):
            cell = cell.get("bytes") or cell.get("path")
        if isinstance(cell, bytes):
            return bool(SOUND_START.match(cell))
        return bool(SOUND_NAME.search(str(cell)))

    def item(self, cell: Any) -> str | bytes:
        return as_file(cell, "sound")

    def column(self, cells: Any) -> Column:
        root = None if (files := cells.files()).is_large else files.root
        return SoundColumn(cells.heading, self, files.names, root=root, files=files)

    def steps(self) -> Steps:
        crop = TimeCrop(least=0.7, stretch=1.3, warp=0.25, longest=40)
        return {
            "crop": crop,
            "warp": BandWarp(),
            "equalize": Equalizer(),
            "noise": BackgroundNoise(),
        }

    def signature(self, values: Tensor) -> Tensor:
        """How each band rises and falls, which neither loudness nor a codec changes much."""
        levels = interpolate(10 ** (values[None, None] / 40), (16, 8), mode="area")[0, 0]
        changes = levels - levels.mean(1, keepdim=True)
        pattern = (changes - changes.mean(0)).flatten()
        if pattern.norm() < STEADY * levels.norm():
            pattern.fill_(math.nan)
        length = torch.tensor([math.log(values.shape[1])])
        return torch.cat([pattern / pattern.norm(), length]) / TOLERANCE

    def array(self, item: Sound | Spectrogram, encoder: Any) -> np.ndarray:
        return (item if isinstance(item, Spectrogram) else LogMel()(item)).values

    def draw(self, arrays: Sequence[np.ndarray], size: int, frames: Sequence[np.ndarray]) -> Tensor:
        """Time runs across and pitch upwards. The louder, the darker."""
        pictures = torch.full((len(arrays), 3, size, size), 255, dtype=torch.uint8)
        for picture, values, frame in zip(pictures, arrays, frames, strict=True):
            width = min(size, max(size // 4, round(size * values.shape[1] / frame.shape[1])))
            levels = torch.from_numpy((values.max() - values) / HEARD).clamp(max=1).flip(0)
            levels = interpolate(levels[None, None], (size, width), mode="area")[0]
            picture[..., :width] = 235 * levels ** torch.tensor([1.0, 0.8, 0.45])[:, None, None]
        return pictures

    def thumbnail(self, file: Path, size: int, encoder: Any = None) -> Tensor:
        return self.pictures([read_sound(file)], size)[0]
