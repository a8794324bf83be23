"""An encoder and its views, from a config group and the column that they are for."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf
from torch import nn

from contrastive.cli.building.build import build
from contrastive.cli.job import Job, escaped
from contrastive.data.columns import Column
from contrastive.data.prepare import facts_of_table
from contrastive.data.table import Table
from contrastive.data.views import ItemViews
from contrastive.errors import UserError
from contrastive.modality import Modality, modalities, modality_of
from contrastive.models.base import BaseEncoder
from contrastive.models.tower import Tower, encoder_of
from contrastive.recipe import BY_SIZE, Recipe, recipe_for
from contrastive.seeds import derive_seed

TUNING = ("freeze", "lr_scale")


@dataclass(eq=False)
class EncoderMaker:
    """Makes a model as soon as it can: some say how the data is read, and others need the data.

    Args:
        group: "encoder", "query_encoder" or "key_encoder".
        model: a saved encoder or tower to start from, and later the one that was made.
    """

    job: Job
    group: str
    column: Column
    model: Any = None

    def __post_init__(self) -> None:
        self.is_saved = self.model is not None
        self.settings = settle(self.job, self.group, self.column, self.encoder)
        self.lora = self.settings.pop("lora", None)  # which not every factory takes
        if self.is_saved:
            self.encoder.tune(**self.tuning)
        elif not self.column.modality.needs_items:
            self.model = self.new(None)

    @property
    def config(self) -> DictConfig:
        return self.job.config

    @property
    def encoder(self) -> Any:
        """None until it is built."""
        return None if self.model is None else encoder_of(self.model)

    @property
    def tuning(self) -> dict[str, Any]:
        given = self.config[self.group]
        return {key: given.get(key, "auto") for key in TUNING} | {"lora": given.get("lora")}

    def settle_autos(self, group: str) -> None:
        """Put in the settings of `group` what each `auto` there came to in the encoder."""
        found = _facts(self.encoder) | {key: getattr(self.encoder, key) for key in TUNING}
        for key, value in list(self.config[group].items()):
            if value == "auto" and isinstance(found.get(key), str | int | float):
                self.job.settle(f"{group}.{key}", found[key])

    def finished(self, items: Callable[[], Any], grows: bool = True) -> Any:
        """The model, given the training items. A saved id table `grows` by those that are new."""
        if self.model is None:
            self.model = self.new(items())
        elif self.is_saved and grows and self.column.modality.has_vocabulary:
            torch.manual_seed(derive_seed(self.config.seed, self.group.removesuffix("_encoder")))
            grown = self.encoder.extended(items()).tune(**self.tuning)
            is_tower = isinstance(self.model, Tower)
            self.model = Tower(grown, self.model.projector) if is_tower else grown
        return self.model

    def new(self, items: Any) -> BaseEncoder:
        """A factory with an argument named `kind`, or as the kind's `argument`, is given it."""
        modality, factory = self.column.modality, None
        facts = {"kind": modality.name} | (
            {modality.argument: items} if modality.needs_items else {}
        )
        if "_target_" in self.settings:
            factory = build(escaped(self.settings), _partial_=True)
            takes = inspect.signature(factory.func).parameters
            reads = [kind.name for kind in modalities() if kind.argument in takes]
            if reads and modality.name not in reads and "kind" not in takes:
                raise self._wrong_kind(" or ".join(sorted(reads)))
            facts = {name: value for name, value in facts.items() if name in takes}
        torch.manual_seed(derive_seed(self.config.seed, self.group))
        try:
            built = factory(**facts) if factory else modality.encoder(items, **self.settings)
        except UserError:
            raise
        except Exception as error:
            reason = " ".join(f"{type(error).__name__}: {error}".split())
            raise UserError(f"{reason}. Check the settings under {self.group}.") from error
        if not isinstance(built, nn.Module):
            raise UserError(
                f"{self.group} must build a torch Module, not a {type(built).__name__}."
            )
        if not isinstance(built := modality.as_encoder(built, self.config), BaseEncoder):
            raise UserError(
                f"{self.group} must build an ItemEncoder, not a {type(built).__name__}."
            )
        if built.kind != modality.name:
            raise self._wrong_kind(built.kind)
        if self.lora is None:
            return built
        return built.tune(**{key: self.settings.get(key, "auto") for key in TUNING}, lora=self.lora)

    def _wrong_kind(self, reads: str) -> UserError:
        side, modality = self.group.removesuffix("encoder"), self.column.modality
        column = f"the {side.replace('_', ' ') or 'input '}column"
        return UserError(
            f"{self.group} takes {reads} inputs, but {column} holds {modality.plural}. Use "
            f"{self.group}={modality.encoder_options}, or set data.{side}kind."
        )


def set_prompts(config: DictConfig, query: BaseEncoder, key: BaseEncoder) -> None:
    """Give each side's encoder the prompt that is set for it. They may be one."""
    given = {side: text for side, text in config.prompts.items() if text != "auto"}
    if query is key and given:
        query.set_prompts(**given)
    for side, encoder in {"query": query, "key": key}.items():
        if query is not key and side in given:
            encoder.set_prompts(**{side: given[side]})


def prompted(config: DictConfig, model: Any, side: str | None) -> Any:
    """A model that reads one column. Without a `side`, the one prompt that is set is for both."""
    texts = {text for text in config.prompts.values() if text != "auto"}
    if side is None and len(texts) > 1:
        raise UserError(
            "prompts.query and prompts.key differ, but there is only one column. Set one of them"
            f"{', or choose with tower=query or tower=key' * ('tower' in config)}."
        )
    encoder = encoder_of(model)
    if side is None and texts:
        encoder.set_prompts(**dict.fromkeys(config.prompts, texts.pop()))
    elif side and config.prompts[side] != "auto":
        encoder.set_prompts(**{side: config.prompts[side]})
    return model.for_side(side)


def adopt(job: Job, group: str, saved: BaseEncoder) -> None:
    """Have `group` describe the saved encoder. A typed setting that says otherwise is refused."""
    if modality_of(saved.kind).describe(saved) is None or (settings := saved.summary()) is None:
        return  # the user's own architecture, which those settings build
    found, kept = _facts(saved), (*TUNING, "lora")
    for key, value in list(job.config[group].items()):
        if key not in kept and (key not in found or value != found[key]):
            job.refuse_typed(f"{group}.{key}", "the saved encoder is used as it is")
    if "is_length_set" in found and job.sets(f"{group}.max_length"):
        vars(saved)["is_length_set"] = True
    given = {key: job.config[group].get(key, None if key == "lora" else "auto") for key in kept}
    job.settle(group, settings | given)
    job.choices[group] = saved.name or saved.kind


def _facts(encoder: BaseEncoder) -> dict[str, Any]:
    """The values in an encoder's description, by the last part of their names."""
    described = modality_of(encoder.kind).describe(encoder) or {}
    return described | (described.get("architecture") or {})


def settle(job: Job, group: str, column: Column, saved: Any = None) -> dict[str, Any]:
    """The group's settings as plain values, once the kind has settled how its items are read."""
    config, modality = job.config, column.modality
    for key, value in modality.settled_options(config, group, column, saved, build).items():
        job.settle(f"data.{key}", value, "the saved encoder has its own" if saved else "")
    settings: Mapping[str, Any] = modality.configure(config, group, column, saved)
    return {
        key: OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
        for key, value in settings.items()
    }


def settle_sizes(job: Job, table: Table) -> None:
    """Fill in what the recipe left to the size of the data, once `settle` has run."""
    config, items = job.config, facts_of_table(table).items
    if keys := [key for key in BY_SIZE if config.get("recipe", {}).get(key) == "auto"]:
        facts = replace(job.facts, items=items, image_size=job.settings()["data"].get("image_size"))
        recipe = recipe_for(facts, table.column.modality.layers(facts))
        for key in keys:
            job.settle(f"recipe.{key}", getattr(recipe, key))


def make_views(config: DictConfig, modality: Modality, encoder: Any = None) -> Any:
    """`augment`, for single items. Without steps, any kind's views leave them as they are."""
    settings = config.augment
    if "_target_" not in settings:
        return modality.views(encoder, _recipe(config))
    if _is_for(settings, modality):
        return build(settings)
    if not settings.get("steps"):
        return ItemViews(count=settings.get("count", 2))
    raise UserError(f"This augment is not for {modality.plural}. Choose another, or augment=auto.")


def make_pair_views(config: DictConfig, encoders: Sequence[Any]) -> Any:
    """`augment`, for the first tower that it is for. None if it is for neither."""
    if (settings := config.get("augment")) is None:
        return None
    for encoder in encoders:
        modality = modality_of(encoder.kind)
        if "_target_" not in settings:
            return modality.views(encoder, _recipe(config))
        if _is_for(settings, modality):
            return build(settings, **encoder.views_settings())
    return None


def _recipe(config: DictConfig) -> Recipe:
    """For `augment=auto`, whose only setting is the number of views."""
    return Recipe(views=config.augment.count)


def _is_for(settings: DictConfig, modality: Modality) -> bool:
    """A class of the user's own is for any kind."""
    target = build({"_target_": settings._target_}, _partial_=True).func
    classes = {kind.name: kind.encoder_class.views_class for kind in modalities()}
    return target is classes[modality.name] or target not in classes.values()
