"""From a command's settings to its model: one encoder or tower for each column of a table."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from contrastive.cli.building.build import build, require_count
from contrastive.cli.building.data import is_pairs, make_data, make_items, make_table, settle_kinds
from contrastive.cli.building.encoders import (
    EncoderMaker,
    adopt,
    prompted,
    set_prompts,
    settle_sizes,
)
from contrastive.cli.building.towers import start_towers
from contrastive.cli.job import Job
from contrastive.data.columns import Column
from contrastive.data.prepare import Data
from contrastive.data.table import ROLES, Table
from contrastive.devices import choose_device
from contrastive.errors import UserError
from contrastive.evaluation.features import embed_items, encode
from contrastive.evaluation.geometry import some_of, some_rows
from contrastive.evaluation.principal import with_pca
from contrastive.modalities.published import Scale, published_kinds, published_scale, saved_scale
from contrastive.modality import check_kind, modality_of
from contrastive.models.base import BackboneNeeded, BaseEncoder
from contrastive.models.loading import (
    TowerNeeded,
    load_encoder,
    load_towers,
    saved_digests,
    saved_kinds,
    weights_digest,
)
from contrastive.models.tower import TOWERS, Model, Tower, check_widths, encoder_of, narrowed
from contrastive.recipe import Facts, recipe_for
from contrastive.runtime.terminal import say
from contrastive.training.task import say_notices

ITEMS_FOR_PCA = 10_000  # of each column


def start_models(job: Job, table: Table, path: str | None) -> list[EncoderMaker]:
    """A maker for each column, from the run at `path` if there is one."""
    if table.has_pairs:
        return start_towers(job, table.inputs, path)
    saved = path and encoder_of(saved_model(job, path, job.config.get("tower"), table.column.kind))
    return [start_model(job, table.column, saved)]


def data_and_models(
    job: Job, table: Table, makers: Sequence[EncoderMaker], **options: Any
) -> tuple[Data, list[Any]]:
    """The table's splits, and each column's model with its prompt. `options` go to `load_data`."""
    data = make_data(job, table, [maker.encoder for maker in makers], **options)

    def items(maker: EncoderMaker) -> Any:
        roles = [role for role, one in zip(ROLES, makers, strict=False) if one is maker]
        if len(roles) == 2 and maker.column.modality.has_vocabulary:
            return [item for role in roles for item in data.training_items(role)]
        return data.training_items(roles[0])

    grows = job.name == "train"
    made = {maker: maker.finished(partial(items, maker), grows) for maker in dict.fromkeys(makers)}
    models = [made[maker] for maker in makers]
    for model, column in zip(models, data.train.columns, strict=True):
        encoder_of(model).adapt_to(column)
    groups = [f"{role}_encoder" for role in ROLES] if table.has_pairs else ["encoder"]
    for group, maker in zip(groups, makers, strict=True):
        if not job.ignores(group):
            maker.settle_autos(group)
    settle_kinds(job, table)
    settle_sizes(job, data.table)
    if not table.has_pairs:
        return data, [prompted(job.config, models[0], job.config.get("tower"))]
    set_prompts(job.config, *map(encoder_of, models))
    return data, models


def named_items(job: Job) -> tuple[Table, EncoderMaker]:
    """The rows of `data`, and the model in `checkpoint=` or else the encoder in `encoder=`."""
    path, tower = job.config.checkpoint, job.config.get("tower")
    if is_pairs(job.config):
        saved = path and saved_model(job, path, tower)
        table = make_items(job, saved.kind if path else None)
    else:
        table = make_items(job)
        saved = path and saved_model(job, path, tower, table.column.kind)
    return table, named_model(job, table.column, saved)


def named_model(job: Job, column: Column, saved: Any) -> EncoderMaker:
    if saved is None and not (job.sets("encoder") or job.config.model):
        raise UserError(
            "Name an encoder: checkpoint=RUN, model=NAME, or encoder=timm encoder.name=NAME "
            "encoder.pretrained=true."
        )
    return start_model(job, column, saved)


def start_model(job: Job, column: Column, saved: Any) -> EncoderMaker:
    if saved is None:
        return EncoderMaker(job, "encoder", column)
    check_kind(saved, column, "data.kind")
    return EncoderMaker(job, "encoder", column, saved)


def ready_model(job: Job, maker: EncoderMaker, side: str | None = None) -> Any:
    """On its device, to encode a column that has no splits, with the prompt of this `side`."""
    column = maker.column
    model = maker.finished(lambda: column[torch.arange(len(column))], grows=False)
    refuse_random_weights(job, maker)
    return placed(job, narrowed(prompted(job.config, model, side), job.config.get("width")))


def refuse_random_weights(job: Job, maker: EncoderMaker) -> None:
    """Only a built-in encoder is known to be random: a user's own may have loaded its weights."""
    encoder, group = maker.encoder, maker.group
    described = modality_of(encoder.kind).describe(encoder)
    is_built_in = described is not None and described.get("architecture", True) is not None
    is_random = is_built_in and not encoder.pretrained and bool(list(encoder.parameters()))
    if is_random and not job.sets(f"{group}.pretrained"):
        raise UserError(
            f"This {group} has random weights, so its vectors would mean little. Name a run in "
            f"checkpoint=RUN, or a published model in model=NAME or with {group}.pretrained=true. "
            f"Where there is that setting, {group}.pretrained=false goes on regardless."
        )


def digests_of(job: Job, model: Model) -> list[str]:
    """Of the model's weights, and of those of any other tower whose space it shares."""
    config, digests = job.config, []
    if config.checkpoint and isinstance(model, Tower):
        digests = saved_digests(config.checkpoint)
    elif config.model and len(published_kinds(config.model)) == 2:
        digests = [weights_digest(tower.encoder) for tower in both_towers(job).values()]
    return digests if (digest := weights_digest(model)) in digests else [*digests, digest]


def placed(job: Job, model: Any) -> Any:
    """In eval mode, on the job's device and with its `micro_batch_size`."""
    if (size := job.config.micro_batch_size) != "auto":
        require_count(job.config, "micro_batch_size", 1, optional=True)
        encoder_of(model).micro_batch_size = size
    return model.to(choose_device(job.config.trainer.accelerator)).eval()


def named_towers(job: Job, may_be_random: bool = False, **options: Any) -> tuple[Data, list[Tower]]:
    """The data, and the towers in `checkpoint=` or `model=` as they are, on their device."""
    config = job.config
    if config.checkpoint is None and config.model is None and not job.sets("query_encoder"):
        raise UserError("Name a run in checkpoint=RUN, or a published model in model=NAME.")
    makers = start_models(job, table := make_table(job), config.checkpoint)
    data, models = data_and_models(job, table, makers, **options)
    for maker in () if may_be_random else makers:
        refuse_random_weights(job, maker)
    towers = {m: m if isinstance(m, Tower) else Tower(m, nn.Identity()) for m in models}
    widths = []
    for model, column in zip(models, data.train.columns, strict=True):
        say_notices(encoder_of(model), column)
        tower = placed(job, towers[model])
        widths.append(embed_items(tower, column, torch.arange(1)).shape[1])
    if widths[0] != widths[1]:
        raise UserError(f"The towers have the widths {widths}, and so share no space. Train them.")
    check_widths(job.settings()["widths"], widths[0])
    return data, [towers[model] for model in models]


def saved_model(job: Job, path: str, tower: str | None = None, kind: str | None = None) -> Any:
    """The encoder or tower at `path`. A user's own architecture comes from `encoder=`.

    Of two towers, that of this `kind` needs no name. Nothing that the file names is imported.
    """
    try:
        model = load_encoder(path, tower=tower)
    except TowerNeeded:
        towers = [name for name, reads in saved_kinds(path).items() if reads == kind]
        if kind and not towers:
            raise UserError(
                f"{path} has no tower that reads {modality_of(kind).plural}. Give it data "
                "like a column of its pairs."
            ) from None
        if len(towers) != 1 and "tower" in job.config:
            raise
        say(f"Using the {towers[0]} tower of {path}.")
        if "tower" in job.config:
            job.settle("tower", towers[0])
        return saved_model(job, path, towers[0])
    except BackboneNeeded as needed:
        if not job.sets("encoder"):
            raise
        for key, value in needed.settings.items():
            if job.config.data[key] == "auto":
                job.settle(f"data.{key}", value)
        job.refuse_typed("encoder.weights", "the saved encoder holds the weights already")
        built = build(job.config.encoder)
        backbone = built.backbone if isinstance(built, BaseEncoder) else built
        return load_encoder(path, backbone, tower=tower)
    name = getattr(model, "name", None)
    if (
        name
        and job.sets("encoder")
        and job.config.encoder.get("name", job.choices.get("encoder")) != name
    ):
        raise UserError(f"{path} holds a {name}, which already defines the encoder. Drop encoder=.")
    adopt(job, "encoder", encoder_of(model))
    return model


def both_towers(job: Job) -> dict[str, Tower]:
    """By "query" and "key". A model with one encoder serves both, each with its own prompt."""
    config = job.config
    if config.model is None:
        models = load_towers(config.checkpoint)
    else:
        size = config.data.image_size if job.sets("data.image_size") else "auto"
        kinds = published_kinds(config.model)
        if "image_size" in config.encoder:  # as `encoder=transformers`, which reads any kind
            built = [build(config.encoder, kind=kind, image_size=size) for kind in kinds]
        else:
            built = [build(config.encoder)]
        models = dict(zip(TOWERS, (built[0], built[-1]), strict=True))
    towers = {
        side: model if isinstance(model, Tower) else Tower(model, nn.Identity())
        for side, model in models.items()
    }
    set_prompts(config, *map(encoder_of, towers.values()))
    return {side: tower.for_side(side).eval() for side, tower in towers.items()}


def scale_of(job: Job, towers: dict[str, Tower]) -> Scale:
    if job.config.model is None:
        return saved_scale(job.config.checkpoint)
    layers = modality_of(towers["key"].kind).layers(facts := Facts(pretrained=True))
    return published_scale(job.config.model) or Scale(recipe_for(facts, layers).temperature)


def require_model(job: Job) -> None:
    if job.config.checkpoint is None and job.config.model is None:
        raise UserError("Name a run in checkpoint=RUN, or a published model in model=NAME.")


def reduced(job: Job, models: Sequence[Model], data: Data) -> list[Model]:
    """The model of single items, or the two towers of pairs, which then share their axes."""
    if (width := job.config.pca) is None:
        return list(models)
    sample = _training_sample(models, data)
    reduced = {model: with_pca(model, sample, width) for model in dict.fromkeys(models)}
    return [reduced[model] for model in models]  # a shared tower stays one


def _training_sample(models: Sequence[Model], data: Data) -> Tensor:
    """(N, D) for the same training items at every call. Pairs give those of both columns."""
    if not data.table.has_pairs:
        return encode(models[0], [some_of(data.train, ITEMS_FOR_PCA)])
    found = []
    for tower, role, (column, numbers) in zip(models, ROLES, data.train.sides, strict=True):
        distinct = numbers.unique()
        chosen = distinct[some_rows(len(distinct), ITEMS_FOR_PCA)]
        found.append(embed_items(tower.for_side(role), column, chosen))
    return torch.cat(found)
