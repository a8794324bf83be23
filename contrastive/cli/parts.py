"""Building the parts that several commands share from their settings."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf, open_dict
from torch import nn

from contrastive.cli.build import build
from contrastive.cli.image_size import settle_image_size
from contrastive.cli.job import Job
from contrastive.cli.saved import saved_encoder
from contrastive.cli.splits import with_recorded_splits
from contrastive.data.items import Data, load_data
from contrastive.errors import UserError
from contrastive.modalities.image.decoding.intensity import with_pixel_format
from contrastive.modalities.image.encoders.encoder import Encoder
from contrastive.modalities.image.sizes import as_size, plain_size
from contrastive.modalities.image.sources.datasets import as_source
from contrastive.modalities.image.sources.source import Source
from contrastive.models.loading import TowerNeeded, saved_pixel_format
from contrastive.runs.outputs import check_output
from contrastive.seeds import derive_seed

LOADING = (
    "test_fraction",
    "validation_fraction",
    "split_seed",
    "cache",
    "cache_dir",
    "max_unreadable",
    "workers",
)


def make_source(job: Job) -> Source:
    """The images, in the bands and intensity range of the encoder in `checkpoint=`, if any."""
    if "query" in job.config.data:
        raise UserError(
            f"`contrastive {job.name}` reads images, not pairs. Add data=folder or data=csv. A run "
            "on pairs has its results in summary.json, and `contrastive embed` gives its vectors."
        )
    if job.choices.get("data") == "digits" and job.config.data.root is not None:
        raise UserError("data=digits has no data.root. For your own images, add data=folder.")
    return in_pixel_format(job, as_source(build(job.config.data.source)))


def in_pixel_format(job: Job, source: Source) -> Source:
    """`source` as `data.channels`, `data.range` and the encoder in `checkpoint=` have it read."""
    data, saved = job.config.data, job.config.get("checkpoint")
    trained = saved and saved_pixel_format(saved, job.config.get("tower"))
    asked = {key: data[key] for key in ("channels", "range") if key in data}
    return with_pixel_format(source, **asked, trained=trained)


def make_data(job: Job, source: Source) -> Data:
    settings = job.config.data
    loading = {key: settings[key] for key in LOADING if key in settings}
    load = partial(load_data, source, image_size=settings.image_size, **loading)
    return with_recorded_splits(job, load)


def make_encoder(job: Job, source: Source, saved: str | None, keep_size: bool) -> Encoder:
    """The encoder at `saved`, or else a new one. Settles `data.image_size` on the way.

    With `keep_size`, a saved encoder's size beats the data's.
    """
    data = job.config.data
    if saved is None:
        settle_image_size(job.config, source)
        return _adapted(new_encoder(job.config), source)
    try:
        encoder = saved_encoder(job, saved)
    except TowerNeeded:  # its remedy is tower=, which `train` and `probe` do not have
        encoder = None
    if not isinstance(encoder, Encoder):
        raise UserError(
            f"{saved} was trained on pairs, and this needs an encoder of single images. Get its "
            "vectors from `contrastive embed` with tower=query or tower=key, or train it further "
            "with data=pairs."
        )
    if keep_size or data.image_size == "auto":
        data.image_size = plain_size(encoder.image_size)
    encoder.image_size = as_size(data.image_size)
    if job.sets("encoder.weights"):
        raise UserError(f"{saved} holds the weights already. Drop encoder.weights.")
    tuning = {key: job.config.encoder.get(key, "auto") for key in ("freeze", "lr_scale")}
    encoder.tune(**tuning)
    if encoder.architecture is not None:  # record the encoder that is used, and its own rate
        with open_dict(job.config):
            job.config.encoder = encoder.description() | tuning
            if encoder.architecture["family"] != "small_cnn":
                job.config.recipe.pop("adamw_lr", None)
        job.choices["encoder"] = encoder.architecture.get("name", encoder.architecture["family"])
    return _adapted(encoder, source)


def _adapted(encoder: Encoder, source: Source) -> Encoder:
    if source.pixel_format.bands is not None:
        encoder.adapt(source.pixel_format)
    return encoder


def new_encoder(config: DictConfig) -> Encoder:
    torch.manual_seed(derive_seed(config.seed, "encoder"))
    built = build(config.encoder)
    if not isinstance(built, nn.Module):
        raise UserError(f"encoder must build a torch Module, not a {type(built).__name__}.")
    return built if isinstance(built, Encoder) else Encoder(built, config.data.image_size)


def require_count(config: DictConfig, key: str, least: int, optional: bool = False) -> None:
    value: Any = OmegaConf.select(config, key)
    if not (value is None and optional) and (type(value) is not int or value < least):
        raise UserError(f"{key} must be a whole number, {least} or more, not {value!r}.")


def choose_device(name: str) -> torch.device:
    """For commands that run without a Trainer."""
    available = torch.accelerator.current_accelerator(check_available=True)
    if name in ("auto", "cpu"):
        return available if available and name == "auto" else torch.device("cpu")
    if available is None:
        raise UserError(f"There is no accelerator for trainer.accelerator={name}. Use cpu or auto.")
    return available


def named_encoder(job: Job, source: Source) -> Encoder:
    """The encoder in `checkpoint=`, or else the one in `encoder=`."""
    if job.config.checkpoint is None and not job.sets("encoder"):
        raise UserError(
            "Name an encoder: checkpoint=RUN, or encoder=timm encoder.name=NAME "
            "encoder.pretrained=true."
        )
    return make_encoder(job, source, job.config.checkpoint, keep_size=True).eval()


def output_path(job: Job, *endings: str, header: Sequence[str] = ()) -> Path:
    """`output=`, once it is clear that writing it loses nothing. `header` is that of a CSV file."""
    path = Path(str(job.config.output)).expanduser()
    if path.suffix not in endings:
        raise UserError(f"output={path} must end in {' or '.join(endings)}.")
    check_output(path, job.inputs(), header)
    return path
