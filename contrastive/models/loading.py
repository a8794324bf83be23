"""Getting an encoder or a tower back from a run, a checkpoint or an export."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from contrastive.data.splits.recorded import RECORD_KEY
from contrastive.errors import UserError
from contrastive.modality import modality_of
from contrastive.models.base import BaseEncoder, CustomEncoder
from contrastive.models.export import DESCRIPTION_KEY, EXPORT_VERSION, PROBE_KEYS
from contrastive.models.layers import rebuild_layers
from contrastive.models.lora import merged_weights
from contrastive.models.tower import TOWERS, Model, Tower, encoder_of
from contrastive.runs.checkpoints import check_version, find_checkpoint, read_checkpoint
from contrastive.runs.migrate import FIRST_KIND

ENCODER_KEYS = "learner.network.encoder."
PLAIN_TEXTS = ("format", "preprocessing", RECORD_KEY)  # the other metadata describes an encoder
Saved = tuple[
    dict[str, Any], dict[str, Tensor]
]  # a description, and the weights of what it describes


class TowerNeeded(UserError):
    """The file holds two towers, and neither was named."""


class PromptNeeded(TowerNeeded):
    """The file holds one tower with a prompt for each side, and neither was named."""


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
    The encoder of another kind takes a list of its items, such as texts. For a run on pairs it
    returns a `Tower`, which maps items to unit vectors.
    """
    file = find_checkpoint(Path(path))
    if tower not in (None, *TOWERS):
        raise UserError(f"tower must be query or key, not {tower!r}.")
    with _damage_explained(file):
        saved, weights = _read(file, tower)
        if tower is not None and "projector" not in saved:
            raise UserError(f"{file} was not trained on pairs, and has no towers. Drop tower=.")
        model = rebuild_model(saved, file, backbone, projector)
    holder = _holder(model)
    try:
        holder.load_state_dict(merged_weights(weights, holder))
    except RuntimeError as error:
        reason = " ".join(str(error).split())[:300]
        raise UserError(
            f"The weights in {file} do not fit this backbone. Use the architecture that was "
            f"trained. ({reason})"
        ) from error
    encoder = encoder_of(model)
    encoder.pretrained, encoder.tuned = True, False  # for a run that starts from it
    return model.eval()


def saved_kinds(path: str | os.PathLike[str]) -> dict[str | None, str]:
    """What each of a file's two towers reads, without building them. A lone model is under None."""
    file = find_checkpoint(Path(path))
    with _damage_explained(file):
        if file.suffix == ".safetensors":
            with safe_open(file, "pt") as export:
                return {None: json.loads((export.metadata() or {}).get("kind", f'"{FIRST_KIND}"'))}
        checkpoint = read_checkpoint(file)
        towers = checkpoint.get("towers") or {None: {"kind": checkpoint.get("kind", FIRST_KIND)}}
        return {name: tower["kind"] for name, tower in towers.items()}


def saved_family(path: str | os.PathLike[str]) -> str:
    """The `family` of the encoder in a file, or of its key tower, without building it."""
    file = find_checkpoint(Path(path))
    with _damage_explained(file):
        described = _read(file, "key")[0]["encoder"] or {}
    return (described.get("architecture") or {}).get("family") or described.get("variant", "")


def saved_digests(path: str | os.PathLike[str]) -> list[str]:
    """A digest of the weights of each encoder or tower in a file. An export's equals its run's."""
    file = find_checkpoint(Path(path))
    return [_digest(_read(file, tower)[1]) for tower in saved_kinds(file)]


def weights_digest(model: Model) -> str:
    """As `saved_digests`, of a model in memory."""
    return _digest(_holder(model).state_dict())


def load_towers(path: str | os.PathLike[str]) -> dict[str, Any]:
    """What a file offers for "query" and for "key". A single encoder or tower serves for both."""
    try:
        return dict.fromkeys(TOWERS, load_encoder(path))
    except PromptNeeded:  # it stays one tower, and `for_side` gives each side its prompt
        return dict.fromkeys(TOWERS, load_encoder(path, tower="query"))
    except TowerNeeded:
        return {tower: load_encoder(path, tower=tower) for tower in TOWERS}


def rebuild_model(
    saved: dict[str, Any], file: Path, backbone: Any = None, projector: nn.Module | None = None
) -> Model:
    """What `describe_tower` or `describe_encoder` described in `file`, with new weights."""
    if saved["encoder"] is not None:
        encoder = modality_of(saved["kind"], is_required=True).rebuild(
            saved["encoder"], backbone, file
        )
    elif backbone is None:
        raise _own_module(file, "backbone")
    else:  # the user's is a whole encoder, since only it can read the items
        encoder = backbone if isinstance(backbone, BaseEncoder) else CustomEncoder(backbone)
    if "projector" not in saved:
        return encoder
    if projector is None and saved["projector"] is None:
        raise _own_module(file, "projector")
    return Tower(encoder, rebuild_layers(saved["projector"]) if projector is None else projector)


def _holder(model: Model) -> nn.Module:
    """The part whose state a file holds."""
    if isinstance(model, Tower):
        return model
    return model.get_submodule(model.saved_part)


def _digest(weights: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for _, tensor in sorted(weights.items()):
        if isinstance(tensor, Tensor):  # and not a module's extra state
            digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()[:32]


def _own_module(file: Path, argument: str) -> UserError:
    return UserError(
        f"{file} holds the weights of a user's own module, which is never imported from a file. "
        f"Pass it in: load_encoder(path, tower=..., {argument}=...)."
    )


@contextmanager
def _damage_explained(file: Path) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, json.JSONDecodeError, SafetensorError) as error:
        raise UserError(f"{file} is damaged ({error!r}). Restore it from a copy.") from error


def _read(file: Path, tower: str | None) -> Saved:
    return _read_export(file) if file.suffix == ".safetensors" else _read_run(file, tower)


def _read_run(file: Path, tower: str | None) -> Saved:
    checkpoint = read_checkpoint(file)
    if towers := checkpoint.get("towers"):
        if tower is None and towers["query"]["prefix"] != towers["key"]["prefix"]:
            raise TowerNeeded(f"{file} holds two towers. Choose one with tower=query or tower=key.")
        if tower is None and towers["query"] != towers["key"]:
            raise PromptNeeded(
                f"{file} has a prompt for each side. Choose one with tower=query or tower=key."
            )
        saved = towers[tower or "query"]
        prefix = saved["prefix"]
    else:
        saved = {"kind": checkpoint.get("kind", FIRST_KIND), "encoder": checkpoint["encoder"]}
        part = getattr(modality_of(saved["kind"]).encoder_class, "saved_part", "")
        prefix = ENCODER_KEYS + (part and f"{part}.")
    weights = checkpoint["state_dict"].items()
    return saved, {key.removeprefix(prefix): w for key, w in weights if key.startswith(prefix)}


def _read_export(file: Path) -> Saved:
    with safe_open(file, "pt") as export:
        metadata = export.metadata() or {}
        check_version(json.loads(metadata.get("format_version", "null")), EXPORT_VERSION, file)
        keys = [key for key in export.keys() if not key.startswith(PROBE_KEYS)]  # noqa: SIM118
        weights = {key: export.get_tensor(key) for key in keys}
    if DESCRIPTION_KEY in weights:
        return json.loads(weights.pop(DESCRIPTION_KEY).numpy().tobytes()), weights
    described = {key: json.loads(text) for key, text in metadata.items() if key not in PLAIN_TEXTS}
    return {"kind": FIRST_KIND, "encoder": described}, weights
