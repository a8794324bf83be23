"""Getting an encoder or a tower back from a run, a checkpoint or an export."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from contrastive.errors import UserError
from contrastive.modalities.image.encoders.backbones import FAMILIES, rebuild
from contrastive.modalities.image.encoders.encoder import Encoder, bands_of
from contrastive.modalities.image.encoders.export import DESCRIBED, EXPORT_VERSION, PROBE_KEYS
from contrastive.modalities.image.pixel_format import PixelFormat
from contrastive.models.base import BaseEncoder
from contrastive.models.custom import CustomEncoder
from contrastive.models.export import TOWER_KEY
from contrastive.models.layers import rebuild_layers
from contrastive.models.tower import ITEM_ENCODERS, TOWERS, Tower
from contrastive.runs.checkpoints import check_version, find_checkpoint, read_checkpoint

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


class TowerNeeded(UserError):
    """The file holds two towers, and neither was named."""


def load_encoder(
    path: str | os.PathLike[str],
    backbone: nn.Module | None = None,
    *,
    tower: str | None = None,
    projector: nn.Module | None = None,
) -> Any:
    """The trained encoder, on the CPU and in eval mode. No code named by the file is ever run.

    Args:
        path: a run's folder, a checkpoint, or an exported .safetensors file.
        backbone: your own architecture, if the run used one. It receives the weights.
        tower: "query" or "key", for a run on pairs whose two towers differ.
        projector: the same as `backbone`, for a tower with a projector of your own design.

    Returns an `Encoder`, which maps images (N, C, H, W), or a list of (C, H, W), to features
    (N, D). They are uint8 or, after training on images of over 8 bits, the files' raw values.
    For a run on pairs it returns a `Tower`, which maps items to unit vectors.
    """
    file = find_checkpoint(Path(path))
    if tower not in (None, *TOWERS):
        raise UserError(f"tower must be query or key, not {tower!r}.")
    model: Encoder | Tower
    try:
        read = _read_export if file.suffix == ".safetensors" else _read_run
        saved, weights = read(file, tower)
        if "kind" in saved:
            model = _tower(saved, backbone, projector, file)
        elif tower is None:
            model = _image_encoder(saved, backbone, file)
        else:
            raise UserError(f"{file} was not trained on pairs, and has no towers. Drop tower=.")
    except (KeyError, TypeError, json.JSONDecodeError, SafetensorError) as error:
        raise UserError(f"{file} is damaged ({error!r}). Restore it from a copy.") from error
    try:
        (model if isinstance(model, Tower) else model.backbone).load_state_dict(weights)
    except RuntimeError as error:
        reason = " ".join(str(error).split())[:300]
        raise UserError(
            f"The weights in {file} do not fit this backbone. Use the architecture that was "
            f"trained. ({reason})"
        ) from error
    encoder = model.encoder if isinstance(model, Tower) else model
    encoder.pretrained, encoder.tuned = True, False  # for a run that starts from it
    return model.eval()


def load_towers(path: str | os.PathLike[str]) -> dict[str, Any]:
    """What a file offers for "query" and for "key". A single encoder or tower serves for both."""
    file = find_checkpoint(Path(path))
    towers = None if file.suffix == ".safetensors" else read_checkpoint(file).get("towers")
    if towers and towers["query"]["prefix"] != towers["key"]["prefix"]:
        return {tower: load_encoder(file, tower=tower) for tower in TOWERS}
    return dict.fromkeys(TOWERS, load_encoder(file))


def saved_pixel_format(path: str | os.PathLike[str], tower: str | None) -> PixelFormat | None:
    """That of the file's image encoder (of `tower`, if there are two), without building it."""
    file = find_checkpoint(Path(path))
    read = _read_export if file.suffix == ".safetensors" else _read_run
    for name in [tower] if tower in TOWERS else TOWERS:
        with suppress(
            KeyError, TypeError, json.JSONDecodeError, SafetensorError
        ):  # told on loading
            saved = read(file, name)[0]
            if saved.get("kind", "image") == "image":
                saved = saved.get("encoder", saved)
                return PixelFormat.from_description(saved, bands_of(saved["mean"]))
    return None


def _image_encoder(saved: dict[str, Any], backbone: nn.Module | None, file: Path) -> Encoder:
    architecture, size = saved["architecture"], saved["image_size"]
    if backbone is None:
        if architecture is None or architecture["family"] not in FAMILIES:
            raise BackboneNeeded(file, size)
        backbone = rebuild(architecture, size).backbone
    return Encoder.from_description(backbone, saved)


def _tower(saved: dict[str, Any], backbone: Any, projector: nn.Module | None, file: Path) -> Tower:
    own = {"backbone": (saved["encoder"], backbone), "projector": (saved["projector"], projector)}
    for argument, (described, given) in own.items():
        if described is None and given is None:
            raise UserError(
                f"{file} holds the weights of a user's own module, which is never imported from a "
                f"file. Pass it in: load_encoder(path, tower=..., {argument}=...)."
            )
    if saved["encoder"] is None:  # the user's is a whole encoder, since only it can read the items
        encoder = backbone if isinstance(backbone, BaseEncoder) else CustomEncoder(backbone)
    elif saved["kind"] == "image":
        encoder = _image_encoder(saved["encoder"], backbone, file)
    else:
        encoder = ITEM_ENCODERS[saved["kind"]].rebuild(saved["encoder"])
    return Tower(encoder, rebuild_layers(saved["projector"]) if projector is None else projector)


def _read_run(file: Path, tower: str | None) -> tuple[dict[str, Any], dict[str, Tensor]]:
    checkpoint = read_checkpoint(file)
    if towers := checkpoint.get("towers"):
        if tower is None and towers["query"]["prefix"] != towers["key"]["prefix"]:
            raise TowerNeeded(f"{file} holds two towers. Choose one with tower=query or tower=key.")
        saved = towers[tower or "query"]
        prefix = saved["prefix"]
    else:
        saved, prefix = checkpoint["encoder"], BACKBONE_KEYS
    weights = checkpoint["state_dict"].items()
    return saved, {key.removeprefix(prefix): w for key, w in weights if key.startswith(prefix)}


def _read_export(file: Path, _: str | None) -> tuple[dict[str, Any], dict[str, Tensor]]:
    with safe_open(file, "pt") as export:
        metadata = export.metadata() or {}
        check_version(json.loads(metadata.get("format_version", "null")), EXPORT_VERSION, file)
        keys = [key for key in export.keys() if not key.startswith(PROBE_KEYS)]  # noqa: SIM118
        weights = {key: export.get_tensor(key) for key in keys}
    if TOWER_KEY in weights:
        return json.loads(weights.pop(TOWER_KEY).numpy().tobytes()), weights
    return {key: json.loads(metadata[key]) for key in DESCRIBED if key in metadata}, weights
