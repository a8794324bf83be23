"""The two towers of pairs: whether they are one, and their projectors."""

import copy
from collections.abc import Sequence
from typing import Any

from omegaconf import DictConfig, OmegaConf
from torch import Tensor

from contrastive.cli.building.build import build
from contrastive.cli.building.encoders import EncoderMaker
from contrastive.data.columns import Column
from contrastive.data.table import ROLES
from contrastive.errors import UserError
from contrastive.modalities.published import are_halves, identity_projectors, published_kinds
from contrastive.models.loading import load_towers
from contrastive.models.tower import Model, Tower, encoder_of
from contrastive.training.parts import SHARED_WIDTH

UNSET = ("auto", None)


def start_towers(
    config: DictConfig, columns: Sequence[Column], path: str | None
) -> list[EncoderMaker]:
    """A maker for each side, from the run at `path` if there is one. A shared tower has one."""
    found, saved = load_towers(path) if path else {}, []
    for role, column in zip(ROLES, columns, strict=True):
        saved.append(found[role] if found and found[role].kind == column.kind else None)
        if config.get("checkpoint") and saved[-1] is None:
            raise UserError(
                f"{path} has no {role} tower for {column.modality.plural}. Check data.{role}."
            )
        if config.model and not path and column.kind not in published_kinds(config.model):
            raise UserError(
                f"{config.model} does not read the {column.modality.plural} under "
                f"{column.heading}. Name a model that reads both columns, or drop model= and "
                "choose query_encoder and key_encoder."
            )
    if config.get("init_from") and not any(saved):
        raise UserError(f"{path} holds no encoder for these columns. Drop init_from.")
    (query, key), (saved_query, saved_key) = columns, saved
    first = EncoderMaker(config, "query_encoder", query, saved_query)
    if _shares_tower(config, query, key, first.is_saved and saved_key is not saved_query):
        return [first, first]
    if _are_alike(query, key) and not key.modality.is_identifier:
        config = _with_key_defaults(config)
    saved_key = copy.deepcopy(saved_key) if saved_key is saved_query else saved_key
    return [first, EncoderMaker(config, "key_encoder", key, saved_key)]


def tower_projector(config: DictConfig, models: Sequence[Model]) -> dict[str, Any]:
    """The module's `projector`, where that is not the one of single items."""
    if all(isinstance(model, Tower) for model in models):
        return {"projector": None}
    if config.projector.get("hidden", ()) is not None:
        return {"projector": _projector(config.projector)}
    if are_halves(encoders := list(map(encoder_of, models))) or config.model:
        return {"projector": identity_projectors(encoders, config.projector.get("dropout", 0.0))}
    return {}


def _are_alike(query: Column, key: Column) -> bool:
    """Whether one encoder could read both columns."""
    widths = {c.values.shape[1] for c in (query, key) if isinstance(c.values, Tensor)}
    return query.kind == key.kind and len(widths) < 2


def _with_key_defaults(config: DictConfig) -> DictConfig:
    """Where the tower could have been shared, `key_encoder=auto` is a second `query_encoder`."""
    if "_target_" in config.key_encoder:
        return config
    config = copy.deepcopy(config)
    own = {k: v for k, v in config.key_encoder.items() if v not in UNSET or k == "freeze"}
    config.key_encoder = dict(config.query_encoder.items_ex(resolve=False)) | own
    return config


def _shares_tower(config: DictConfig, query: Column, key: Column, were_apart: bool) -> bool:
    asked, is_alike = config.share_towers, _are_alike(query, key)
    if asked != "auto" and not isinstance(asked, bool):
        raise UserError(f"share_towers is {asked!r}. Use auto, true or false.")
    own: Any = OmegaConf.to_container(config.key_encoder, resolve=True)
    is_unset = all(value in UNSET for value in own.values())
    is_same = is_unset or own == OmegaConf.to_container(config.query_encoder, resolve=True)
    if asked == "auto":
        return is_alike and is_same and not key.modality.is_identifier and not were_apart
    if asked and not (is_alike and is_same):
        fault = (
            "key_encoder differs from query_encoder" if is_alike else "they differ in kind or width"
        )
        raise UserError(f"share_towers=true needs one encoder for both columns, but {fault}.")
    return asked


def _projector(settings: DictConfig) -> Any:
    """None leaves the choice to the module."""
    linear = {"hidden": [], "out_width": SHARED_WIDTH}
    unset = {name: value for name, value in linear.items() if settings.get(name) == "auto"}
    if unset == linear and not any(
        map(settings.get, ("dropout", "standardize", "final_batch_norm"))
    ):
        return None
    return build(settings, **unset)
