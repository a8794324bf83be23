"""From the settings of a run on pairs to its data and its two towers."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf
from torch import nn

from contrastive.cli.build import build
from contrastive.cli.image_size import settle_image_size
from contrastive.cli.towers import make_tower_encoder
from contrastive.data.pairs.pair_set import ROLES
from contrastive.data.pairs.prepare import PairData, load_pairs
from contrastive.data.shards.pair_table import open_table
from contrastive.errors import UserError
from contrastive.modalities.id.encoder import IdEncoder
from contrastive.modalities.image.sources.source import Source
from contrastive.models.loading import load_towers
from contrastive.models.tower import Tower
from contrastive.seeds import derive_seed
from contrastive.training.tasks.pair_parts import SHARED_WIDTH

LOADING = (
    *("query_kind", "key_kind", "log_q", "test_fraction", "validation_fraction", "split_seed"),
    *("cache", "cache_dir", "max_unreadable", "workers", "channels", "range"),
)
PRETRAINED_IMAGE_SIZE = 224


def is_pairs(config: DictConfig) -> bool:
    return "query" in config.data


def assemble_pairs(config: DictConfig) -> tuple[PairData, dict[str, Any]]:
    """The data, and the module's arguments that differ from those of a run on images.

    Settles `data.image_size` on the way, if there are images.
    """
    saved = load_towers(config.init_from) if config.init_from else {}
    data = make_pair_data(config, lambda role, source: _image_size(config, role, source, saved))
    kinds = {role: data.train.side(role)[0].kind for role in ROLES}
    saved = {role: tower for role, tower in saved.items() if tower.kind == kinds[role]}
    if config.init_from and not saved:
        raise UserError(f"{config.init_from} holds no encoder for these columns. Drop init_from.")

    query = key = _make_tower(config, data, "query", saved.get("query"))
    if not _shares_tower(config, data, saved.get("query") is not saved.get("key")):
        own = saved.get("key")
        own = copy.deepcopy(own) if own is query else own
        key = _make_tower(_with_key_defaults(config, data), data, "key", own)
    sizes = [_encoder(tower).image_size for tower in (query, key) if tower.kind == "image"]
    has_projectors = isinstance(query, Tower) and isinstance(key, Tower)
    return data, {
        "encoder": query,
        "key_encoder": key,
        "views": build(config.augment, size=sizes[0]) if sizes else None,
        "projector": None if has_projectors else _projector(config.projector),
    }


def make_pair_data(config: DictConfig, image_size: Callable[[str, Source], Any]) -> PairData:
    data = config.data
    headings = {role: data[role] for role in (*ROLES, "negatives")}
    table = open_table(data.root, headings, data.image_dir, data.cache_dir, data.shuffle_window)
    loading = {key: data[key] for key in LOADING if key in data}
    return load_pairs(table, image_size=image_size, **loading)


def _image_size(config: DictConfig, role: str, source: Source, saved: dict[str, Any]) -> Any:
    group = config[f"{role}_encoder"]
    if config.data.image_size == "auto":
        if role in saved and saved[role].kind == "image":
            config.data.image_size = _encoder(saved[role]).image_size
        elif group.get("image_size", "auto") != "auto":
            config.data.image_size = group.image_size
        elif group.get("pretrained"):
            config.data.image_size = PRETRAINED_IMAGE_SIZE
    settle_image_size(config, source)
    return config.data.image_size


def _are_alike(data: PairData) -> bool:
    """Whether one encoder could read both columns."""
    query, key = data.train.query, data.train.key
    widths = {c.values.shape[1] for c in (query, key) if isinstance(c.values, torch.Tensor)}
    return query.kind == key.kind and len(widths) < 2


def _with_key_defaults(config: DictConfig, data: PairData) -> DictConfig:
    """Where the tower could have been shared, `key_encoder=auto` is a second `query_encoder`."""
    if "_target_" in config.key_encoder or not _are_alike(data) or data.train.key.kind == "id":
        return config
    config = copy.deepcopy(config)
    own = {k: v for k, v in config.key_encoder.items() if v != "auto" or k == "freeze"}
    config.key_encoder = dict(config.query_encoder.items_ex(resolve=False)) | own
    return config


def _shares_tower(config: DictConfig, data: PairData, were_apart: bool) -> bool:
    asked, is_alike = config.share_towers, _are_alike(data)
    if asked != "auto" and not isinstance(asked, bool):
        raise UserError(f"share_towers is {asked!r}. Use auto, true or false.")
    own: Any = OmegaConf.to_container(config.key_encoder, resolve=True)
    is_unset = all(value == "auto" for value in own.values())
    is_same = is_unset or own == OmegaConf.to_container(config.query_encoder, resolve=True)
    if asked == "auto":
        return is_alike and is_same and data.train.key.kind != "id" and not were_apart
    if asked and not (is_alike and is_same):
        fault = (
            "key_encoder differs from query_encoder" if is_alike else "they differ in kind or width"
        )
        raise UserError(f"share_towers=true needs one encoder for both columns, but {fault}.")
    return asked


def _make_tower(config: DictConfig, data: PairData, role: str, saved: Any) -> Any:
    kind = data.train.side(role)[0].kind
    items: Any = data.training_items(role) if kind in ("id", "vector") else None
    if kind == "id" == data.train.key.kind and config.share_towers is True:
        items += data.training_items("key")
    if saved is None:
        return make_tower_encoder(config, role, kind, items, config.data.image_size)
    if kind == "id":  # the table grows by the ids that are new
        torch.manual_seed(derive_seed(config.seed, role))
        old, saved.encoder = (
            saved.encoder,
            IdEncoder([*saved.encoder.rows, *items], saved.encoder.width),
        )
        saved.encoder.backbone.weight.data[: len(old.rows)] = old.backbone.weight
    group = config[f"{role}_encoder"]
    _encoder(saved).tune(group.get("freeze", "auto"), group.get("lr_scale", "auto"))
    return saved


def _projector(settings: DictConfig) -> Any:
    """None leaves the choice to the module."""
    if settings.get("hidden", ()) is None:
        return nn.Identity
    linear = {"hidden": [], "out_width": SHARED_WIDTH}
    unset = {name: value for name, value in linear.items() if settings.get(name) == "auto"}
    if unset == linear and not any(
        map(settings.get, ("dropout", "standardize", "final_batch_norm"))
    ):
        return None
    return build(settings, **unset)


def _encoder(tower: Any) -> Any:
    return tower.encoder if isinstance(tower, Tower) else tower
