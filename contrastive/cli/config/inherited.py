"""The settings that a command takes over from the run in `checkpoint=`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from contrastive.cli.config.overrides import key_of, leaves, quote
from contrastive.cli.help import options_of
from contrastive.data.shards.reader import holds_shards
from contrastive.data.splits.recorded import read_record
from contrastive.data.tables.reader import COLUMN_ROLES, TableFiles, as_headings
from contrastive.errors import UserError
from contrastive.models.loading import saved_kinds
from contrastive.runs.checkpoints import read_run
from contrastive.runs.run_folder import RunFolder

DATA_SETTINGS = ("root", "labels", "test_fraction", "validation_fraction", "split_seed")
READING = (
    *("image_dir", "unknown_labels", "encoding", "na_filter"),
    *("query", "key", "input", "kind", "window", "stride"),
)
LOG = ("history", "features", "features_kind", "catalogue", "catalogue_id", "max_queries")
ROLES = ("columns", "positives", "within")  # another table need not have them
PAIRS = ("query_kind", "key_kind", "min_score", "corpus")
OPTIONAL = (*COLUMN_ROLES, "positives")


def with_data_of_run(overrides: Sequence[str], sweeping: bool = False) -> list[str]:
    """Add the data and views of the run, or of a sweep's first, if none is given.

    Another table has the run's headings, unless it is given others.
    """
    given = {key_of(text): text.partition("=")[2].strip("'\"") for text in overrides}
    path, names_data = given.get("checkpoint", "null"), given.keys() & {"data", "experiment"}
    if path == "null" or (names_data and given.get("data") not in ("pairs", "table")):
        return list(overrides)
    if sweeping and not Path(path).expanduser().exists():
        path = path.partition(",")[0]
    run = read_run(path)
    groups, data = ({}, _headings(path, run, given)) if names_data else _whole(path, run, given)
    if "data.root" in given:
        data.pop("encoding", None)  # it was that file's
        data = _without_absent(data, given["data.root"], given.get("data.encoding"))
    if given.get("data", groups.get("data")) == "table":
        kinds = saved_kinds(path)
        kinds = {None: kinds[given["tower"]]} if given.get("tower", "") in kinds else kinds
        if len(set(kinds.values())) == 1:
            is_named = (
                "data.kind" in given
                or run.get("settings", {}).get("data", {}).get("kind", "auto") != "auto"
            )
            data["kind"] = min(kinds.values())
            if not is_named and data.get("na_filter", "auto") == "auto":
                data["na_filter"] = True  # as where the kind is inferred
    inherited = groups | {f"data.{key}": _spelled(v) for key, v in leaves(data) if v is not None}
    return [*(f"{key}={value}" for key, value in inherited.items() if key not in given), *overrides]


def _whole(
    path: str, run: Mapping[str, Any], given: Mapping[str, str]
) -> tuple[dict[str, str], dict[str, Any]]:
    """The run's options of `data` and `augment`, and its settings under `data`."""
    choices = run.get("choices", {})
    if choices.get("data") not in set(options_of("data")) - {"dataset"}:
        raise UserError(
            f"{path} does not say which data to use. Add data=folder data.root=DIR, or "
            "data=table data.root=FILE data.input=COLUMN."
        )
    groups = {g: choices[g] for g in ("data", "augment") if choices.get(g) in options_of(g)}
    data = run["settings"]["data"] | {"root": run["data_root"]}
    if data.get("image_dir") and "data.root" not in given:  # it may have been relative
        data["image_dir"] = (read_record(Path(path)) or {}).get("root", data["image_dir"])
    inherited = DATA_SETTINGS + READING + LOG + ROLES + PAIRS
    return groups, {key: data[key] for key in inherited if key in data}


def _headings(path: str, run: Mapping[str, Any], given: Mapping[str, str]) -> dict[str, Any]:
    folder, settings = Path(path).expanduser(), run.get("settings", {})
    if not settings and folder.is_dir():  # a run of `probe` has no checkpoint
        settings = RunFolder(folder).read_config()
    data = settings.get("data", {})
    if given["data"] == "pairs":
        is_named = given.keys() & {"data.query", "data.key"}
        own = {} if is_named else {role: data.get(role) for role in ("query", "key")}
        if data.get("history"):  # or a user's id would be read as a list of items
            columns = {role: data["columns"][role] for role in ("time", "score")}
            own |= {"history": True, "columns": columns, "min_score": data["min_score"]}
        return own
    own = data.get("input", data.get(given.get("tower") or settings.get("tower") or "key"))
    if "input" not in data:  # a table of pairs, or one of another sort
        return {"input": own if "query" in data else None}
    return {"input": own} | {key: data[key] for key in ROLES if "data.root" in given}


def _without_absent(data: dict[str, Any], root: str, encoding: str | None) -> dict[str, Any]:
    """Without the labels, groups and so on that the table at `root` has no column for."""
    columns = dict(data.get("columns") or {}) | {"positives": data.get("positives")}
    optional = {role: own for role, own in columns.items() if own and role in OPTIONAL}
    with suppress(UserError):  # it is told when the table is read
        if optional and not holds_shards(root):
            table = TableFiles(root, {}, encoding=encoding)
            for role, heading in optional.items():
                if heading != "none" and not all(map(table.has_column, as_headings(role, heading))):
                    columns[role] = None
            has_times = columns.get("time") and columns["positives"] == data.get("positives")
            data = data | {"positives": columns.pop("positives"), "columns": columns}
            data |= {} if has_times else {"within": None}
            data |= {} if columns.get("score") else {"min_score": None}
    return data


def _spelled(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_spelled, value))}]"
    return str(value) if isinstance(value, int | float) else quote(str(value).replace("${", r"\${"))
