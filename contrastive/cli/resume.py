"""Deciding whether a checkpoint belongs to the run that a command describes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer

from contrastive.cli.job import Job
from contrastive.cli.overrides import leaves
from contrastive.compat.migrations import FINE_TUNING, migrate_settings
from contrastive.errors import UserError
from contrastive.modalities.image.sources.source import some
from contrastive.runs.checkpoints import BEST, FORMAT_VERSION, read_checkpoint
from contrastive.runs.run_folder import RunFolder

# Settings that do not change what is learned. The data's place is free; its content is checked.
FREE = (
    *("run_dir", "resume", "objective", "recipe", "checkpoint_minutes"),
    *("logger", "callbacks", "monitor", "evaluation", "head.tile_size", "head.fused"),
    *("data.root", "data.source.root", "data.workers", "data.max_unreadable"),
    *("data.image_dir", "data.source.image_dir", "recorded_splits"),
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


class RunRecord(Callback):
    """Puts in every checkpoint what says which run it belongs to."""

    def __init__(self, job: Job, fingerprint: str, saved: SavedRun | None) -> None:
        root = job.config.data.get("root")
        self.record = {
            "settings": job.settings(),
            "choices": job.choices,
            "data_root": root and str(Path(root).expanduser().resolve()),
            "data_fingerprint": fingerprint,
            "is_old": bool(saved and saved.is_old),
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
    settings = migrate_settings(record["settings"])
    is_old = checkpoint["format_version"] < FORMAT_VERSION or settings != record["settings"]
    is_old |= record.get("is_old", False)
    return SavedRun(checkpoint["global_step"], record | {"settings": settings}, is_old)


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
