"""What a run keeps so that it can be continued: its record, and the weights that it began with."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from contrastive.cli.job import Job
from contrastive.data.notices import some
from contrastive.data.prepare import Data
from contrastive.data.splits.recorded import read_record
from contrastive.data.table import Table, resolved_root
from contrastive.errors import UserError
from contrastive.runs.checkpoints import BEST, find_checkpoint, read_checkpoint
from contrastive.runs.migrate import corrections, files_left_out
from contrastive.runs.run_folder import RunFolder
from contrastive.runtime.files import atomic_write
from contrastive.runtime.terminal import say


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
            "data_root": resolved_root(root),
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
        raise trained_from_python(folder)
    is_first = checkpoint["format_version"] == 1
    return SavedRun(checkpoint["global_step"], record, list(corrections(checkpoint)), is_first)


def keep_start(job: Job) -> None:
    """Copy the weights that a run starts from into its folder, since that run may be retrained."""
    for stale in kept_starts(folder := job.folder()):
        stale.unlink()
    if start := job.start_path():
        file = find_checkpoint(Path(start))
        kept = folder.checkpoint.parent / "start" / f"weights{file.suffix}"
        kept.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(kept) as copy, file.open("rb") as original:
            shutil.copyfileobj(original, copy)


def kept_starts(folder: RunFolder) -> list[Path]:
    names = ("weights.ckpt", "weights.safetensors")
    return [file for name in names if (file := folder.checkpoint.parent / "start" / name).exists()]


def trained_from_python(folder: RunFolder) -> UserError:
    return UserError(
        f"{folder.path} does not hold the settings of `contrastive train`. If it was trained from "
        "Python, resume it there with trainer.fit(..., ckpt_path=...), or start from it with "
        "init_from."
    )
