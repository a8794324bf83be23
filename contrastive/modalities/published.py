"""What a published model says beyond one encoder, and writing its two halves as one folder."""

import copy
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from contrastive.errors import UserError
from contrastive.modalities import huggingface
from contrastive.modality import modality_of
from contrastive.models.base import BaseEncoder
from contrastive.models.layers import Adapter, flatten_layers
from contrastive.models.lora import merged
from contrastive.models.tower import Tower
from contrastive.runs.checkpoints import find_checkpoint, read_checkpoint
from contrastive.runs.outputs import exported_folder
from contrastive.runtime.terminal import warn

APART = "Export each tower by itself, with tower=query and tower=key."


class Scale(NamedTuple):
    """logit = cosine / temperature + bias. A model that was trained by a softmax has no bias."""

    temperature: float
    bias: float | None = None


def published_kinds(name: str) -> list[str]:
    """The kinds of item that a model reads. Of two, the first is its query tower."""
    with huggingface.fetching(name := huggingface.locate(name)):
        return huggingface.kinds_of(name)


def published_option(name: str, trains: bool) -> str:
    """The option of `encoder=` that has the model's settings."""
    with huggingface.fetching(name := huggingface.locate(name)):
        if huggingface.is_static(name):
            return "static" if trains else "transformers"
        return "speech" if huggingface.kinds_of(name) == ["audio"] else "transformers"


def published_scale(name: str) -> Scale | None:
    """That of a model with two towers, such as CLIP."""
    return _scale(huggingface.locate(name)) if len(published_kinds(name)) == 2 else None


def saved_scale(path: str | os.PathLike[str]) -> Scale:
    """That of a run's head, as training left it."""
    file = find_checkpoint(Path(path))
    checkpoint = {} if file.suffix == ".safetensors" else read_checkpoint(file)
    if scale := checkpoint.get("scale"):
        return Scale(*scale)
    head = checkpoint.get("run", {}).get("settings", {}).get("head", {})
    if "temperature" not in head:
        raise UserError(
            f"{path} does not record a temperature. Give a run's folder in checkpoint=."
        )
    return Scale(head["temperature"])


def are_halves(encoders: Sequence[Any]) -> bool:
    """Whether these are the two towers of one model, which share a space already."""
    names = {encoder.half_of for encoder in encoders}
    return (
        len({encoder.kind for encoder in encoders}) == 2 and len(names) == 1 and None not in names
    )


def identity_projectors(encoders: Sequence[BaseEncoder], dropout: float = 0.0) -> list[nn.Module]:
    """For encoders that share a space: none or, if all are frozen, adapters that start at 0.

    A half gets one only if an export can fold it into the model's own last layer.
    """
    is_frozen = all(encoder.frozen for encoder in encoders)
    layers = [encoder.last_linear() for encoder in encoders]
    widths = [
        (layer and layer.out_features) if are_halves(encoders) else getattr(encoder, "width", None)
        for encoder, layer in zip(encoders, layers, strict=True)
    ]
    return [Adapter(width, dropout) if width and is_frozen else nn.Identity() for width in widths]


def _scale(name: str) -> Scale:
    with huggingface.fetching(name):
        model = huggingface.library().AutoModel.from_pretrained(name, trust_remote_code=False)
        bias = getattr(model, "logit_bias", None)
        return Scale(
            model.logit_scale.float().neg().exp().item(), None if bias is None else bias.item()
        )


@torch.no_grad()
def export_towers(towers: Sequence[Tower], scale: Scale, path: Path) -> None:
    """With the model's tokenizer, image processor, temperature and any bias."""
    if not are_halves([tower.encoder for tower in towers]):
        raise UserError(f"These towers are not the two halves of one published model. {APART}")
    name, halves = str(towers[0].encoder.half_of), list(map(_folded, towers))
    weights = {key: w for half in halves for key, w in half.backbone.model.state_dict().items()}
    with exported_folder(path, started_from=name) as folder, huggingface.fetching(name):
        whole = huggingface.library().AutoModel.from_config(halves[0].backbone.model.config)
        weights["logit_scale"] = torch.full_like(whole.logit_scale, -math.log(scale.temperature))
        if hasattr(whole, "logit_bias"):
            weights["logit_bias"] = torch.full_like(whole.logit_bias, scale.bias or 0)
        if hasattr(whole, "logit_bias") != (scale.bias is not None):
            warn(
                f"The run's head is not the loss that {name} was made for, so the exported logits "
                "rank as the run does, but are not its probabilities."
            )
        whole.load_state_dict(weights)
        whole.save_pretrained(folder)
        for half in halves:
            modality_of(half.kind).save_preprocessing(half, folder)


def _folded(tower: Tower) -> Any:
    """A plain encoder whose last linear layer has taken in the tower's adapter."""
    encoder = merged(tower.encoder)
    layers = [one for one in flatten_layers(tower.projector) if not isinstance(one, nn.Identity)]
    if not layers:
        return encoder
    last = (encoder := copy.deepcopy(encoder)).last_linear()
    if last is None or len(layers) > 1 or not isinstance(layers[0], Adapter):
        raise UserError(f"transformers has no place for this run's projector. {APART}")
    for parameter in last.parameters():
        parameter.copy_(layers[0].matrix() @ parameter)
    return encoder
