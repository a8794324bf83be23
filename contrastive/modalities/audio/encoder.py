"""An encoder for sounds of any rate and length."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from contrastive.data.decoded import Unreadable
from contrastive.modalities.audio.sound import LogMel, Sound, Spectrogram, read_sound
from contrastive.modalities.audio.views import loudest
from contrastive.modalities.series.encoder import PaddingEncoder, Pyramid, each
from contrastive.modalities.series.series import steps_of
from contrastive.models.freezing import Freeze
from contrastive.runtime.terminal import warn

HEARD = 50.0  # dB below the loudest; what is fainter is mostly the noise of a room or a format
BLUR = 2.0  # bands


class AudioEncoder(PaddingEncoder):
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

    kind = "audio"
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
        self.log_mel = LogMel(bands, highest, max_seconds)
        self.widths, self.kernel = list(widths), kernel
        apart = (torch.arange(bands) - torch.arange(bands)[:, None]) / BLUR
        self.register_buffer("_blur", (-apart.square() / 2).softmax(1), persistent=False)
        self.backbone = pyramid = Pyramid(bands, self.widths, kernel, norm=True)
        self.width = pyramid.width
        self.tune(freeze, lr_scale)

    def array(self, item: Any) -> np.ndarray:
        return self._spectrogram(item).values

    def forward(self, items: Any) -> Tensor:
        spectrograms = each(self._spectrogram, items)
        for notice in self.notices(spectrograms):
            warn(notice)
        return super().forward(spectrograms)

    def features(self, batch: Tensor) -> Tensor:
        mask = steps_of(batch)
        x = ((batch - loudest(batch) + HEARD).clamp(min=0) / 20).nan_to_num()
        weights = (x.mean(1, keepdim=True).square() + 1e-6) * mask
        mean = (x * weights).sum(2, keepdim=True) / weights.sum(2, keepdim=True)
        return self.backbone((x - self._blur @ mean) * mask, weights)

    def notices(self, items: Any) -> list[str]:
        most = self.log_mel.max_seconds
        is_cut = any(as_sound(item, most).seconds > most for item in items)
        notice = f"only the first {most:g} s of a sound are heard. Raise encoder.max_seconds."
        return [notice] if is_cut else []

    def description(self) -> dict[str, Any]:
        return asdict(self.log_mel) | {"widths": self.widths, "kernel": self.kernel}

    def _spectrogram(self, item: Any) -> Spectrogram:
        return self.log_mel(as_sound(item, self.log_mel.max_seconds))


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
