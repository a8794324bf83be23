"""Augmentation of whole batches, on any device, with separate parameters for each image."""

from contrastive.augment.colour import ColorJitter, Grayscale, Solarize
from contrastive.augment.crop import CenterCrop, ResizedCrop
from contrastive.augment.damage import Erase, GaussianBlur, GaussianNoise
from contrastive.augment.operation import Operation
from contrastive.augment.per_image import PerImage
from contrastive.augment.views import Views
from contrastive.augment.warp import Affine, Flip

__all__ = [
    "Affine",
    "CenterCrop",
    "ColorJitter",
    "Erase",
    "Flip",
    "GaussianBlur",
    "GaussianNoise",
    "Grayscale",
    "Operation",
    "PerImage",
    "ResizedCrop",
    "Solarize",
    "Views",
]
