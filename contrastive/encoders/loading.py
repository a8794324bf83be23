"""Getting an encoder back from a run, a checkpoint or an export."""

import json
import os
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from contrastive.checkpoints import check_version, find_checkpoint, read_checkpoint
from contrastive.encoders.backbones import FAMILIES, rebuild
from contrastive.encoders.encoder import Encoder
from contrastive.encoders.export import DESCRIBED, EXPORT_VERSION
from contrastive.errors import UserError

BACKBONE_KEYS = "learner.network.encoder.backbone."


class BackboneNeeded(UserError):
    """The file holds the weights of a user's own architecture."""

    def __init__(self, file: Path, image_size: int | list[int]) -> None:
        super().__init__(
            f"{file} holds the weights of a user's own architecture, which is never imported from "
            "a file. Pass it in: load_encoder(path, backbone=...), or encoder=YOURS on the "
            "command line."
        )
        self.image_size = image_size


def load_encoder(path: str | os.PathLike[str], backbone: nn.Module | None = None) -> Encoder:
    """The trained encoder, on the CPU and in eval mode. No code named by the file is ever run.

    Args:
        path: a run's folder, a checkpoint, or an exported .safetensors file.
        backbone: your own architecture, if the run used one. It receives the weights.

    Returns a module that maps images (N, C, H, W), or a list of (C, H, W), to features (N, D).
    They are uint8 or, after training on deeper images, the values that the files hold.
    """
    file = find_checkpoint(Path(path))
    try:
        saved, weights = _read_export(file) if file.suffix == ".safetensors" else _read_run(file)
        architecture, size = saved["architecture"], saved["image_size"]
        if backbone is None:
            if architecture is None or architecture["family"] not in FAMILIES:
                raise BackboneNeeded(file, size)
            backbone = rebuild(architecture, size).backbone
        encoder = Encoder.from_description(backbone, saved)
    except (KeyError, TypeError, json.JSONDecodeError, SafetensorError) as error:
        raise UserError(f"{file} is damaged ({error!r}). Restore it from a copy.") from error
    try:
        backbone.load_state_dict(weights)
    except RuntimeError as error:
        reason = " ".join(str(error).split())[:300]
        raise UserError(
            f"The weights in {file} do not fit this backbone. Use the architecture that was "
            f"trained. ({reason})"
        ) from error
    return encoder.eval()


def _read_run(file: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    checkpoint = read_checkpoint(file)
    return checkpoint["encoder"], {
        key.removeprefix(BACKBONE_KEYS): value
        for key, value in checkpoint["state_dict"].items()
        if key.startswith(BACKBONE_KEYS)
    }


def _read_export(file: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    with safe_open(file, "pt") as export:
        metadata = export.metadata() or {}
        check_version(json.loads(metadata.get("format_version", "null")), EXPORT_VERSION, file)
        saved = {key: json.loads(metadata[key]) for key in DESCRIBED if key in metadata}
        return saved, {key: export.get_tensor(key) for key in export.keys()}  # noqa: SIM118
