"""Continuing a run, for `resume=true` and for `contrastive resume RUN`.

Both compose a job: the first from the command that began the run, the second from the run's
config.yaml. `continued` then gives that job the settings that the checkpoint recorded, but for
those that the user names, and `check_same_run` refuses any of these that would change the run.
"""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf
from pytorch_lightning import Callback, LightningModule, Trainer

from contrastive.cli.config import running
from contrastive.cli.config.checks import ENCODERS, unread_keys
from contrastive.cli.config.configure import Configurator
from contrastive.cli.config.overrides import Settings, is_under, key_of, leaves, quote
from contrastive.cli.help import CONF
from contrastive.cli.job import NOT_REPEATED, Job, escaped
from contrastive.data.notices import some
from contrastive.data.prepare import Data
from contrastive.data.splits.recorded import read_record
from contrastive.data.table import Table
from contrastive.errors import UserError
from contrastive.modality import modality_of
from contrastive.recipe import COMMAND_LINE
from contrastive.runs.checkpoints import BEST, find_checkpoint, read_checkpoint
from contrastive.runs.migrate import FINE_TUNING, RETIRED, corrections, files_left_out
from contrastive.runs.outputs import kind_of_run
from contrastive.runs.run_folder import RunFolder
from contrastive.runtime.files import atomic_write
from contrastive.runtime.terminal import say

FIXED_GROUPS = (
    *("experiment", "method", "head", "noise", "optimizer", "data", "augment"),
    *ENCODERS,
)
# How one sitting is run and watched. These follow the command that resumes.
SITTING = (
    *("run_dir", "resume", "objective", "checkpoint_minutes", "plugins", "trainer"),
    *("logger", "callbacks", "monitor", "evaluation", "head.tile_size", "head.fused"),
    *("data.workers", "data.max_unreadable", "data.cache", "data.cache_dir"),
    "data.source.cache_dir",
)
# Where and how the data is read. These may change, since what is read is checked.
READING = (
    *(
        f"{section}.{key}"
        for section in ("data", "data.source")
        for key in ("root", "image_dir", "encoding", "unknown_labels", "kind")
    ),
    *("data.query_kind", "data.key_kind", "recorded_splits"),
)
# The exceptions under `trainer`, which change what is learned.
BINDING = (
    *("trainer.accumulate_grad_batches", "trainer.limit_train_batches", "trainer.overfit_batches"),
    *("trainer.gradient_clip_val", "trainer.gradient_clip_algorithm", "trainer.sync_batchnorm"),
)
# These may change, and the user is told what follows.
ROUNDING = (
    *("trainer.precision", "trainer.benchmark", "trainer.deterministic"),
    *("micro_batch_size", "compile", "tf32"),
)
# The last parts of the keys that name an input, and of those that name an input or a hub's model.
INPUTS = (
    *("root", "image_dir", "cache_dir", "corpus", "catalogue"),
    *("init_from", "checkpoint", "weights"),
)
MODELS = ("name", "model")


@dataclass
class SavedRun:
    step: int
    record: dict[str, Any]  # what `RunRecord` wrote
    corrections: list[str]  # the faults of its release that would have changed it
    is_of_first_release: bool

    def own_files(self, job: Job, table: Table) -> Table:
        """Without the files that the run's release skipped, and that today's readers take."""
        splits = read_record(job.folder().path) or {}
        if self.is_of_first_release and table.paths:
            is_folder = self.record["choices"].get("data") == "folder"
            self.record["left_out"] = files_left_out(table.paths, splits, is_folder)
        if not (left_out := self.record.get("left_out")):
            return table
        say(f"Notice: this run goes on without the files that it could not read: {some(left_out)}.")
        return table.without(set(left_out), splits.get("classes", table.classes))


class RunRecord(Callback):
    """Puts in every checkpoint what says which run it belongs to."""

    def __init__(self, job: Job, data: Data, saved: SavedRun | None) -> None:
        root, earlier = job.config.data.get("root"), saved.record if saved else {}
        self.record = {
            "settings": job.settings_read(),
            "asked": earlier.get("asked", {}) | job.asked,
            "choices": job.choices,
            "recipe": job.recipe,
            "data_root": root and str(Path(root).expanduser().resolve()),
            "working_dir": str(Path.cwd()),
            "data_fingerprint": data.fingerprint,
            "is_old": earlier.get("is_old", False),
            "left_out": earlier.get("left_out", []),
        }
        if shards := data.table.samples:
            self.record["shards"] = shards.digests

    def on_save_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        place = {"epochs_done": module.epochs_done, "ranks": trainer.world_size}
        checkpoint.setdefault("run", {}).update(self.record | place)


def continue_run(path: Path, overrides: Sequence[str], config_dir: str | None, trust: bool) -> Any:
    """`contrastive resume`. Without `trust`, the run may name only what a known config names."""
    folder = RunFolder(path.expanduser())
    record, summary = _record_in(folder), folder.read_summary()
    known = targets_in([CONF, *([Path(config_dir).expanduser()] if config_dir else [])])
    if not trust:
        _refuse_code(folder, foreign_code(record["settings"], known))
    if named := next((key for key in map(key_of, overrides) if key in NOT_REPEATED), None):
        raise UserError(f"A run resumes in its own folder. Drop {named}=, or copy the folder.")
    _check_same_parts(record["choices"], dict(word.partition("=")[::2] for word in overrides))
    words = [word for word in overrides if key_of(word) not in FIXED_GROUPS]
    words += _step_limit(record["settings"], summary, words)
    words += [f"run_dir={quote(escaped(str(folder.path)))}", "resume=true"]

    places = _Places(folder.path, record)
    chosen = [group for group in ("logger", "callbacks") if group in map(key_of, overrides)]
    settings = _linked(escaped(places.followed(record["settings"])))
    config = {key: value for key, value in settings.items() if key not in chosen}
    defaults = ["_self_", *({group: None} for group in chosen)]
    ConfigStore.instance().store("resumed_run", config | {"defaults": defaults}, provider="user")
    before = list(sys.path)
    configurator = Configurator("train", [], config_dir, config_name="resumed_run")
    configurator.program = shlex.split(str(summary.get("command", "contrastive train")))
    configurator.choices = record["choices"]
    if trust:
        importable = map(str, places.config_folders(configurator.program))
        sys.path += [place for place in importable if place not in sys.path]
    else:  # the working folder may be the stranger's too
        sys.path[:] = [*before, *map(str, configurator.folders)]
    return running.run(configurator, words)


def resume_command(job: Job) -> str:
    """Shell text that continues the job."""
    trust = ["--trust"] if foreign_code(job.settings_read(), targets_in([CONF])) else []
    return shlex.join(["contrastive", "resume", str(job.folder().path.absolute()), *trust])


def saved_run(folder: RunFolder, resuming: bool) -> SavedRun | None:
    """What the folder's last checkpoint says, if it has one."""
    if not folder.checkpoint.exists():
        others = sorted(folder.checkpoint.parent.glob("*.ckpt"))
        if folder.read_summary().get("status") in ("running", "stopped", "failed") and resuming:
            others = [file for file in others if file.name != BEST]  # written before the first
        if others:
            remedy = f"Move that to {folder.checkpoint} to resume from it"
            if others[-1].name == BEST:  # which has no optimiser state
                remedy = "Start a new run from it with init_from"
            raise UserError(
                f"{folder.checkpoint} is missing, but there is {others[-1]}. {remedy}, or choose "
                "another run_dir."
            )
        return None
    if not resuming:
        raise UserError(
            f"{folder.path} already holds a checkpoint. Add resume=true to continue that run, "
            "or choose another run_dir."
        )
    checkpoint = read_checkpoint(folder.checkpoint)
    if "settings" not in (record := checkpoint.get("run", {})):
        raise _trained_from_python(folder)
    is_first = checkpoint["format_version"] == 1
    return SavedRun(checkpoint["global_step"], record, list(corrections(checkpoint)), is_first)


def continued(job: Job, saved: SavedRun) -> Job:
    """The job with the run's recorded settings, but for this sitting's and those that it names."""
    record, folder, now = saved.record, job.folder(), job.settings()
    groups = set(job.typed) - set(ENCODERS if _start_of(record["settings"]) else ())
    _check_same_parts(record["choices"], {group: job.choices.get(group) for group in groups})

    named = [key for key, layer in job.origins.items() if layer == COMMAND_LINE]
    # An earlier release's run does not answer to today's files: their parents may have changed.
    named += [key for key in job.in_users_files if not record.get("is_old") or _is_free(key)]
    named = [key for key in named if key not in job.unread]
    if any(is_under(key, "augment.steps") for key in job.in_users_files if key in named):
        named.append("augment.steps")  # their order counts too
    if record["asked"].get("trainer.precision") == "auto":  # the device may be another
        named.append("trainer.precision")

    places = _Places(folder.path, record)
    before = places.followed(recorded := record["settings"])
    present = dict(leaves(before))

    today, asked = dict(leaves(now)), record["asked"]

    def is_new(key: str) -> bool:
        is_settled = key in asked or key not in job.typed
        if today.get(key) == "auto" and key in present and is_settled and not _is_free(key):
            return False  # the run knows what it came to
        is_of_sitting = _is_free(key) and is_under(key, *SITTING) and key != "trainer"
        return key in named or (is_of_sitting and (key in present or not is_under(key, "head")))

    settings = _merged(before, now, is_new)
    _match_inputs(recorded, before, settings)
    record["settings"] = before
    known = targets_in([CONF])
    _refuse_code(folder, sorted({*foreign_code(settings, known)} - {*foreign_code(now, known)}))

    kept = [
        f"{key}={value}"
        for key, value in leaves(settings)
        if today.get(key, value) not in (value, "auto", asked.get(key, value))
        and key.rpartition(".")[2] not in INPUTS + MODELS
        and key not in job.unread
    ]
    if kept:
        say(f"Notice: this run keeps its own {', '.join(kept)}.")
    config = OmegaConf.create(escaped(settings), flags={"struct": True})
    command = "finetune" if "labels_per_class" in settings else "train"
    kind = modality_of(str(settings["data"].get("kind")))
    choices = {group: option for group, option in record["choices"].items() if not _is_free(group)}
    return replace(
        job,
        config=config,
        recipe=record.get("recipe", ""),
        choices=choices | {group: one for group, one in job.choices.items() if _is_free(group)},
        implied=[*job.implied, *(["encoder"] if "_target_" in settings.get("encoder", {}) else [])],
        unread=unread_keys(command, config, settings, kind, dict(leaves(settings))),
        start=next(map(str, _kept_starts(folder)), None),
    )


def keep_start(job: Job) -> None:
    """Copy the weights that a run starts from into its folder, since that run may be retrained."""
    for stale in _kept_starts(folder := job.folder()):
        stale.unlink()
    if start := job.start_path():
        file = find_checkpoint(Path(start))
        kept = folder.checkpoint.parent / "start" / f"weights{file.suffix}"
        kept.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(kept) as copy, file.open("rb") as original:
            shutil.copyfileobj(original, copy)


def check_same_run(saved: SavedRun, job: Job, data: Data) -> None:
    """Refuse, by name, what would make it another run."""
    if shards := data.table.samples:
        _check_same_shards(saved.record.get("shards", shards.digests), shards.digests)
    changes = [
        f"{key} was {was} and is now {now}"
        for key, was, now in _changes(saved, job)
        if key not in ("epochs", *ROUNDING)
    ]
    earlier = saved.record["settings"]
    if not changes and _step_names(earlier) != _step_names(job.settings()):
        changes.append(f"augment.steps were in the order {', '.join(_step_names(earlier))}")
    if job.config.epochs < earlier["epochs"]:
        changes.append(f"epochs was {earlier['epochs']} and can only be raised")
    if changes:
        raise UserError(
            "Cannot resume, because settings that affect training have changed: "
            f"{'; '.join(changes)}. Restore the settings, or start a new run_dir from this encoder "
            "with init_from."
        )
    is_same = saved.record["data_fingerprint"] == data.fingerprint
    if not is_same and saved.record.get("has_other_checksums"):
        is_same = _outline(read_record(job.folder().path) or {}) == _outline(data.record())
    if not is_same:
        raise UserError(
            "Cannot resume, because the data has changed: the items under data.root, their "
            "labels or their splits. Restore them, or start a new run_dir with init_from."
        )


def _outline(record: Mapping[str, Any]) -> list[object]:
    """What splits.json says of the data, apart from its content."""
    members = [split.get("members") for split in record.get("splits", {}).values()]
    return [record.get("rows"), record.get("classes"), sorted(record.get("skipped", ())), members]


def notices(saved: SavedRun, job: Job, ranks: int) -> Iterator[str]:
    """What follows from the changes that are accepted."""
    yield from saved.corrections
    for key, was, now in _changes(saved, job):
        follows = "so the run will not end with exactly the weights of an uninterrupted one."
        if key == "epochs":
            follows = (
                "so the schedules are stretched: the learning rate jumps, and the result is not "
                f"that of a run begun with {now}."
            )
        yield f"{key} goes from {was} to {now}, {follows}"
    if ranks != saved.record["ranks"]:
        yield (
            f"The number of devices goes from {saved.record['ranks']} to {ranks}. batch_size is "
            "per device, so the global batch size, the number of negatives and the remaining steps "
            "change. The learning rate does not."
        )


def targets_in(folders: Sequence[Path]) -> set[str]:
    """The classes and functions that the configs in `folders` name."""
    texts = (path.read_text() for folder in folders for path in folder.rglob("*.yaml"))
    return set(re.findall(r"""_target_: ['"]?([\w.]+)""", " ".join(texts))) | RETIRED


def foreign_code(node: object, known: set[str]) -> list[str]:
    """The plugins, the `_target_`s that are not `known`, and any interpolation."""
    if isinstance(node, Mapping):
        found = [str(node["_target_"])] if "_target_" in node else []
        plugins = node.get("plugins") if "run_dir" in node else None  # not the Trainer's
        found += [str(plugins)] if plugins else []
        inner = foreign_code([value for key, value in node.items() if key != "_target_"], known)
        return [*(target for target in found if target not in known), *inner]
    if isinstance(node, list | tuple):
        return [code for child in node for code in foreign_code(child, known)]
    return [node] if isinstance(node, str) and "${" in node else []


def _refuse_code(folder: RunFolder, code: Sequence[str]) -> None:
    """A run may be a stranger's, so its files must not choose what code is run."""
    if code:
        raise UserError(
            f"{folder.path} names code that is not built in: {', '.join(code)}. If you trust "
            "whoever made the run, use `contrastive resume RUN --trust`."
        )


def _record_in(folder: RunFolder) -> dict[str, Any]:
    """The checkpoint's record, with config.yaml's settings, which are as new or newer."""
    if (kind := kind_of_run(folder.path)) != "train":
        holds = f"a {kind} run, which cannot be resumed" if kind else "no run"
        raise UserError(
            f"{folder.path} holds {holds}. Name the folder of one training run, which has its "
            "config.yaml and checkpoints."
        )
    record = read_checkpoint(folder.checkpoint).get("run", {}) if folder.checkpoint.exists() else {}
    settings = folder.read_settings() or record.get("settings", {})
    if not (isinstance(settings.get("data"), dict) and {"run_dir", "resume"} <= settings.keys()):
        raise _trained_from_python(folder)
    # Hydra's own keys could load more configs, and with them code.
    settings = {key: value for key, value in settings.items() if key not in ("hydra", "defaults")}
    choices = record.get("choices") or folder.read_summary().get("choices", {})
    return record | {"settings": settings, "choices": choices}


def _trained_from_python(folder: RunFolder) -> UserError:
    return UserError(
        f"{folder.path} does not hold the settings of `contrastive train`. If it was trained from "
        "Python, resume it there with trainer.fit(..., ckpt_path=...), or start from it with "
        "init_from."
    )


def _check_same_parts(recorded: Mapping[str, str], typed: Mapping[str, str | None]) -> None:
    for group in FIXED_GROUPS:
        if group in typed and typed[group] != recorded.get(group):
            raise UserError(
                f"Cannot resume: a run keeps its own {group}, which was {recorded.get(group)} and "
                f"is now {typed[group]}. Drop {group}=, or start a new run from this one with "
                "`contrastive train init_from=RUN`."
            )


def _check_same_shards(before: Mapping[str, str], now: Mapping[str, str]) -> None:
    """Refuse shards that differ, by name. They may have been renamed."""
    if list(before.values()) != list(now.values()):
        old, new = set(before.values()), set(now.values())
        differing = [name for name, digest in before.items() if digest not in new]
        differing += [name for name, digest in now.items() if digest not in old]
        raise UserError(
            "Cannot resume, because these shards have changed, are new or are missing: "
            f"{some(sorted(set(differing or now)))}. Restore them, or start a new run_dir with "
            "init_from."
        )


def _changes(saved: SavedRun, job: Job) -> Iterator[tuple[str, object, object]]:
    """Each setting that decides what is learned and differs, with its earlier and present value.

    A value that was asked for, such as `auto`, equals the one that it came to.
    """
    before, now = _fixed(saved.record["settings"]), _fixed(job.settings())
    for key in before | now:
        was, value = before.get(key), now.get(key)
        were, are = [was, saved.record["asked"].get(key, was)], [value, job.asked.get(key, value)]
        if key in ROUNDING:
            were, are = were[:1], are[:1]
        is_same = any(_ordered(one) == _ordered(other) for one in were for other in are)
        group, _, name = key.partition(".")
        is_of_start = group in ENCODERS and group in job.asked and name not in FINE_TUNING
        if not (is_same or is_of_start or job.ignores(key)):
            yield key, was, value


def _fixed(settings: Settings) -> dict[str, Any]:
    """The settings that decide what is learned."""
    return {key: value for key, value in leaves(settings) if not _is_free(key)}


def _is_free(key: str) -> bool:
    return is_under(key, *SITTING, *READING) and key not in BINDING + ROUNDING


def _start_of(settings: Settings) -> str | None:
    return settings.get("checkpoint") or settings.get("init_from")


def _kept_starts(folder: RunFolder) -> list[Path]:
    names = ("weights.ckpt", "weights.safetensors")
    return [file for name in names if (file := folder.checkpoint.parent / "start" / name).exists()]


def _merged(
    before: Settings, now: Settings, is_new: Callable[[str], bool], at: str = ""
) -> Settings:
    """The settings `before`, but for the dotted keys that are taken from `now`."""
    settings: Settings = {}
    for name in {**before, **now}:
        was, value = before.get(name, {}), now.get(name)
        if is_new(key := f"{at}{name}"):
            settings |= {name: value} if name in now else {}
        elif isinstance(was, dict) and isinstance(value, dict):
            inner = _merged(was, value, is_new, f"{key}.")
            settings |= {name: inner} if inner or name in before else {}
        elif name in before:
            settings[name] = was
    return settings


def _match_inputs(recorded: Settings, before: Settings, settings: Settings) -> None:
    """Give an input one spelling in `before` and in `settings`, where both mean the same.

    A command may repeat a path that leads nowhere from here, or name the input's new place.
    """
    for name, value in settings.items():
        was = before.get(name)
        if isinstance(value, dict) and isinstance(was, dict):
            _match_inputs(recorded[name], was, value)
        elif name in INPUTS + MODELS and isinstance(value, str) and isinstance(was, str):
            old, new = os.path.expanduser(was), os.path.expanduser(value)  # noqa: PTH111
            if value == recorded[name] and not os.path.exists(new):  # noqa: PTH110 (Path's raises)
                settings[name] = was
            elif os.path.exists(new) and (not os.path.exists(old) or Path(new).samefile(old)):  # noqa: PTH110
                before[name] = value


def _step_names(settings: Settings) -> list[str]:
    """The names of the augmentations, in the order in which they run."""
    views = settings.get("augment") or {}
    kinds = ("steps", "small_steps")
    return [name for kind in kinds for name, step in (views.get(kind) or {}).items() if step]


def _ordered(value: object) -> object:
    """Lists such as `augment.per_view` hold mappings whose order counts."""
    if isinstance(value, list):
        return [list(item.items()) if isinstance(item, dict) else item for item in value]
    return value


def _step_limit(settings: Settings, summary: Settings, overrides: Sequence[str]) -> list[str]:
    """A run that has reached `trainer.max_steps` would not train the epochs that are asked for."""
    limit, keys = settings.get("trainer", {}).get("max_steps") or -1, set(map(key_of, overrides))
    if "trainer.max_steps" in keys or not 0 < limit <= summary.get("steps", 0):
        return []
    reached = f"Notice: this run has reached its trainer.max_steps={limit}"
    if "epochs" in keys:
        say(f"{reached}, which is lifted.")
        return ["trainer.max_steps=-1"]
    say(f"{reached}. To train on, add trainer.max_steps=-1.")
    return []


def _linked(settings: Settings) -> Settings:
    """With the source's settings following the data's again, so that `data.root=` reaches it."""
    data = settings["data"]
    for key, value in (source := data.get("source") or {}).items():
        if key in data and data[key] == value:
            source[key] = f"${{data.{key}}}"
    return settings


class _Places:
    """Where a run's paths lead, now that it or the user may be somewhere else."""

    def __init__(self, folder: Path, record: Mapping[str, Any]) -> None:
        self.folder, self.was = folder.resolve(), str(record["settings"]["run_dir"])
        self.root = record["settings"]["data"].get("root")
        self.found_root = record.get("data_root")
        # A release that recorded no working folder did record where data.root led.
        guess = (self.found_root or "").removesuffix(os.path.normpath(str(self.root)))
        self.started_in = Path(record.get("working_dir") or guess)

    def followed(self, node: Any, name: str = "") -> Any:
        """The settings with each input where it is now, and each output in the run's folder."""
        if isinstance(node, Mapping):
            return {key: self.followed(value, key) for key, value in node.items()}
        if isinstance(node, list):
            return [self.followed(value) for value in node]
        if not isinstance(node, str):
            return node
        if name in ("dirpath", "save_dir") and Path(node).is_relative_to(self.was):
            is_moved = Path(self.was).expanduser().resolve() != self.folder
            return str(self.folder / Path(node).relative_to(self.was)) if is_moved else node
        if name in INPUTS + MODELS:
            inside = "config.json" if name in MODELS else ""
            found = next((p for p in self.candidates(node) if (p / inside).exists()), None)
            if found and found.resolve() != Path(node).expanduser().resolve():
                return str(found)
        return node

    def candidates(self, text: str) -> Iterator[Path]:
        """Where it was, and where it is if it has moved with the run."""
        path, was = Path(text).expanduser(), self.started_in / Path(self.was).expanduser()
        if self.started_in.is_absolute() or path.is_absolute():
            yield self.started_in / path
        if text == self.root and self.found_root:
            yield Path(self.found_root)
        yield Path(os.path.normpath(self.folder / os.path.relpath(self.started_in / path, was)))

    def config_folders(self, command: Sequence[str]) -> Iterator[Path]:
        """The folders that the run's first command could import from."""
        flags = "--config-dir", "--config-path"
        names = [name for flag, name in pairwise(command) if flag in flags]
        for name in (".", *names):
            yield from (place for place in self.candidates(name) if place.is_dir())
