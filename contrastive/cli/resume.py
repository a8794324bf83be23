"""Deciding whether a checkpoint belongs to the run that a command describes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from pytorch_lightning import Callback, Trainer

from contrastive.cli.config.overrides import key_of, leaves
from contrastive.cli.continuation import foreign_code, targets_in
from contrastive.cli.help import CONF
from contrastive.cli.job import Job, escaped
from contrastive.data.notices import some
from contrastive.data.splits.recorded import read_record
from contrastive.data.table import Table
from contrastive.errors import UserError
from contrastive.runs.checkpoints import BEST, read_checkpoint
from contrastive.runs.migrate import FINE_TUNING, corrections, files_left_out
from contrastive.runs.run_folder import RunFolder
from contrastive.runtime.terminal import say

# Settings that do not change what is learned. The data's place is free; its content is checked.
FREE = (
    *("run_dir", "resume", "objective", "recipe", "checkpoint_minutes"),
    *("logger", "callbacks", "monitor", "evaluation", "head.tile_size", "head.fused"),
    *("data.root", "data.source.root", "data.workers", "data.max_unreadable"),
    *("data.image_dir", "data.source.image_dir", "recorded_splits", "plugins"),
    *("data.encoding", "data.source.encoding"),
    *("data.kind", "data.source.kind", "data.query_kind", "data.key_kind"),
    *("data.cache", "data.cache_dir", "data.source.cache_dir", "trainer"),
)
# The exceptions under `trainer`, which do.
BINDING = (
    *("trainer.accumulate_grad_batches", "trainer.limit_train_batches", "trainer.overfit_batches"),
    *("trainer.gradient_clip_val", "trainer.gradient_clip_algorithm", "trainer.sync_batchnorm"),
)
# These may change, and the user is told what follows.
ROUNDING = (
    *("trainer.precision", "trainer.benchmark", "trainer.deterministic"),
    *("micro_batch_size", "compile", "tf32"),
)


@dataclass
class SavedRun:
    step: int
    record: dict[str, Any]  # with its settings migrated
    is_old: bool  # whether an earlier release began it
    corrections: list[str]  # the faults of that release that would have changed it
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

    def __init__(self, job: Job, fingerprint: str, saved: SavedRun | None) -> None:
        root = job.config.data.get("root")
        self.record = {
            "settings": job.settings(),
            "choices": job.choices,
            "data_root": root and str(Path(root).expanduser().resolve()),
            "working_dir": str(Path.cwd()),
            "data_fingerprint": fingerprint,
            "is_old": bool(saved and saved.is_old),
            "left_out": saved.record.get("left_out", []) if saved else [],
        }

    def on_save_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        place = {"epochs_done": module.epochs_done, "ranks": trainer.world_size}
        checkpoint.setdefault("run", {}).update(self.record | place)
        if shards := trainer.datamodule.shards:  # type: ignore[attr-defined]
            checkpoint["run"]["shards"] = shards.digests


def saved_run(folder: RunFolder, resuming: bool) -> SavedRun | None:
    if not folder.checkpoint.exists():
        others = sorted(folder.checkpoint.parent.glob("*.ckpt"))
        if folder.read_summary().get("status") in ("running", "stopped", "failed") and resuming:
            others = [file for file in others if file.name != BEST]  # written before the first
        if others:
            raise UserError(
                f"{folder.checkpoint} is missing, but there is {others[-1]}. Move that to "
                f"{folder.checkpoint} to resume from it, or choose another run_dir."
            )
        return None
    if not resuming:
        raise UserError(
            f"{folder.path} already holds a checkpoint. Add resume=true to continue that run, "
            "or choose another run_dir."
        )
    checkpoint = read_checkpoint(folder.checkpoint)
    if "settings" not in (record := checkpoint.get("run", {})):
        raise UserError(
            f"{folder.checkpoint} was trained from Python, so its settings are not known. Resume "
            "it there with trainer.fit(..., ckpt_path=...), or start from it with init_from."
        )
    is_old = record.get("is_old", False)
    release = is_old, list(corrections(checkpoint)), checkpoint["format_version"] == 1
    return SavedRun(checkpoint["global_step"], record, *release)


def with_own_settings(job: Job, saved: SavedRun) -> Job:
    """An old run's job, with its recorded settings but for those that are free or are named.

    A job that names other parts is returned as it is, to be refused by the usual comparison.
    """
    now, before, choices = job.settings(), saved.record["settings"], saved.record["choices"]
    named = set(map(key_of, job.overrides)) - {g for g in job.choices if not is_free(g)}
    groups = set(map(key_of, job.overrides)) - named
    steps, were = step_names(now), step_names(before)
    is_reordered = steps != were and sorted(steps) == sorted(were)
    if not saved.is_old or is_reordered or any(job.choices[g] != choices.get(g) for g in groups):
        return job

    def is_new(key: str) -> bool:
        return (
            key.replace("data.source.", "data.") in named
            or key in named
            or (is_free(key) and key != "trainer" and not key.endswith(("kind", "encoding")))
        )

    settings, known = merged(before, now, is_new), targets_in([CONF])
    # A checkpoint may be a stranger's, so it must not choose what code is run.
    if set(foreign_code(settings, known)) - set(foreign_code(now, known)):
        return job
    present = dict(leaves(now))
    kept = [
        f"{key}={value}"
        for key, value in leaves(settings)
        if present.get(key, value) != value and not (present[key] == "auto" and "size" in key)
    ]
    if kept:
        say(f"Notice: this run is from an earlier release, and keeps its own {', '.join(kept)}.")
    own = {group: option for group, option in choices.items() if not is_free(group)}
    config = OmegaConf.create(escaped(settings), flags={"struct": True})
    return replace(job, config=config, choices=job.choices | own)


def merged(
    before: Mapping[str, Any], now: Mapping[str, Any], is_new: Callable[[str], bool], at: str = ""
) -> dict[str, Any]:
    """The settings `before`, but for the dotted keys that are taken from `now`."""
    settings: dict[str, Any] = {}
    for name in {**before, **now}:
        if is_new(key := f"{at}{name}"):
            settings |= {name: now[name]} if name in now else {}
        elif isinstance(before.get(name), Mapping) and isinstance(now.get(name), Mapping):
            settings[name] = merged(before[name], now[name], is_new, f"{key}.")
        elif name in before:
            settings[name] = before[name]
    return settings


def check_same_run(saved: SavedRun, settings: Mapping[str, Any], fingerprint: str) -> None:
    """Refuse, by name, what would make it another run."""
    earlier = saved.record["settings"]
    before, now = _fixed(earlier), _fixed(settings)
    changes = [
        f"{key} was {before.get(key)} and is now {now.get(key)}"
        for key in before | now
        if key not in ("epochs", *ROUNDING) and _ordered(before.get(key)) != _ordered(now.get(key))
    ]
    if not changes and step_names(earlier) != step_names(settings):
        changes.append(f"augment.steps were in the order {', '.join(step_names(earlier))}")
    if now["epochs"] < before["epochs"]:
        changes.append(f"epochs was {before['epochs']} and can only be raised")
    if changes:
        raise UserError(
            "Cannot resume, because settings that affect training have changed: "
            f"{'; '.join(changes)}. Restore the settings, or start a new run_dir from this encoder "
            "with init_from."
        )
    if saved.record["data_fingerprint"] != fingerprint:
        raise UserError(
            "Cannot resume, because the data has changed: the items under data.root, their "
            "labels or their splits. Restore them, or start a new run_dir with init_from."
        )


def check_same_shards(saved: SavedRun, digests: Mapping[str, str]) -> None:
    """Refuse shards that differ, by name. They may have been renamed."""
    before = saved.record.get("shards", digests)
    if list(before.values()) != list(digests.values()):
        old, new = set(before.values()), set(digests.values())
        differing = [name for name, digest in before.items() if digest not in new]
        differing += [name for name, digest in digests.items() if digest not in old]
        raise UserError(
            "Cannot resume, because these shards have changed, are new or are missing: "
            f"{some(sorted(set(differing or digests)))}. Restore them, or start a new run_dir "
            "with init_from."
        )


def notices(saved: SavedRun, settings: Mapping[str, Any], ranks: int) -> Iterator[str]:
    """What follows from the changes that are accepted."""
    before, now = _fixed(saved.record["settings"]), _fixed(settings)
    yield from saved.corrections
    if (epochs := now["epochs"]) != before["epochs"]:
        yield (
            f"epochs goes from {before['epochs']} to {epochs}. The schedules are stretched, so the "
            f"learning rate jumps, and the result is not that of a run begun with {epochs}."
        )
    if ranks != saved.record["ranks"]:
        yield (
            f"The number of devices goes from {saved.record['ranks']} to {ranks}. batch_size is "
            "per device, so the global batch size, the number of negatives and the remaining steps "
            "change. The learning rate does not."
        )
    for key in ROUNDING:
        if before.get(key) != now.get(key):
            yield (
                f"{key} goes from {before.get(key)} to {now.get(key)}, so the run will not end "
                "with exactly the weights of an uninterrupted one."
            )


def is_free(key: str) -> bool:
    is_under_free = any(key == free or key.startswith(f"{free}.") for free in FREE)
    return is_under_free and key not in BINDING + ROUNDING


def _fixed(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that decide what is learned. With `init_from`, that file decides the encoder."""
    own = dict(settings)
    if settings["init_from"]:
        own["encoder"] = {key: settings["encoder"].get(key) for key in FINE_TUNING}
    return {key: value for key, value in leaves(own) if not is_free(key)}


def step_names(settings: Mapping[str, Any]) -> list[str]:
    """The names of the augmentations, in the order in which they run."""
    views = settings.get("augment") or {}
    kinds = ("steps", "small_steps")
    return [name for kind in kinds for name, step in (views.get(kind) or {}).items() if step]


def _ordered(value: Any) -> Any:
    """Lists such as `augment.per_view` hold mappings whose order counts."""
    if isinstance(value, list):
        return [list(item.items()) if isinstance(item, dict) else item for item in value]
    return value
