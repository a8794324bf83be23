"""The overrides that follow from the run in `checkpoint=`, from `model=` and from mined pairs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from contrastive.cli.config.overrides import key_of, leaves, quote, value_of, values_of
from contrastive.cli.help import options_of
from contrastive.data.shards.reader import holds_shards
from contrastive.data.sources.sets import settings_of_set
from contrastive.data.splits.recorded import read_record
from contrastive.data.table import is_several, resolved_root
from contrastive.data.tables import mined
from contrastive.data.tables.reader import COLUMN_ROLES, TableFiles, as_headings
from contrastive.errors import UserError
from contrastive.modalities.published import published_kinds, published_option, published_scale
from contrastive.models.loading import saved_kinds
from contrastive.runs.checkpoints import read_run
from contrastive.runs.run_folder import RunFolder

ON_A_RUNS_DATA = ("probe", "finetune", "embed", "predict", "recommend", "evaluate", "mine")
WITH_TOWERS = ("train", "evaluate", "mine")  # the commands that build both
DATA_SETTINGS = ("root", "labels", "test_fraction", "validation_fraction", "split_seed", "subset")
READING = (
    *("image_dir", "unknown_labels", "encoding", "na_filter"),
    *("query", "key", "input", "kind", "window", "stride", "passage"),
)
LOG = (
    *("history", "features", "features_kind", "latest_features"),
    *("catalogue", "catalogue_id", "max_queries"),
)
ROLES = ("columns", "positives", "within", "task")  # another table need not have them
PAIRS = ("query_kind", "key_kind", "min_score", "below_min_score", "corpus")
OPTIONAL = (*COLUMN_ROLES, "positives")


def reads_data_of_run(command: str, typed: Sequence[str]) -> bool:
    """With `pca=`, even `export` does."""
    return command in ON_A_RUNS_DATA or value_of("pca", typed) is not None


def data_of_run(typed: Sequence[str]) -> list[str]:
    """The data and views of the run in `checkpoint=`, if none is given.

    Another table has the run's headings, unless it is given others.
    """
    given = {key: str(value) for key, value in values_of(typed).items() if value is not None}
    path, names_data = given.get("checkpoint"), given.keys() & {"data", "experiment"}
    if path is None or (names_data and given.get("data") not in ("pairs", "table")):
        return []
    run = _for_root(read_run(path), value_of("data.root", typed))
    groups, data = ({}, _headings(path, run, given)) if names_data else _whole(path, run, given)
    if "data.root" in given:
        data.pop("encoding", None)  # it was that file's
        data = _without_absent(data, given["data.root"], given.get("data.encoding"))
    if "data.columns.label" in given or "data.labels" in given:
        data.pop("task", None)  # it was that of the run's labels
    if given.get("data", groups.get("data")) == "table":
        kinds = saved_kinds(path)
        kinds = {None: kinds[given["tower"]]} if given.get("tower", "") in kinds else kinds
        if len(set(kinds.values())) == 1:
            read = run.get("settings", {}).get("data", {})
            was_named = "input" in read and read["kind"] != "auto" and read["na_filter"] is not True
            is_named = "data.kind" in given or was_named
            data["kind"] = min(kinds.values())
            if not is_named and data.get("na_filter", "auto") == "auto":
                data["na_filter"] = True  # as where the kind is inferred
    inherited = groups | {f"data.{key}": _spelled(v) for key, v in leaves(data) if v is not None}
    keys = set(map(key_of, typed))
    return [f"{key}={value}" for key, value in inherited.items() if key not in keys]


def mined_overrides(draft: DictConfig, typed: Sequence[str]) -> list[str]:
    """The settings that read the source of mined pairs, for the keys that are left open."""
    data = draft.data
    if "query" not in data or is_several(data.root) or not mined.is_mined(data.root):
        return []
    recorded = mined.read_record(data.root)["data"]
    if any(data[role] not in (None, recorded[role]) for role in ("query", "key")):
        return []
    if data.columns.score == "none":
        del recorded["min_score"]
    return [
        f"data.{key}={_spelled(value)}"
        for key, value in leaves(recorded)
        if (given := OmegaConf.select(data, key)) != value
        if any(given is unset for unset in (None, False)) or given == "auto"
        if f"data.{key}" not in map(key_of, typed)
    ]


def model_overrides(
    command: str, draft: DictConfig, words: Sequence[str], is_scored: bool
) -> Iterator[str]:
    """Those that make `model` the encoder, or both towers."""
    given, name = values_of(words), str(draft.model)
    starts = [key for key in ("checkpoint", "init_from") if given.get(key) is not None]
    if starts and ("model" in given or starts[0] == "checkpoint"):
        raise UserError(f"model= and {starts[0]}= both name a start. Drop one.")
    has_towers = (command in WITH_TOWERS or given.get("pca") is not None) and "query" in draft.data
    groups = ["query_encoder" if has_towers else "encoder"]
    if has_towers and len(published_kinds(name)) == 2:
        groups.append("key_encoder")
        if command == "train" and "head" not in given and not is_scored:
            has_bias = getattr(published_scale(name), "bias", None) is not None
            yield f"head={'sigmoid' if has_bias else 'infonce'}"
            if "head.learn_temperature" not in given:
                yield "head.learn_temperature=true"
    for group in groups:
        if given.get(f"{group}.name") == "${model}":  # as in a command that a release recorded
            continue
        if f"{group}.name" in given:
            raise UserError(f"model= and {group}.name= both name a model. Drop one.")
        takes_one = "name" in draft[group].keys() and draft[group].get("pretrained", True)  # noqa: SIM118
        if group not in given and not takes_one:
            yield f"{group}={published_option(name, trains=command == 'train')}"
        yield f"{group}.name=${{model}}"


def _for_root(run: Mapping[str, Any], root: object) -> Mapping[str, Any]:
    """A run on several sets, with the settings of the one at `root`, or those that all share."""
    roots, found = run.get("data_root"), resolved_root(root)
    if root is None or not isinstance(roots, list) or found == roots:
        return run
    place = roots.index(found) if found in roots else None
    data = settings_of_set(run["settings"]["data"], place)
    return {**run, "settings": run["settings"] | {"data": data}, "data_root": None}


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
    if data.get("image_dir") and not ("data.root" in given or is_several(data["root"])):
        # It may have been relative.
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
        implied = {} if is_named else {role: data.get(role) for role in ("query", "key")}
        if data.get("history"):  # or a user's id would be read as a list of items
            columns = {role: data["columns"][role] for role in ("time", "score")}
            implied |= {"history": True, "columns": columns, "min_score": data["min_score"]}
        return implied
    heading = data.get("input", data.get(given.get("tower") or settings.get("tower") or "key"))
    if "input" not in data:  # a table of pairs, or one of another sort
        return {"input": heading if "query" in data else None}
    return {"input": heading} | {
        key: data[key] for key in ROLES if "data.root" in given and key in data
    }


def _without_absent(data: dict[str, Any], root: str, encoding: str | None) -> dict[str, Any]:
    """Without the labels, groups and so on that the table at `root` has no column for."""
    columns = dict(data.get("columns") or {}) | {"positives": data.get("positives")}
    optional = {role: name for role, name in columns.items() if name and role in OPTIONAL}
    with suppress(UserError):  # it is told when the table is read
        if optional and not holds_shards(root):
            table = TableFiles(root, {}, encoding=encoding)
            for role, heading in optional.items():
                if heading != "none" and not all(map(table.has_column, as_headings(role, heading))):
                    columns[role] = None
            has_times = columns.get("time") and columns["positives"] == data.get("positives")
            data = data | {"positives": columns.pop("positives"), "columns": columns}
            data |= {} if has_times else {"within": None}
            data |= {} if columns.get("label") or "label" not in optional else {"task": None}
            data |= {} if columns.get("score") else {"min_score": None}
    return data


def _spelled(value: Any) -> str:
    if value is None:
        return "null"
    if isinstance(value, list):
        return f"[{','.join(map(_spelled, value))}]"
    return str(value) if isinstance(value, int | float) else quote(str(value).replace("${", r"\${"))
