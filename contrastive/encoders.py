"""Encoders of every kind of item; projectors; the momentum encoder; saved encoders."""

from contrastive.evaluation.principal import with_pca
from contrastive.modalities.audio.encoder import AudioEncoder
from contrastive.modalities.audio.speech import SpeechEncoder, speech_encoder
from contrastive.modalities.id.encoder import IdEncoder
from contrastive.modalities.id.hybrid import hybrid_encoder
from contrastive.modalities.ids.encoder import IdListEncoder
from contrastive.modalities.image.encoders.backbones import (
    from_timm,
    from_torchvision,
    plain_cnn,
    small_cnn,
)
from contrastive.modalities.image.encoders.encoder import Encoder
from contrastive.modalities.image.encoders.published import from_transformers
from contrastive.modalities.image.pixel_format import PixelFormat
from contrastive.modalities.row.encoder import RowEncoder
from contrastive.modalities.series.encoder import SeriesEncoder
from contrastive.modalities.text.encoder import TextEncoder, text_encoder
from contrastive.modalities.text.static import static_encoder
from contrastive.modalities.vector.encoder import VectorEncoder
from contrastive.modality import transformers_encoder
from contrastive.models.base import BaseEncoder, ItemEncoder
from contrastive.models.export import export_tower
from contrastive.models.layers import MLP
from contrastive.models.loading import load_encoder
from contrastive.models.momentum import MomentumCopy
from contrastive.models.tower import Tower, describe_tower

__all__ = [
    "MLP",
    "AudioEncoder",
    "BaseEncoder",
    "Encoder",
    "IdEncoder",
    "IdListEncoder",
    "ItemEncoder",
    "MomentumCopy",
    "PixelFormat",
    "RowEncoder",
    "SeriesEncoder",
    "SpeechEncoder",
    "TextEncoder",
    "Tower",
    "VectorEncoder",
    "describe_tower",
    "export_tower",
    "from_timm",
    "from_torchvision",
    "from_transformers",
    "hybrid_encoder",
    "load_encoder",
    "plain_cnn",
    "small_cnn",
    "speech_encoder",
    "static_encoder",
    "text_encoder",
    "transformers_encoder",
    "with_pca",
]
