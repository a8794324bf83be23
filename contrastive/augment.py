"""Augmentation of whole batches, on any device, with separate parameters for each item."""

from contrastive.data.views import ItemViews
from contrastive.modalities.audio.views import (
    BackgroundNoise,
    BandWarp,
    Equalizer,
    Microphone,
    spectrogram_crop,
    waveform_crop,
)
from contrastive.modalities.image.augment.colour import (
    ColorJitter,
    Erase,
    GaussianBlur,
    GaussianNoise,
    Grayscale,
    Solarize,
)
from contrastive.modalities.image.augment.geometry import (
    Affine,
    CenterCrop,
    Flip,
    QuarterTurn,
    ResizedCrop,
)
from contrastive.modalities.image.augment.operation import Operation
from contrastive.modalities.image.augment.views import PerImage, Views
from contrastive.modalities.series.views import Jitter, TimeCrop
from contrastive.modalities.vector.corruption import Corruption

__all__ = [
    "Affine",
    "BackgroundNoise",
    "BandWarp",
    "CenterCrop",
    "ColorJitter",
    "Corruption",
    "Equalizer",
    "Erase",
    "Flip",
    "GaussianBlur",
    "GaussianNoise",
    "Grayscale",
    "ItemViews",
    "Jitter",
    "Microphone",
    "Operation",
    "PerImage",
    "QuarterTurn",
    "ResizedCrop",
    "Solarize",
    "TimeCrop",
    "Views",
    "spectrogram_crop",
    "waveform_crop",
]
