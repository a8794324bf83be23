"""Writing an encoder for other programs."""

import json
import logging
import warnings
from pathlib import Path

import torch
from safetensors.torch import save
from torch import Tensor, nn

from contrastive.encoders.encoder import Encoder
from contrastive.errors import UserError, import_extra
from contrastive.files import atomic_write

EXPORT_VERSION = 1
PREPROCESSING = (
    "RGB uint8; resize the shorter side to image_size (bilinear, antialiased); crop the centre "
    "square; divide by 255; subtract mean; divide by std"
)


def export_encoder(encoder: Encoder, path: Path) -> None:
    """Write .safetensors or .onnx, by the name's ending, with the preprocessing as metadata."""
    described = encoder.description() | {"format_version": EXPORT_VERSION}
    metadata = {key: json.dumps(value) for key, value in described.items()}
    metadata["preprocessing"] = PREPROCESSING
    if path.suffix == ".safetensors":
        weights = encoder.backbone.state_dict()
        plain = {
            k: v.cpu().clone(memory_format=torch.contiguous_format) for k, v in weights.items()
        }
        content = save(plain, metadata | {"format": "pt"})
    elif path.suffix == ".onnx":
        content = _as_onnx(encoder, metadata)
    else:
        raise UserError(f"Cannot tell the format of {path}. End it in .safetensors or .onnx.")
    with atomic_write(path) as file:
        file.write(content)


class _OnSquares(nn.Module):
    """The encoder from the point where images are uint8 (N, 3, image_size, image_size)."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, images: Tensor) -> Tensor:
        return self.encoder.backbone((images / 255 - self.encoder.mean) / self.encoder.std)


def _as_onnx(encoder: Encoder, metadata: dict[str, str]) -> bytes:
    onnx = import_extra("onnx", "onnx")
    import_extra("onnxscript", "onnx")
    example = torch.zeros(2, 3, encoder.image_size, encoder.image_size, dtype=torch.uint8)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _OnSquares(encoder).eval(),
            (example,),
            input_names=["images"],
            output_names=["embeddings"],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    onnx.helper.set_model_props(model, metadata)
    return model.SerializeToString()  # one file, with the weights inside
