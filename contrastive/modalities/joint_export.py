"""Writing the two towers of a model such as CLIP as one folder that transformers loads."""

import copy
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from contrastive.errors import UserError
from contrastive.modalities import huggingface
from contrastive.modalities.published import Scale, are_halves
from contrastive.modality import modality_of
from contrastive.models.layers import Adapter, flatten_layers
from contrastive.models.lora import merged
from contrastive.models.tower import Tower
from contrastive.runs.outputs import exported_folder
from contrastive.runtime.terminal import warn

APART = "Export each tower by itself, with tower=query and tower=key."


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
