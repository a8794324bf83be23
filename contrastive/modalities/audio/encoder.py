"""What encoders of sounds share, and the one that is trained from scratch."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from contrastive.data.decoded import Unreadable
from contrastive.errors import UserError
from contrastive.modalities.audio.sound import LogMel, Sound, Spectrogram, Waveform, read_sound
from contrastive.modalities.audio.views import form_of, loudest
from contrastive.modalities.series.encoder import PaddingEncoder, Pyramid, each
from contrastive.modalities.series.series import steps_of
from contrastive.models.freezing import Freeze
from contrastive.runtime.terminal import warn

HEARD = 50.0  # dB below the loudest; what is fainter is mostly the noise of a room or a format
BLUR = 2.0  # bands


class SoundEncoder(PaddingEncoder):
    """A sound is a file's path or bytes, or a pair of samples and their rate."""

    kind = "audio"
    front_end: LogMel | Waveform  # makes the form in which sounds are kept for it
    views_option: ClassVar[str]  # the option of `augment=` for that form
    hears_more = True  # whether `max_seconds` could be higher

    def forward(self, items: Any) -> Tensor:
        most = self.front_end.max_seconds
        sounds = each(lambda item: self.front_end(as_sound(item, most)), items)
        for notice in self.notices(sounds):
            warn(notice)
        return self.encode_batch(sounds)

    def notices(self, items: Any) -> list[str]:
        most = self.front_end.max_seconds
        is_cut = any(as_sound(item, most).seconds > most for item in items)
        remedy = "Raise encoder.max_seconds" if self.hears_more else "Cut it into clips"
        return [f"only the first {most:g} s of a sound are heard. {remedy}."] if is_cut else []

    def takes(self, views: Any) -> bool:
        if (form := form_of(views)) not in (None, self.views_option):
            raise UserError(
                f"The steps of augment={form} are for another form of a sound than this encoder "
                f"takes. Use augment={self.views_option}."
            )
        return super().takes(views)


class AudioEncoder(SoundEncoder):
    """N sounds -> (N, 3 * sum(widths)), by a `Pyramid` over their log-mel spectrograms.

    A sound is a file's path or bytes, or a pair of samples and their rate. Frames count in the
    means over time by their loudness, so that silence around a sound changes little. The broad
    shape of the mean spectrum, which says much about the microphone, is taken off.

    Args:
        bands, highest: the mel bands, and the frequency in Hz at which they end.
        max_seconds: the rest of a longer sound is not heard.
        widths, kernel: see `Pyramid`. Its first level has 50 steps a second.
        freeze, lr_scale: see `BaseEncoder.tune`.
    """

    views_option = "audio"
    front_end: LogMel
    _blur: Tensor

    def __init__(
        self,
        bands: int = 48,
        highest: float = 8_000,
        max_seconds: float = 30,
        widths: Sequence[int] = (96,) * 4,
        kernel: int = 3,
        freeze: Freeze = "auto",
        lr_scale: float | str = "auto",
    ) -> None:
        super().__init__()
        self.front_end = LogMel(bands, highest, max_seconds)
        self.widths, self.kernel = list(widths), kernel
        apart = (torch.arange(bands) - torch.arange(bands)[:, None]) / BLUR
        self.register_buffer("_blur", (-apart.square() / 2).softmax(1), persistent=False)
        self.backbone = pyramid = Pyramid(bands, self.widths, kernel, norm=True)
        self.width = pyramid.width
        self.tune(freeze, lr_scale)

    def array(self, item: Any) -> np.ndarray:
        return self.front_end(as_sound(item, self.front_end.max_seconds)).values

    def features(self, batch: Tensor) -> Tensor:
        mask = steps_of(batch)
        x = ((batch - loudest(batch) + HEARD).clamp(min=0) / 20).nan_to_num()
        weights = (x.mean(1, keepdim=True).square() + 1e-6) * mask
        mean = (x * weights).sum(2, keepdim=True) / weights.sum(2, keepdim=True)
        return self.backbone((x - self._blur @ mean) * mask, weights)

    def description(self) -> dict[str, Any]:
        return asdict(self.front_end) | {"widths": self.widths, "kernel": self.kernel}


def as_sound(item: Any, max_seconds: float) -> Sound | Spectrogram:
    if isinstance(item, Sound | Spectrogram):
        return item
    if isinstance(item, str | os.PathLike | bytes):
        return read_sound(item if isinstance(item, bytes) else Path(item), max_seconds)
    if isinstance(item, Mapping) and {"array", "sampling_rate"} <= item.keys():  # as in `datasets`
        return Sound.of(item["array"], item["sampling_rate"])
    if isinstance(item, tuple | list) and len(item) == 2:
        return Sound.of(*item)
    raise Unreadable("it is neither a file nor a pair of samples and their rate")
