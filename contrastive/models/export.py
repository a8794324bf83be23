"""Writing an encoder or a tower for other programs."""

import json
from pathlib import Path

import torch
from safetensors.torch import save
from torch import Tensor

from contrastive.data.splits.recorded import RECORD_KEY, Record
from contrastive.errors import UserError
from contrastive.modality import modality_of
from contrastive.models.lora import merged
from contrastive.models.tower import Model, Tower, describe_encoder, describe_tower
from contrastive.runtime.files import atomic_write

TOWER_VERSION, EXPORT_VERSION = 2, 3  # version 3 holds an encoder of any kind, without a projector
PROBE_KEYS = "contrastive.probe."  # what probe.safetensors holds beyond an export
# The description is a tensor of JSON bytes: a tokenizer or an id table may outgrow the metadata.
DESCRIPTION_KEY = "description"


def export_tower(
    tower: Model, path: Path, int8: bool = False, record: Record | None = None
) -> None:
    """Export a tower, or an encoder alone, in the format that the path's extension selects.

    Any goes into a .safetensors file, which `load_encoder` reads. One for images or texts also goes
    into an .onnx file, for texts with `int8` weights if asked. For texts, any other name is a
    sentence-transformers folder. LoRA's adapters are merged. A .safetensors file keeps the `record`
    of what was trained on, so that no later probe is tested on that.
    """
    tower, modality, path = merged(tower), modality_of(tower.kind), Path(path)
    if int8 and path.suffix != ".onnx":
        raise UserError("int8 is for the .onnx file of a text model. Drop it, or name one.")
    if path.suffix == ".safetensors":
        tensors, metadata = export_contents(tower)
        content = save(tensors, metadata | ({RECORD_KEY: json.dumps(record)} if record else {}))
        with atomic_write(path) as file:
            file.write(content)
    else:
        modality.export(tower, path, int8)


def export_contents(model: Model) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors and metadata of a .safetensors export, of the lowest version that holds it."""
    if contents := modality_of(model.kind).export_contents(model := merged(model)):
        return contents
    weights = {
        key: value.cpu().clone(memory_format=torch.contiguous_format)
        for key, value in model.state_dict().items()
    }
    described = describe_tower(model, "") if isinstance(model, Tower) else describe_encoder(model)
    description = bytearray(json.dumps(described).encode())
    weights[DESCRIPTION_KEY] = torch.frombuffer(description, dtype=torch.uint8)
    return weights, {
        "format": "pt",
        "format_version": str(TOWER_VERSION if isinstance(model, Tower) else EXPORT_VERSION),
        "kind": json.dumps(model.kind),
        "preprocessing": f"see the tensor {DESCRIPTION_KEY}, which holds the bytes of a JSON text",
    }
