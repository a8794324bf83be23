"""Encoders of images, texts, vectors and ids; projectors; the momentum encoder; saved encoders."""

from contrastive.encoders.backbones import from_timm, from_torchvision, small_cnn
from contrastive.encoders.base import BaseEncoder, ItemEncoder
from contrastive.encoders.encoder import Encoder
from contrastive.encoders.ids import IdEncoder
from contrastive.encoders.loading import load_encoder
from contrastive.encoders.mlp import MLP
from contrastive.encoders.momentum import MomentumCopy
from contrastive.encoders.text import TextEncoder, text_encoder
from contrastive.encoders.tower import Tower, describe_tower
from contrastive.encoders.tower_export import export_tower
from contrastive.encoders.vectors import VectorEncoder
from contrastive.encoders.vision import from_transformers
from contrastive.pixel_format import PixelFormat

__all__ = [
    "MLP",
    "BaseEncoder",
    "Encoder",
    "IdEncoder",
    "ItemEncoder",
    "MomentumCopy",
    "PixelFormat",
    "TextEncoder",
    "Tower",
    "VectorEncoder",
    "describe_tower",
    "export_tower",
    "from_timm",
    "from_torchvision",
    "from_transformers",
    "load_encoder",
    "small_cnn",
    "text_encoder",
]
