"""From the settings of a command to its single items, and to the model that reads them."""

from functools import partial
from typing import Any

import torch
from omegaconf import DictConfig, open_dict

from contrastive.cli.building.build import build, require_count
from contrastive.cli.building.encoders import EncoderMaker, prompted
from contrastive.cli.building.saved import saved_model, with_recorded_splits
from contrastive.cli.job import Job, escaped
from contrastive.data.columns import Column, Options
from contrastive.data.items import Data, load_data
from contrastive.data.listing import Listing
from contrastive.data.options import checked_options, default_options
from contrastive.data.pairs.scores import checked_min_score
from contrastive.data.pairs.users import Users
from contrastive.data.shards.table import open_table
from contrastive.data.tables.items import TableItems
from contrastive.errors import UserError
from contrastive.modalities.modality import as_listing, check_kind
from contrastive.models.tower import encoder_of, narrowed
from contrastive.runtime.devices import choose_device
from contrastive.runtime.terminal import say

SPLITTING = ("test_fraction", "validation_fraction", "split_seed")


def is_pairs(config: DictConfig) -> bool:
    return "query" in config.data


def data_options(config: DictConfig) -> Options:
    """How items are read. With `checkpoint=`, files are read as that encoder's were."""
    given = {key: config.data[key] for key in default_options() if key in config.data}
    return checked_options(given | {"as_trained": config.get("checkpoint") is not None})


def make_listing(job: Job, kind: str | None = None) -> Listing:
    """The rows of `data`. Of pairs, they hold the column of `tower=`, which is of this `kind`."""
    data = job.config.data
    if job.choices.get("data") == "digits" and data.root is not None:
        raise UserError("data=digits has no data.root. For your own images, add data=folder.")
    if not is_pairs(job.config):
        return as_listing(build(data.source))
    role = job.config.get("tower") or "key"
    if data[role] is None:
        raise UserError(f"data.{role} is not set. Set it to a column of {data.root}.")
    if role == "query" and data.history:
        return make_users(job)
    same = ("columns", "image_dir", "unknown_labels", "cache_dir", "encoding", "na_filter")
    labels = data.labels if job.name == "probe" or data.columns.label else "none"
    own = {key: job.settings()["data"][key] for key in same}
    if data.na_filter == data[f"{role}_kind"] == "auto":  # the user has not named the kind
        own["na_filter"] = True
    return TableItems(data.root, data[role], kind or data[f"{role}_kind"], labels=labels, **own)


def make_users(job: Job, item_kind: str | None = None) -> Users:
    """The users of a table of pairs, each with all their items."""
    data = job.settings()["data"]
    headings = {role: data[role] for role in ("query", "key")}
    headings |= {role: data["columns"][role] for role in ("time", "score")}
    table = open_table(
        data["root"], headings, data["image_dir"], data["cache_dir"], None, {}, data["encoding"]
    )
    if data["history"]:
        say(f"Histories are in the order of {data['columns']['time'] or 'the rows'}.")
    min_score = checked_min_score(table, data["min_score"])
    return Users(table, item_kind, data["history"], data["na_filter"], min_score)


def named_items(job: Job) -> tuple[Listing, EncoderMaker]:
    """The rows of `data`, and the model in `checkpoint=` or else the encoder in `encoder=`."""
    path, tower = job.config.checkpoint, job.config.get("tower")
    if is_pairs(job.config):
        saved = path and saved_model(job, path, tower)
        listing = make_listing(job, saved.kind if path else None)
    else:
        listing = make_listing(job)
        saved = path and saved_model(job, path, tower, listing.column().kind)
    return listing, named_model(job, listing.column(), saved)


def named_model(job: Job, column: Column, saved: Any) -> EncoderMaker:
    if saved is None and not (job.sets("encoder") or job.config.model):
        raise UserError(
            "Name an encoder: checkpoint=RUN, model=NAME, or encoder=timm encoder.name=NAME "
            "encoder.pretrained=true."
        )
    return start_model(job, column, saved)


def start_model(job: Job, column: Column, saved: Any) -> EncoderMaker:
    """With a saved model, the job's settings then say which encoder that is."""
    if saved is None:
        return EncoderMaker(job.config, "encoder", column)
    check_kind(saved, column, "data.kind")
    if job.sets("encoder.weights"):
        raise UserError("The saved encoder holds the weights already. Drop encoder.weights.")
    maker = EncoderMaker(job.config, "encoder", column, saved)
    if (settings := column.modality.settings_of(maker.encoder)) is not None:
        with open_dict(job.config):
            job.config.encoder = escaped(settings | maker.tuning)
        job.choices["encoder"] = maker.encoder.name or column.kind
    return maker


def ready_model(job: Job, maker: EncoderMaker, side: str | None = None) -> Any:
    """On its device, to encode a column that has no splits, with the prompt of this `side`."""
    column = maker.column
    model = maker.finished(lambda: column[torch.arange(len(column))], grows=False)
    return placed(job, narrowed(prompted(job.config, model, side), job.config.get("width")))


def placed(job: Job, model: Any) -> Any:
    """In eval mode, on the job's device and with its `micro_batch_size`."""
    if (size := job.config.micro_batch_size) != "auto":
        require_count(job.config, "micro_batch_size", 1, optional=True)
        encoder_of(model).micro_batch_size = size
    return model.to(choose_device(job.config.trainer.accelerator)).eval()


def make_data(job: Job, listing: Listing, encoder: Any = None) -> Data:
    settings = job.config.data
    splitting = {key: settings[key] for key in SPLITTING if key in settings}
    load = partial(load_data, listing, encoder=encoder, **splitting, **data_options(job.config))
    return with_recorded_splits(job, load)


def data_and_model(job: Job, listing: Listing, maker: EncoderMaker) -> tuple[Data, Any]:
    data = make_data(job, listing, maker.encoder)
    model = maker.finished(data.training_items, grows=job.name == "train")
    encoder_of(model).adapt_to(data.column)
    return data, prompted(job.config, model, job.config.get("tower"))
