"""From the settings under `data` to a table, and to its splits."""

from collections.abc import Mapping, Sequence
from inspect import signature
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from contrastive.cli.building.build import build
from contrastive.cli.config.overrides import leaves
from contrastive.cli.job import Job
from contrastive.data.columns import Options
from contrastive.data.options import checked_options, default_options
from contrastive.data.prepare import Data, load_data
from contrastive.data.shards.reader import open_table
from contrastive.data.sources.items import TableItems
from contrastive.data.sources.pairs import (
    Catalogue,
    Users,
    checked_min_score,
    open_side,
    read_pairs,
)
from contrastive.data.splits.recorded import MAY_BE_TRAINED_ON, Record, joined_records, read_record
from contrastive.data.table import ROLES, Table, resolved_root, wants_labels
from contrastive.errors import UserError
from contrastive.modality import as_table
from contrastive.runs.checkpoints import read_run
from contrastive.runs.migrate import supervision_of
from contrastive.runtime.terminal import say
from contrastive.training.teacher import teachers_record

MODEL_KEYS = ("model", "encoder.name", "query_encoder.name")
SPLIT_KEYS = (
    *("data.test_fraction", "data.validation_fraction", "data.split_seed"),
    *("data.columns.split", "data.columns.group", "data.columns.time"),
)


def is_pairs(config: DictConfig) -> bool:
    return "query" in config.data


def data_options(config: DictConfig) -> Options:
    """How items are read. With `checkpoint=`, files are read as that encoder's were."""
    given = {key: config.data[key] for key in default_options() if key in config.data}
    return checked_options(given | {"as_trained": config.get("checkpoint") is not None})


def make_table(job: Job) -> Table:
    """The rows of `data`."""
    if is_pairs(job.config):
        (settings := taken_by(read_pairs, job.config))["catalogue"] = make_catalogue(job)
        return read_pairs(**settings)
    if job.choices.get("data") == "digits" and job.config.data.root is not None:
        raise UserError("data=digits has no data.root. For your own images, add data=folder.")
    return as_table(build(job.config.data.source))


def make_items(job: Job, kind: str | None = None) -> Table:
    """The rows of `data` with one column. Of pairs it is that of `tower=`, and of this `kind`."""
    if not is_pairs(job.config):
        return make_table(job)
    data, role = job.config.data, job.config.get("tower") or "key"
    if data[role] is None:
        raise UserError(f"data.{role} is not set. Set it to a column of {data.root}.")
    if role == "query" and data.history:
        return make_users(job)
    has_labels = wants_labels(data.labels) and (job.name == "probe" or data.columns.label)
    columns = job.settings()["data"]["columns"] | ({} if has_labels else {"label": "none"})
    # A run's corpus belongs with the run's own table.
    is_of_table = "data.root" not in job.typed or "data.corpus" not in job.implied
    corpus = data.corpus if is_of_table and job.name == "embed" else None
    files = data.image_dir, data.cache_dir, data.encoding
    reader = open_side(data.root, role, data[role], columns, corpus, *files)
    is_inferred = data.na_filter == data[f"{role}_kind"] == "auto"
    return TableItems(
        reader,
        kind=kind or data[f"{role}_kind"],
        labels="auto" if has_labels else "none",
        unknown_labels=job.settings()["data"]["unknown_labels"],
        na_filter=is_inferred or data.na_filter,
    )


def make_users(job: Job, item_kind: str | None = None) -> Users:
    """The users of a table of pairs, each with all their items."""
    data = job.settings()["data"]
    headings = {role: data[role] for role in ("query", "key")}
    headings |= {role: data["columns"][role] for role in ("time", "score")}
    reader = open_table(
        data["root"], headings, data["image_dir"], data["cache_dir"], None, {}, data["encoding"]
    )
    min_score = checked_min_score(reader, data["min_score"])
    users = Users(reader, item_kind, data["history"], data["na_filter"], min_score)
    if data["history"]:
        say(f"Histories are in the order of {users.time_heading or 'the rows'}.")
    return users


def make_catalogue(job: Job) -> Catalogue | None:
    data = job.settings()["data"]
    if data["features"] is None:
        if data["catalogue"] is not None:
            raise UserError(
                "data.catalogue needs data.features, the column that describes an item."
            )
        return None
    root, id = data["catalogue"] or data["root"], data["catalogue_id"] or data["key"]
    keys = "features", "features_kind", "encoding", "latest_features"
    return Catalogue.read(root, id, *(data[key] for key in keys))


def make_data(job: Job, table: Table, encoders: Sequence[Any] = (), **more: Any) -> Data:
    """The table's splits: those of the run that the job starts from, unless it asks for others."""
    config = job.config
    options = taken_by(load_data, job.config) | {**data_options(config)} | more
    if table.has_pairs:  # each tower has its own image size
        options |= {"image_size": None, "share_towers": config.share_towers is True}
    start = job.start_path()
    run = read_run(start) if start else {}
    record, is_kept = _record(job, start, run)
    data = load_data(table, encoders=encoders, recorded=record, recorded_splits=is_kept, **options)
    if data.outputs:
        job.settle("data.task", data.task)
    root = resolved_root(config.data.root)
    is_changed = (
        root and run.get("data_root") == root and run["data_fingerprint"] != data.fingerprint
    )
    if data.mends and is_changed and not record:
        raise UserError(MAY_BE_TRAINED_ON)
    return data


def settle_kinds(job: Job, table: Table) -> None:
    """Put in the settings the kinds that were inferred, where naming them reads the same."""
    data = job.config.data
    keys = [f"{role}_kind" for role in ROLES] if table.has_pairs else ["kind"]
    is_inferred = all(data.get(key) == "auto" for key in keys)
    if is_inferred and not (data.get("history") or data.get("features")):
        for key, column in zip(keys, table.columns, strict=True):
            job.settle(f"data.{key}", column.kind)
        if data.get("na_filter") == "auto":
            job.settle("data.na_filter", True)


def taken_by(function: Any, config: DictConfig) -> dict[str, Any]:
    """The settings under `data` that are arguments of this function."""
    settings: Any = OmegaConf.to_container(config.data, resolve=True)
    names = signature(function).parameters.keys() - {"source"}
    return {key: value for key, value in settings.items() if key in names}


def _record(job: Job, start: str | None, run: Mapping[str, Any]) -> tuple[Record | None, bool]:
    """What was trained on before this job, and whether those splits are to be kept."""
    if job.name == "train" and job.config.resume and (record := read_record(job.folder().path)):
        return record, True  # so that a later rule for splits cannot strand the run
    # A published model may be a folder that `export` wrote.
    names = (OmegaConf.select(job.config, key) for key in MODEL_KEYS)
    folders = (name for name in names if isinstance(name, str) and Path(name).is_dir())
    path = start or next(folders, None)
    if (record := read_record(Path(path)) if path else None) and "settings" in run:
        record = {"supervision": supervision_of(run), **record}
    if job.name == "train" and job.config.teacher is not None:
        record = joined_records(record, teachers_record(str(job.config.teacher)))
    before = dict(leaves(run.get("settings", {})))
    named = filter(job.sets, SPLIT_KEYS)
    asks_for_others = any(OmegaConf.select(job.config, key) != before.get(key) for key in named)
    return record, bool(record and job.config.get("recorded_splits")) and not asks_for_others
