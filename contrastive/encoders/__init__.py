"""Backbones, the projector and predictor, the momentum copy, and encoders as files."""

from contrastive.encoders.backbones import from_timm, from_torchvision, small_cnn
from contrastive.encoders.encoder import Encoder
from contrastive.encoders.loading import load_encoder
from contrastive.encoders.mlp import MLP
from contrastive.encoders.momentum import MomentumCopy

__all__ = [
    "MLP",
    "Encoder",
    "MomentumCopy",
    "from_timm",
    "from_torchvision",
    "load_encoder",
    "small_cnn",
]
