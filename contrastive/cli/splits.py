"""A command that starts from a run keeps that run's splits."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from contrastive.cli.job import Job
from contrastive.cli.overrides import leaves
from contrastive.cli.saved import saved_record
from contrastive.data.items import Data
from contrastive.data.splits.recorded import MAY_BE_TRAINED_ON, read_record
from contrastive.runtime.terminal import warn

SPLIT_KEYS = (
    *("data.test_fraction", "data.validation_fraction", "data.split_seed"),
    *("data.columns.split", "data.columns.group"),
)


def with_recorded_splits(job: Job, load: Callable[..., Data]) -> Data:
    """Call `load`, with `recorded=` if the job starts from a run and asks for no other splits."""
    config = job.config
    start = config.get("init_from" if job.name == "train" else "checkpoint")
    if start is None:
        return load()
    run, record = saved_record(start), None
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
