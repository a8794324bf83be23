"""Building the encoder of a pairs run's query or key tower from its config group."""

import inspect
from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf
from torch import nn

from contrastive.cli.build import build
from contrastive.errors import UserError
from contrastive.modalities.image.encoders.encoder import Encoder
from contrastive.modalities.image.encoders.vision import from_transformers
from contrastive.modalities.text.encoder import text_encoder
from contrastive.models.base import BaseEncoder
from contrastive.seeds import derive_seed

DEFAULTS = {
    "text": {"_target_": "contrastive.encoders.text_encoder"},
    "vector": {"_target_": "contrastive.encoders.VectorEncoder.standardizing"},
    "id": {"_target_": "contrastive.encoders.IdEncoder"},
}
OPTIONS = {
    "image": "transformers, timm, torchvision, resnet18 or small_cnn",
    "text": "transformers",
    "vector": "mlp",
    "id": "ids",
}
INPUT_KINDS = {"vectors": "vector", "ids": "id", "image_size": "image"}  # by a factory's argument


def make_tower_encoder(
    config: DictConfig, side: str, kind: str, items: Any = None, image_size: Any = None
) -> BaseEncoder:
    """The encoder that `query_encoder` or `key_encoder` describes, for a column of this kind.

    A factory with an argument named `kind`, `ids`, `vectors` or `image_size` is given it.

    Args:
        side: "query" or "key".
        items: the column's training ids or vectors, which set the encoder's shape.
        image_size: for a column of images, unless the group sets its own.
    """
    group = f"{side}_encoder"
    settings = _settings(config, group, kind)
    if settings.get("image_size") == "auto":
        settings["image_size"] = image_size
    factory = build(settings, _partial_=True)
    takes = inspect.signature(factory.func).parameters
    if "kind" in takes:
        kinds = {"image", "text"} if factory.func is transformers_encoder else {kind}
    else:
        kinds = {INPUT_KINDS[name] for name in takes if name in INPUT_KINDS} or {kind}
    if kind not in kinds:
        raise _wrong_kind(side, kind, " or ".join(sorted(kinds)))
    facts = {"kind": kind, "ids": items, "vectors": items}
    torch.manual_seed(derive_seed(config.seed, group))
    try:
        encoder = factory(**{name: value for name, value in facts.items() if name in takes})
    except TypeError as error:
        raise UserError(f"{error}. Check the settings under {group}.") from error
    if kind == "image" and isinstance(encoder, nn.Module) and not isinstance(encoder, BaseEncoder):
        encoder = Encoder(encoder, image_size)
    if not isinstance(encoder, BaseEncoder):
        raise UserError(f"{group} must build an encoder, not a {type(encoder).__name__}.")
    if encoder.kind != kind:
        raise _wrong_kind(side, kind, encoder.kind)
    return encoder


def transformers_encoder(
    kind: str, image_size: Any, max_length: int | None, dropout: float | None, **options: Any
) -> BaseEncoder:
    """A Hugging Face model for a column of images or of texts."""
    if kind == "text":
        return text_encoder(max_length=max_length, dropout=dropout, **options)
    if max_length is not None or dropout is not None:
        raise UserError("max_length and dropout are settings of text models. Leave them null.")
    return from_transformers(image_size, **options)


def _settings(config: DictConfig, group: str, kind: str) -> dict[str, Any]:
    """The group's settings. `auto` names no factory, and takes the default one for the kind."""
    own: Any = OmegaConf.to_container(config[group], resolve=True, throw_on_missing=True)
    if "_target_" in own:
        return own
    default: Any = DEFAULTS.get(kind) or OmegaConf.to_container(config.encoder, resolve=True)
    return (
        default
        | {key: value for key, value in own.items() if value != "auto"}
        | ({"image_size": "auto"} if "image_size" in default else {})
    )


def _wrong_kind(side: str, kind: str, reads: str) -> UserError:
    return UserError(
        f"{side}_encoder takes {reads} inputs, but the {side} column holds {kind}s. Use "
        f"{side}_encoder={OPTIONS[kind]}, or set data.{side}_kind."
    )
