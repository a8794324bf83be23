"""Deciding whether a checkpoint belongs to the run that a command describes."""

from collections.abc import Iterator, Mapping
from typing import Any

from contrastive.checkpoints import read_checkpoint
from contrastive.errors import UserError
from contrastive.tracking.run_folder import RunFolder

# Settings that do not change what is learned. The data's place is free; its content is checked.
FREE = (
    "run_dir",
    "resume",
    "epochs",
    "objective",
    "recipe",
    "logger",
    "monitor",
    "evaluation",
    "checkpoint_minutes",
    "head.tile_size",
    "head.fused",
    "data.root",
    "data.source.root",
    "data.workers",
    "data.cache",
    "data.cache_dir",
    "data.max_unreadable",
    "trainer.accelerator",
    "trainer.devices",
    "trainer.num_nodes",
    "trainer.max_steps",
    "trainer.log_every_n_steps",
    "trainer.callbacks",
    "trainer.profiler",
)


def saved_run(folder: RunFolder, resuming: bool) -> tuple[int, dict[str, Any]]:
    """The steps done and the run's record; 0 and nothing for a new run."""
    if not folder.checkpoint.exists():
        if others := sorted(folder.checkpoint.parent.glob("*.ckpt")):
            raise UserError(
                f"{folder.checkpoint} is missing, but there is {others[-1]}. Move that to "
                f"{folder.checkpoint} to resume from it, or choose another run_dir."
            )
        return 0, {}
    if not resuming:
        raise UserError(
            f"{folder.path} already holds a checkpoint. Add resume=true to continue that run, "
            "or choose another run_dir."
        )
    checkpoint = read_checkpoint(folder.checkpoint)
    return checkpoint["global_step"], checkpoint["run"]


def check_same_run(saved: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
    """Refuse, by name, the settings that would make it another run."""
    before, now = dict(_leaves(saved["settings"])), dict(_leaves(settings))
    changes = [
        f"{key} was {before.get(key)} and is now {now.get(key)}"
        for key in before | now
        if before.get(key) != now.get(key)
    ]
    if settings["epochs"] < saved["settings"]["epochs"]:
        changes.append(f"epochs was {saved['settings']['epochs']} and can only be raised")
    if changes:
        raise UserError(
            f"Cannot resume, because that would be another run: {'; '.join(changes)}. Restore the "
            "settings, or start a new run_dir from this encoder with init_from."
        )


def check_same_data(saved: Mapping[str, Any], fingerprint: str) -> None:
    if saved["data_fingerprint"] != fingerprint:
        raise UserError(
            "Cannot resume, because the data has changed: the images under data.root, their "
            "labels or their splits. Restore them, or start a new run_dir with init_from."
        )


def notices(saved: Mapping[str, Any], epochs: int, ranks: int) -> Iterator[str]:
    """What follows from the changes that are accepted."""
    if epochs != saved["settings"]["epochs"]:
        yield (
            f"epochs goes from {saved['settings']['epochs']} to {epochs}. The schedules stretch, "
            f"so the learning rate jumps, and the result is not that of a run begun with {epochs}."
        )
    if ranks != saved["ranks"]:
        yield (
            f"The number of devices goes from {saved['ranks']} to {ranks}. batch_size is per "
            "device, so the whole batch, its negatives and the steps left change. The learning "
            "rate does not."
        )


def _leaves(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if (name := f"{prefix}{key}") in FREE:
            continue
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{name}.")
        else:
            yield name, value
