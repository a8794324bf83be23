"""A module's parts in its checkpoint: described when it is saved, and rebuilt when it is loaded."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning.plugins import TorchCheckpointIO

from contrastive.errors import UserError
from contrastive.models.base import BaseEncoder
from contrastive.models.layers import describe_layers, rebuild_layers
from contrastive.models.loading import rebuild_model
from contrastive.models.tower import describe_encoder, encoder_of
from contrastive.runs.migrate import FIRST_KIND
from contrastive.runtime.recorded import OWN, describe, is_built_in, rebuild

LAYERS = ("projector", "predictor")
# A subclass's constructor may take any arguments, so the checkpoint cannot be passed through it.
_LOADING: ContextVar[Mapping[str, Any]] = ContextVar("checkpoint")


def describe_parts(module: Any) -> dict[str, Any]:
    """As plain values, under the module's keywords. A default that is not built in is left out."""
    learner, given = module.learner, module.given_parts
    parts = {name: getattr(learner, name) for name in ("head", "noise", "pairing")}
    parts |= {"optimizer": module.make_optimizer, "schedule": module.schedule}
    parts |= {name: given[name] for name in ("views", "momentum", "widths")}
    if parts["views"] is None and is_built_in(describe(learner.views)):
        parts["views"] = learner.views
    projectors = [  # without the pooling that an encoder puts before its projector
        tower.projector[1] if tower.encoder.projector_input() else tower.projector
        for tower in dict.fromkeys(learner.towers)
    ]
    layers = {
        "projector": projectors,
        "predictor": [learner.predictor] if learner.predictor else [],
    }
    return describe(parts) | {
        name: [describe_layers(part) or {OWN: type(part).__name__} for part in modules]
        for name, modules in layers.items()
    }


@contextmanager
def loading(source: Any, weights_only: bool) -> Iterator[Mapping[str, Any]]:
    """Meanwhile a new module takes the parts that it is not given from this checkpoint."""
    if hasattr(source, "read"):
        place = source.tell()
        checkpoint = torch.load(source, "cpu", weights_only=weights_only)
        source.seek(place)
    else:
        checkpoint = TorchCheckpointIO().load_checkpoint(source, weights_only=weights_only)
    checkpoint = {
        k: v for k, v in checkpoint.items() if k not in ("state_dict", "optimizer_states")
    }
    token = _LOADING.set(checkpoint)
    try:
        yield checkpoint
    finally:
        _LOADING.reset(token)


def saved_parts(wanted: list[str]) -> dict[str, Any]:
    """Those of the `wanted` parts that the checkpoint being loaded, if any, can give."""
    return _rebuilt(_LOADING.get({}).get("parts", {}), wanted)


def was_taught() -> bool:
    """Whether the checkpoint being loaded, if any, is of a run with a teacher."""
    return bool(_LOADING.get({}).get("teacher"))


def changed_parts(module: Any, checkpoint: Mapping[str, Any], names: list[str]) -> dict[str, Any]:
    """Those of the named parts in which the checkpoint differs from the module."""
    saved, now = checkpoint.get("parts", {}), describe_parts(module)
    return _rebuilt(saved, [name for name in names if saved.get(name) != now[name]])


def _rebuilt(saved: Mapping[str, Any], wanted: list[str]) -> dict[str, Any]:
    parts = {}
    for name in wanted:
        if name in saved and is_built_in(saved[name]):
            if name not in LAYERS:
                parts[name] = rebuild(saved[name])
            elif layers := list(map(rebuild_layers, saved[name])):
                parts[name] = layers if len(layers) > 1 else layers[0]
    return parts


def saved_encoder(role: str) -> Any:
    """The "query" or only encoder, or the "key" encoder if that is another one; or else None."""
    checkpoint = _LOADING.get({})
    towers = checkpoint.get("towers")
    if not checkpoint or (role == "key" and (not towers or _is_shared(towers))):
        return None
    saved = _encoders(checkpoint)[role == "key"]
    try:
        encoder: Any = rebuild_model(saved, Path("The checkpoint"))
    except UserError as error:
        keyword = "key_encoder" if role == "key" else "encoder"
        raise UserError(
            f"The checkpoint's {keyword} is not built in, and code is never imported from a file. "
            f"Pass it in: load_from_checkpoint(path, {keyword}=...)."
        ) from error
    name = "learner.key_network.encoder" if role == "key" else "learner.network.encoder"
    encoder.pretrained = name in checkpoint.get("pretrained", ())
    return encoder.tune(*checkpoint.get("fine_tuning", {}).get(name, ()))


def keep_encoders(parts: Mapping[str, Any], checkpoint: Mapping[str, Any] | None = None) -> bool:
    """Give the encoders the defaults of this checkpoint, or of the one being loaded, if any.

    Returns whether one has changed.
    """
    checkpoint = _LOADING.get({}) if checkpoint is None else checkpoint
    described = _encoders(checkpoint) if checkpoint.keys() & {"encoder", "towers"} else []
    given = (encoder_of(parts[name]) for name in ("encoder", "key_encoder"))
    changed = [
        encoder.keep_defaults(saved["encoder"] or {})
        for encoder, saved in zip(given, described, strict=False)
        if isinstance(encoder, BaseEncoder)
    ]
    return any(changed)


def differences(module: Any, checkpoint: Mapping[str, Any]) -> Iterator[str]:
    """Where the module is not the one that was saved."""
    saved, now = checkpoint.get("parts"), describe_parts(module)
    if saved is None:
        if module.given_parts["head"] is None:
            yield (
                "This checkpoint is from a release that did not record its parts, so the module "
                "has the default head. If it was trained with other parts, pass them in."
            )
        return
    encoders = [describe_encoder(tower.encoder) for tower in module.learner.towers]
    names = ("encoder", "key_encoder")
    saved = saved | dict(zip(names, describe(_encoders(checkpoint)), strict=False))
    now |= dict(zip(names, describe(encoders), strict=True))
    for name, before in saved.items():
        if before != now[name]:
            remedy = "Leave it out to get the saved one" if is_built_in(before) else "Pass that in"
            change = _first_change(before, now[name])
            yield f"The module's {name} is not the checkpoint's: {change}. {remedy}."


def _encoders(checkpoint: Mapping[str, Any]) -> list[dict[str, Any]]:
    towers = checkpoint.get("towers")
    saved = [checkpoint]
    if towers:
        saved = [towers["query"]] if _is_shared(towers) else [towers["query"], towers["key"]]
    return [{"kind": one.get("kind", FIRST_KIND), "encoder": one["encoder"]} for one in saved]


def _is_shared(towers: Mapping[str, Any]) -> bool:
    return bool(towers["query"]["prefix"] == towers["key"]["prefix"])


def _first_change(before: Any, now: Any, name: str = "it") -> str:
    if isinstance(before, list) and isinstance(now, list) and len(before) == len(now):
        return next(
            _first_change(*two, name) for two in zip(before, now, strict=True) if two[0] != two[1]
        )
    if isinstance(before, dict) and isinstance(now, dict) and _brief(before) == _brief(now):
        key = next((key for key in before | now if before.get(key) != now.get(key)), name)
        return _first_change(before.get(key), now.get(key), key)
    return f"{name} was {_brief(before)} and is {_brief(now)} now"


def _brief(value: Any) -> str:
    if isinstance(value, dict):  # a class, by its name
        return next(
            (str(v) for k, v in value.items() if k.startswith("_") or k == "layer"), "{...}"
        )
    return str(value)[:60]
