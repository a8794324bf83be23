"""Audio: sound files, at any rates and of any lengths."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from contrastive.data.batch import Items
from contrastive.data.columns import Column, Options
from contrastive.data.decoded import DecodedColumn, Store, content_hash
from contrastive.data.decoding import Decoding, Facts, pack_array, unpack_array
from contrastive.data.files import Files
from contrastive.data.tables.cells import as_file
from contrastive.data.views import ItemViews, Steps
from contrastive.errors import UserError
from contrastive.modalities.audio.encoder import HEARD, AudioEncoder
from contrastive.modalities.audio.sound import (
    FORMAT_NAMES,
    SOUND_NAME,
    SOUND_START,
    LogMel,
    Sound,
    Spectrogram,
    Waveform,
    read_sound,
)
from contrastive.modalities.audio.speech import SpeechEncoder, speech_encoder
from contrastive.modalities.audio.views import (
    BackgroundNoise,
    BandWarp,
    Equalizer,
    Microphone,
    form_of,
    spectrogram_crop,
    waveform_crop,
)
from contrastive.modalities.series.kind import PICTURE_SIDE, VIEWS_SHOWN, OverTime
from contrastive.modalities.series.series import padded, steps_of
from contrastive.modality import Baseline, Sampler
from contrastive.recipe import PUBLISHED_LAYER, Layers, Recipe
from contrastive.recipe import Facts as RunFacts

TOLERANCE = 0.1  # between the signatures of near-copies, at unit length
STEADY = 0.02  # a sound that changes less, such as a hum, has no signature
# Chosen on validation speakers. With a projector the features gain more, and may stay frozen.
SPEECH = Recipe(augment="waveform", epochs=1, batch_size=32, temperature=0.5, adamw_lr=1e-3)
CEPSTRA, MOMENTS = 20, 6
SHOWN = Waveform(16_000, 30)  # what the pictures of `augment=waveform` are made from


@dataclass(frozen=True, eq=False, kw_only=True)
class SoundColumn(DecodedColumn):
    files: Files = field(repr=False)

    def decoding(self, encoder: Any, options: Options) -> "SoundDecoding":
        return SoundDecoding(self.files, getattr(encoder, "front_end", None))

    def kept_for(self, encoder: Any) -> Self:
        """For another front end, the files are decoded again at each use."""
        decoding, store = self.decoding(encoder, {}), self.values
        if store is None or decoding.front_end in (None, store.decoding.front_end):
            return self
        return replace(self, values=Store(decoding, store.survey, store.names))


class SoundDecoding(Decoding[Sound, Sound | Spectrogram]):
    """With a `front_end`, only what is heard is decoded, and only what that makes is kept."""

    def __init__(self, files: Files, front_end: LogMel | Waveform | None) -> None:
        self.files, self.front_end, self.variant = files, front_end, front_end
        self.title, self.root = files.title, files.root

    def __len__(self) -> int:
        return len(self.files)

    def stamp(self) -> str | None:
        return self.files.stamp()

    def read(self, number: int) -> Sound:
        content = self.files.content(number)
        max_seconds = self.front_end.max_seconds if self.front_end else math.inf
        return read_sound(content if isinstance(content, bytes) else Path(content), max_seconds)

    def facts(self, item: Sound) -> Facts:
        return Facts(content_hash(item.values))

    def convert(self, item: Sound) -> Sound | Spectrogram:
        return self.front_end(item) if self.front_end else item

    def pack(self, item: Sound | Spectrogram) -> bytes:
        return pack_array(item.values, item.rate if isinstance(item, Sound) else item.seconds)

    def unpack(self, record: bytes) -> Sound | Spectrogram:
        values, (number,) = unpack_array(record)
        if isinstance(self.front_end, LogMel):
            return Spectrogram(values, number, self.front_end)
        return Sound(values, number)


class Audio(OverTime):
    name = "audio"
    encoder_class = AudioEncoder
    other_encoders = (SpeechEncoder,)
    priority = 28  # a folder of images with a sound for each is one of images
    file_name = SOUND_NAME
    file_formats = FORMAT_NAMES
    needs_items = False
    argument = "highest"
    encoder_options = "audio or speech"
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

    def from_transformers(self, image_size: Any = None, **settings: Any) -> SpeechEncoder:
        for key in ("max_length", "dropout", "pooling", "resize"):
            if settings.pop(key, None) not in (None, "auto"):
                raise UserError(f"A speech model has no {key}. Drop it, and see encoder=speech.")
        return speech_encoder(**settings)

    def layers(self, facts: RunFacts) -> Layers:
        is_speech = facts.published or facts.encoder in ("speech", "transformers")
        layers = dict(super().layers(facts))
        if facts.positives:  # which may be of one speaker, or of one machine
            layers["sounds with positives"] = Recipe(augment="same_voice")
        return layers | ({PUBLISHED_LAYER: SPEECH} if is_speech else {})

    def views(self, encoder: Any, recipe: Recipe) -> ItemViews:
        steps = self.steps()
        if recipe.augment == "same_voice":
            steps = {**steps, "warp": None, "equalize": None}
        if isinstance(encoder, SpeechEncoder):
            steps = {"crop": waveform_crop(), "microphone": Microphone()}
        return ItemViews(steps, recipe.views, [self.name])

    def steps(self) -> Steps:
        return {
            "crop": spectrogram_crop(),
            "warp": BandWarp(),
            "equalize": Equalizer(),
            "noise": BackgroundNoise(),
        }

    def baselines(self, encoder: Any, sample: Sampler, count: int) -> dict[str, Baseline]:
        def mfcc(items: Items) -> Tensor:
            return torch.stack([mfcc_statistics(self.array(item, encoder)) for item in items])

        return super().baselines(encoder, sample, count) | {"mfcc": mfcc}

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

    def views_pictures(self, items: Items, views: Any, generator: torch.Generator) -> list[Tensor]:
        if form_of(views) != "waveform":
            return super().views_pictures(items, views, generator)
        batch = padded([SHOWN(item).values[None] for item in items])
        batches = [batch]
        while len(batches) <= VIEWS_SHOWN:
            batches += [plan(slice(None)) for plan in views.plan(batch, generator)]
        columns = [
            [LogMel()(Sound(row[steps_of(row[None])[0]].numpy(), SHOWN.rate)).values for row in one]
            for one in batches
        ]
        return [self.draw(column, PICTURE_SIDE, columns[0]) for column in columns]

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


def mfcc_statistics(decibels: np.ndarray) -> Tensor:
    """A log-mel spectrogram (bands, T) -> 8 numbers for each of its first 20 cepstral coefficients.

    They are the mean, the means times cos(k pi t) for k from 1 to 5, the standard deviation, and
    that of the change from frame to frame. Frames count by their loudness, and so does the time t.
    """
    x = (torch.tensor(decibels) + HEARD).clamp(min=0)
    bands = (torch.arange(len(x)) + 0.5) / len(x)
    cepstra = torch.cos(math.pi * torch.arange(CEPSTRA)[:, None] * bands) @ x
    shares = (weights := x.mean(0).square() + 1e-6) / weights.sum()
    mean = cepstra @ shares[:, None]
    waves = torch.cos(math.pi * torch.arange(1, MOMENTS) * (shares.cumsum(0) - shares / 2)[:, None])
    changes = cepstra.diff(prepend=cepstra[:, :1])
    spreads = [(one.square() @ shares[:, None]).sqrt() for one in (cepstra - mean, changes)]
    return torch.cat([mean, (cepstra - mean) * shares @ waves, *spreads], dim=1).flatten()
