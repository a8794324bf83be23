"""Writing one tower of a pairs model for other programs."""

import json
from pathlib import Path

import torch
from safetensors.torch import save
from torch import nn

from contrastive.errors import UserError
from contrastive.modalities.image.encoders.encoder import Encoder
from contrastive.modalities.image.encoders.export import EXPORT_VERSION, export_encoder
from contrastive.modalities.text.encoder import TextEncoder
from contrastive.modalities.text.sentence_export import export_sentence_model
from contrastive.models.layers import Normalize
from contrastive.models.tower import Tower, describe_tower
from contrastive.runtime.files import atomic_write

# The description is a tensor of JSON bytes: a tokenizer or an id table may outgrow the metadata.
TOWER_KEY = "description"


def export_tower(tower: Tower, path: Path) -> None:
    """Export the tower in the format that the path's extension selects.

    Any tower goes into a .safetensors file, which `load_encoder` reads. An image tower also goes
    into an .onnx file. For a text tower, any other name is a sentence-transformers folder.
    """
    encoder = tower.encoder
    if path.suffix == ".safetensors":
        content = _as_safetensors(tower)
        with atomic_write(path) as file:
            file.write(content)
    elif isinstance(encoder, Encoder) and path.suffix == ".onnx":
        whole = nn.Sequential(encoder.backbone, tower.projector, Normalize())
        export_encoder(Encoder.from_description(whole, encoder.description()), path)
    elif isinstance(encoder, TextEncoder) and path.suffix != ".onnx":
        export_sentence_model(encoder, tower.projector, path)
    else:
        other = {"image": " or .onnx", "text": ", or name a folder"}.get(tower.kind, "")
        raise UserError(
            f"This {tower.kind} tower cannot be written to {path}. "
            f"End the name in .safetensors{other}."
        )


def _as_safetensors(tower: Tower) -> bytes:
    weights = {
        key: value.cpu().clone(memory_format=torch.contiguous_format)
        for key, value in tower.state_dict().items()
    }
    description = bytearray(json.dumps(describe_tower(tower, "")).encode())
    weights[TOWER_KEY] = torch.frombuffer(description, dtype=torch.uint8)
    metadata = {
        "format": "pt",
        "format_version": str(EXPORT_VERSION),
        "kind": json.dumps(tower.kind),
        "preprocessing": f"see the tensor {TOWER_KEY}, which holds the bytes of a JSON text",
    }
    return save(weights, metadata)
