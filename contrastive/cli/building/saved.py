"""What commands take from a saved run. Nothing that its files name is imported or instantiated."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from contrastive.cli.building.build import build
from contrastive.cli.config.overrides import leaves
from contrastive.cli.job import Job
from contrastive.data.splits.recorded import MAY_BE_TRAINED_ON, read_record
from contrastive.errors import UserError
from contrastive.modalities.modality import modality_of
from contrastive.models.base import BackboneNeeded, BaseEncoder
from contrastive.models.loading import TowerNeeded, load_encoder, saved_kinds
from contrastive.runs.checkpoints import read_run
from contrastive.runtime.terminal import say, warn

SPLIT_KEYS = (
    *("data.test_fraction", "data.validation_fraction", "data.split_seed"),
    *("data.columns.split", "data.columns.group", "data.columns.time"),
)


def saved_model(job: Job, path: str, tower: str | None = None, kind: str | None = None) -> Any:
    """The encoder or tower at `path`. A user's own architecture comes from `encoder=`.

    Of two towers, that of this `kind` needs no name.
    """
    try:
        model = load_encoder(path, tower=tower)
    except TowerNeeded:
        towers = [name for name, own in saved_kinds(path).items() if own == kind]
        if kind and not towers:
            raise UserError(
                f"{path} has no tower that reads {modality_of(kind).plural}. Give it data "
                "like a column of its pairs."
            ) from None
        if len(towers) != 1 and "tower" in job.config:
            raise
        say(f"Using the {towers[0]} tower of {path}.")
        if "tower" in job.config:
            job.config.tower = towers[0]
        return saved_model(job, path, towers[0])
    except BackboneNeeded as needed:
        if not job.sets("encoder"):
            raise
        for key, value in needed.settings.items():
            if job.config.data[key] == "auto":
                job.config.data[key] = value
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
    return model


def with_recorded_splits(job: Job, load: Callable[..., Any]) -> Any:
    """Call `load`, with `recorded=` if the job starts from a run and asks for no other splits."""
    config = job.config
    start = config.get("init_from" if job.name == "train" else "checkpoint")
    if start is None:
        return load()
    run, record = read_run(start), None
    if job.name == "train" and config.resume:
        record = read_record(job.folder().path)
    if not record and config.get("recorded_splits") and not _asks_for_others(job, run):
        record = read_record(Path(start))
    data = load(recorded=record)
    root = config.data.root and str(Path(config.data.root).expanduser().resolve())
    is_same_place = root and run.get("data_root") == root
    if not record and is_same_place and run["data_fingerprint"] != data.fingerprint:
        data.warnings.append(MAY_BE_TRAINED_ON)
        warn(MAY_BE_TRAINED_ON)
    return data


def _asks_for_others(job: Job, run: Mapping[str, Any]) -> bool:
    before = dict(leaves(run.get("settings", {})))
    named = filter(job.sets, SPLIT_KEYS)
    return any(OmegaConf.select(job.config, key) != before.get(key) for key in named)
