"""The two towers of pairs: whether they are one, and their projectors."""

import copy
from collections.abc import Sequence
from typing import Any

from omegaconf import DictConfig
from torch import Tensor

from contrastive.cli.building.build import build
from contrastive.cli.building.encoders import EncoderMaker, adopt
from contrastive.cli.config.checks import PROJECTOR_SHAPE
from contrastive.cli.job import Job
from contrastive.data.columns import Column
from contrastive.data.table import ROLES
from contrastive.errors import UserError
from contrastive.modalities.published import are_halves, identity_projectors, published_kinds
from contrastive.modality import modalities
from contrastive.models.loading import load_towers
from contrastive.models.tower import Model, Tower, encoder_of
from contrastive.training.parts import SHARED_WIDTH, needs_projector

UNSET = ("auto", None)


def start_towers(job: Job, columns: Sequence[Column], path: str | None) -> list[EncoderMaker]:
    """A maker for each side, from the run at `path` if there is one. A shared tower has one."""
    config = job.config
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
    first = second = EncoderMaker(job, "query_encoder", query, saved_query)
    is_shared = _shares_tower(config, query, key, first.is_saved and saved_key is not saved_query)
    job.settle("share_towers", is_shared)
    if not is_shared:
        if _are_alike(query, key) and not key.modality.is_identifier:
            _settle_key_defaults(job)
        saved_key = copy.deepcopy(saved_key) if saved_key is saved_query else saved_key
        second = EncoderMaker(job, "key_encoder", key, saved_key)
    elif _is_unset(config.get("key_encoder")):
        job.unread["key_encoder"] = "the tower is shared"
    _note_unread(job, [first, second])
    for role, maker in zip(ROLES, (first, second), strict=True):
        if maker.is_saved and not job.ignores(f"{role}_encoder"):
            adopt(job, f"{role}_encoder", maker.encoder)
    return [first, second]


def tower_projector(job: Job, models: Sequence[Model]) -> dict[str, Any]:
    """The module's `projector`, where that is not the one of single items."""
    if all(isinstance(model, Tower) for model in models):
        job.ignore("projector", "the saved towers have their own")
        return {"projector": None}
    settings, encoders = job.config.projector, list(map(encoder_of, models))
    if settings.get("hidden", ()) is None:
        is_published = are_halves(encoders) or job.config.model
        dropout = settings.get("dropout", 0.0)
        return {"projector": identity_projectors(encoders, dropout)} if is_published else {}
    linear = {"hidden": [], "out_width": SHARED_WIDTH}
    unset = {name: value for name, value in linear.items() if settings.get(name) == "auto"}
    extras = any(map(settings.get, ("dropout", "standardize", "final_batch_norm")))
    if unset == linear and not extras and not needs_projector(encoders):
        job.settle("projector.hidden", None)
        for key in PROJECTOR_SHAPE:
            job.ignore(f"projector.{key}", "these towers need no projector")
        return {"projector": None}
    for name, value in unset.items():
        job.settle(f"projector.{name}", value)
    return {"projector": build(settings)}


def _note_unread(job: Job, makers: Sequence[EncoderMaker]) -> None:
    """Which settings count depends on the kinds of the columns, which only the data can say."""
    options = {name for maker in makers for name in maker.column.modality.options}
    for name in {name for kind in modalities() for name in kind.options} - options:
        job.ignore(f"data.{name}", "neither column has such a setting")
    new = [maker for maker in makers if not maker.is_saved]
    if not any("_target_" in m.settings and "_target_" not in job.config[m.group] for m in new):
        job.ignore("encoder", "the towers are set by query_encoder and key_encoder")


def _is_unset(settings: DictConfig | None) -> bool:
    return all(value in UNSET for value in (settings or {}).values())


def _are_alike(query: Column, key: Column) -> bool:
    """Whether one encoder could read both columns."""
    widths = {c.values.shape[1] for c in (query, key) if isinstance(c.values, Tensor)}
    return query.kind == key.kind and len(widths) < 2


def _settle_key_defaults(job: Job) -> None:
    """Where the tower could have been shared, `key_encoder=auto` is a second `query_encoder`."""
    settings = job.settings()
    if "_target_" not in (given := settings["key_encoder"]):
        for key, value in settings["query_encoder"].items():
            if given.get(key) in UNSET and key != "freeze":
                job.settle(f"key_encoder.{key}", value)


def _shares_tower(config: DictConfig, query: Column, key: Column, were_apart: bool) -> bool:
    asked, is_alike = config.share_towers, _are_alike(query, key)
    if asked != "auto" and not isinstance(asked, bool):
        raise UserError(f"share_towers is {asked!r}. Use auto, true or false.")
    is_same = _is_unset(config.get("key_encoder")) or config.key_encoder == config.query_encoder
    if asked == "auto":
        return is_alike and is_same and not key.modality.is_identifier and not were_apart
    if asked and not (is_alike and is_same):
        fault = (
            "key_encoder differs from query_encoder" if is_alike else "they differ in kind or width"
        )
        raise UserError(f"share_towers=true needs one encoder for both columns, but {fault}.")
    return asked
