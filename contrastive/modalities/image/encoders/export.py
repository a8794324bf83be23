"""Writing an encoder for other programs."""

import json
import logging
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from contrastive.errors import import_extra
from contrastive.modalities.image.encoders.encoder import Encoder
from contrastive.modalities.image.encoders.resizing import portable_centre_crop
from contrastive.modalities.image.pixel_format import height_width, to_uint8
from contrastive.models.layers import Normalize
from contrastive.runtime.files import atomic_write

BANDS_VERSION = 2  # version 1 has no bands, intensity range or rectangular size


def export_onnx(encoder: Encoder, projector: nn.Module | None, path: Path) -> None:
    """With the preprocessing as metadata. With a `projector`, the graph gives unit vectors."""
    if projector is not None:
        whole = nn.Sequential(encoder.backbone, projector, Normalize())
        encoder = Encoder.from_description(whole, encoder.description())
    content = _as_onnx(encoder, _metadata(encoder))
    with atomic_write(path) as file:
        file.write(content)


def export_contents(encoder: Encoder) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors and the metadata of a .safetensors export."""
    weights = encoder.backbone.state_dict()
    plain = {k: v.cpu().clone(memory_format=torch.contiguous_format) for k, v in weights.items()}
    return plain, _metadata(encoder) | {"format": "pt"}


def _metadata(encoder: Encoder) -> dict[str, str]:
    is_plain = encoder.pixel_format.is_ordinary and isinstance(encoder.image_size, int)
    version = 1 if is_plain and encoder.bands == 3 else BANDS_VERSION  # the lowest that holds it
    described = encoder.description() | {"format_version": version}
    metadata = {key: json.dumps(value) for key, value in described.items()}
    return metadata | {"preprocessing": _preprocessing(encoder)}


def _takes_raw_values(encoder: Encoder) -> bool:
    """Whether the graph scales a file's own values, as any reader of pictures would not."""
    form = encoder.pixel_format
    return not isinstance(form.range, str) and not form.is_ordinary


def _preprocessing(encoder: Encoder) -> str:
    """The steps from a file to the backbone's input, in words."""
    form = encoder.pixel_format
    steps = ["RGB uint8" if encoder.bands == 3 else f"{encoder.bands} bands, uint8"]
    if _takes_raw_values(encoder):
        steps = ["map range to 0 to 255, clip and round"]
    if not isinstance(form.channels, str):
        steps.insert(0, "take the bands in channels")
    resize, crop = "resize the shorter side to image_size", "crop the centre square"
    if not isinstance(encoder.image_size, int):
        resize, crop = "resize to just cover image_size [height, width]", "crop the centre"
    how = encoder.resizing
    if how.squash or how.zoom != 1:
        verb = "stretch to" if how.squash else "resize to just cover"
        resize = f"{verb} {list(how.covered(encoder.image_size))} [height, width]"
        crop = "crop the centre to image_size"
    steps += [f"{resize} ({how.filter}{', antialiased' * (how.filter != 'nearest')})", crop]
    return "; ".join([*steps, "divide by 255", "subtract mean", "divide by std"])


class _Graph(nn.Module):
    """The encoder for uint8 (N, C, H, W) of its own size, or for a file's values at any size."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, images: Tensor) -> Tensor:
        encoder, form = self.encoder, self.encoder.pixel_format
        if not isinstance(form.channels, str):
            images = images[:, list(form.channels)]
        if images.is_floating_point():
            pixels = to_uint8(form.scale(images))
            images = portable_centre_crop(pixels, encoder.image_size, encoder.resizing)
        normalised = (images / 255 - encoder.mean) / encoder.std
        return encoder.backbone(normalised.expand(-1, encoder.bands, -1, -1))


def _as_onnx(encoder: Encoder, metadata: dict[str, str]) -> bytes:
    onnx = import_extra("onnx", "onnx")
    import_extra("onnxscript", "onnx")
    bands, dynamic = encoder.bands, {0: torch.export.Dim("batch")}
    if not isinstance(channels := encoder.pixel_format.channels, str):  # the graph picks them
        bands, dynamic[1] = max(channels) + 3, torch.export.Dim("bands", min=max(channels) + 1)
    example = torch.zeros(2, bands, *height_width(encoder.image_size), dtype=torch.uint8)
    if _takes_raw_values(encoder):  # their range comes before resizing, so the graph does both
        example = torch.zeros(2, bands, 37, 53)
        dynamic |= {2: torch.export.Dim("height", min=2), 3: torch.export.Dim("width", min=2)}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _Graph(encoder).eval(),
            (example,),
            input_names=["images"],
            output_names=["embeddings"],
            dynamic_shapes=(dynamic,),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():  # whose stack traces name local files
        node.metadata_props.clear()
    model = program.model_proto
    onnx.helper.set_model_props(model, metadata)
    return model.SerializeToString()  # one file, with the weights inside
