"""From the settings of a run on pairs to its data and its two towers."""

import copy
from functools import partial
from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf
from torch import Tensor, nn

from contrastive.cli.building.build import build
from contrastive.cli.building.encoders import EncoderMaker, make_pair_views, set_prompts
from contrastive.cli.building.items import SPLITTING, data_options, placed
from contrastive.cli.building.saved import with_recorded_splits
from contrastive.cli.job import Job
from contrastive.data.columns import Column
from contrastive.data.pairs.catalogue import Catalogue
from contrastive.data.pairs.pair_set import ROLES
from contrastive.data.pairs.prepare import USUAL_HEADINGS, PairData, load_pairs
from contrastive.data.shards.table import open_table
from contrastive.data.tables.table import with_roles
from contrastive.errors import UserError
from contrastive.evaluation.features import embed_items
from contrastive.modalities.published import are_halves, identity_projectors, published_kinds
from contrastive.models.loading import load_towers
from contrastive.models.tower import Tower, check_widths, encoder_of
from contrastive.training.parts import SHARED_WIDTH
from contrastive.training.tasks.task import say_notices

PAIRING = ("query_kind", "key_kind", "log_q", "match_copies", "unknown_labels", "na_filter")
RECOMMENDING = ("history", "max_queries")
JUDGING = ("min_score", "corpus")
UNSET = ("auto", None)


def assemble_pairs(job: Job) -> tuple[PairData, dict[str, Any]]:
    """The data, and the module's arguments that differ from those of a run on single items."""
    config = job.config
    towers = _Towers(config, config.init_from)
    data = make_pair_data(job, towers.start)
    query, key = towers.finished(data)
    parts = {"encoder": query, "key_encoder": key}
    parts["views"] = make_pair_views(config, [encoder_of(query), encoder_of(key)])
    if isinstance(query, Tower) and isinstance(key, Tower):
        parts["projector"] = None
    elif config.projector.get("hidden", ()) is not None:
        parts["projector"] = _projector(config.projector)
    elif are_halves(encoders := [encoder_of(query), encoder_of(key)]) or config.model:
        parts["projector"] = identity_projectors(encoders, config.projector.get("dropout", 0.0))
    return data, parts


def named_towers(job: Job, **options: Any) -> tuple[PairData, list[Tower]]:
    """The data, and the towers in `checkpoint=` or `model=` as they are, on their device."""
    config = job.config
    if config.checkpoint is None and config.model is None and not job.sets("query_encoder"):
        raise UserError("Name a run in checkpoint=RUN, or a published model in model=NAME.")
    makers = _Towers(config, config.checkpoint)
    data = make_pair_data(job, makers.start, **options)
    models = makers.finished(data, grows=False)
    towers = {m: m if isinstance(m, Tower) else Tower(m, nn.Identity()) for m in models}
    widths = []
    for model, column in zip(models, data.train.columns, strict=True):
        encoder_of(model).adapt_to(column)
        say_notices(encoder_of(model), column)
        tower = placed(job, towers[model])
        widths.append(embed_items(tower, column, torch.arange(1)).shape[1])
    if widths[0] != widths[1]:
        raise UserError(f"The towers have the widths {widths}, and so share no space. Train them.")
    check_widths(job.settings()["widths"], widths[0])
    return data, [towers[model] for model in models]


def make_pair_data(job: Job, encoder_for: Any, **more: Any) -> PairData:
    data = job.settings()["data"]
    headings = {role: data[role] for role in (*ROLES, "negatives")} | with_roles(data["columns"])
    headings |= {"label": "none"} if data["labels"] == "none" else {}
    place = data["image_dir"], data["cache_dir"], data["shuffle_window"]
    table = open_table(data["root"], headings, *place, USUAL_HEADINGS, data["encoding"])
    options = {key: data[key] for key in SPLITTING + PAIRING} | {**data_options(job.config)}
    options |= {"image_size": None, "share_towers": job.config.share_towers is True}  # each its own
    options |= {key: data[key] for key in RECOMMENDING + JUDGING}
    options["catalogue"] = make_catalogue(job)
    load = partial(load_pairs, table, encoder_for=encoder_for, **options, **more)
    return with_recorded_splits(job, load)


def make_catalogue(job: Job) -> Catalogue | None:
    data = job.settings()["data"]
    if data["features"] is None:
        if data["catalogue"] is not None:
            raise UserError(
                "data.catalogue needs data.features, the column that describes an item."
            )
        return None
    root, id = data["catalogue"] or data["root"], data["catalogue_id"] or data["key"]
    return Catalogue.read(root, id, data["features"], data["features_kind"], data["encoding"])


class _Towers:
    """Starts each side's model as its column is read. A shared tower has one maker for both."""

    def __init__(self, config: DictConfig, path: str | None) -> None:
        self.config, self.path, self.saved = config, path, load_towers(path) if path else {}
        self.makers: dict[str, EncoderMaker] = {}

    def start(self, role: str, column: Column) -> Any:
        config, first = self.config, self.makers.get("query")
        saved = own if (own := self.saved.get(role)) and own.kind == column.kind else None
        if first and config.get("init_from") and not (saved or first.is_saved):
            raise UserError(f"{self.path} holds no encoder for these columns. Drop init_from.")
        if config.get("checkpoint") and saved is None:
            raise UserError(
                f"{self.path} has no {role} tower for {column.modality.plural}. Check data.{role}."
            )
        if config.model and not self.path and column.kind not in published_kinds(config.model):
            raise UserError(
                f"{config.model} does not read the {column.modality.plural} under "
                f"{column.heading}. Name a model that reads both columns, or drop model= and "
                "choose query_encoder and key_encoder."
            )
        if first and _shares_tower(
            config, first.column, column, saved is not first.model and first.is_saved
        ):
            self.makers[role] = first
            return first.encoder
        if first and _are_alike(first.column, column) and not column.modality.is_identifier:
            config = _with_key_defaults(config)
        saved = copy.deepcopy(saved) if first and saved is first.model else saved
        self.makers[role] = EncoderMaker(config, f"{role}_encoder", column, saved)
        return self.makers[role].encoder

    def finished(self, data: PairData, grows: bool = True) -> list[Any]:
        """Both sides' models, with their prompts."""
        models = self._models(data, grows)
        set_prompts(self.config, *map(encoder_of, models))
        return models

    def _models(self, data: PairData, grows: bool) -> list[Any]:
        query, key = (self.makers[role] for role in ROLES)
        if query is not key:
            return [self.makers[r].finished(partial(data.training_items, r), grows) for r in ROLES]

        def items() -> Any:
            own = data.training_items("query")
            return (
                [*own, *data.training_items("key")] if query.column.modality.has_vocabulary else own
            )

        return [query.finished(items, grows)] * 2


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
