"""The checkpoint file: tensors and plain values, versioned, and written whole or not at all."""

import io
import json
import os
import pickle
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from contrastive.errors import UserError
from contrastive.runs.migrate import migrate_checkpoint
from contrastive.runtime.files import atomic_write, write_text

FORMAT_VERSION = 3
LAST, PREVIOUS, BEST = "last.ckpt", "previous.ckpt", "best.ckpt"
CHOICE_FILE = "chosen.json"  # beside last.ckpt, unless that is simply what the run means
PROBE_FILE = "probe.safetensors"  # in a run's folder: the encoder and its linear probe


def write_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    """Replace `path`, whole or not at all. What last.ckpt held is kept as previous.ckpt."""
    content = io.BytesIO()  # torch.save would hide the system's reason for a failed write
    torch.save(checkpoint | {"format_version": FORMAT_VERSION}, content)
    try:
        for stale in path.parent.glob(".*.ckpt.*.partial"):
            if stale.suffixes[-2][1:].isdigit():  # the id of a process that was killed
                stale.unlink(missing_ok=True)
        with atomic_write(path) as file:
            file.write(content.getbuffer())
            file.flush()
            _keep_as_previous(path)
    except OSError as error:
        intact = f" The last good checkpoint, {path}, is intact." if path.is_file() else ""
        raise UserError(
            f"Could not write a checkpoint in {path.parent}: {error.strerror or error}.{intact} "
            "Free some space or fix the folder's permissions, then resume the run."
        ) from error


def write_choice(folder: Path, earlier: Path | None, has_collapsed: bool) -> None:
    """Record which weights the run means, in the `folder` of its last.ckpt."""
    if earlier is None and not has_collapsed:
        (folder / CHOICE_FILE).unlink(missing_ok=True)
        return
    name = os.path.relpath(earlier, folder) if earlier else LAST
    write_text(folder / CHOICE_FILE, json.dumps({"checkpoint": name, "collapsed": has_collapsed}))


def find_checkpoint(path: Path) -> Path:
    """The file that `path` means: itself, or the chosen weights of the run in that folder."""
    file = path.expanduser()
    if file.is_dir():
        has_its_own = file.name == "checkpoints" or any((file / n).is_file() for n in (LAST, BEST))
        run, file = file, _chosen_in(file if has_its_own else file / "checkpoints")
        if not file.is_file() and (run / PROBE_FILE).is_file():
            return run / PROBE_FILE  # all that a run of `probe` has
    if not file.is_file():
        raise UserError(f"There is no {file}. Give a run's folder, a .ckpt or a .safetensors file.")
    return file


def run_of(path: Path) -> Path | None:
    """The folder of the run whose chosen weights `path` names, and whose results are theirs."""
    path = path.expanduser()
    folder = path if path.is_dir() else path.absolute().parent
    run = folder.parent if folder.name == "checkpoints" else folder
    if path.is_dir() or path.name == PROBE_FILE:
        return run
    with suppress(UserError):
        return run if path.samefile(find_checkpoint(run)) else None
    return None


def _chosen_in(folder: Path) -> Path:
    try:
        choice = json.loads((folder / CHOICE_FILE).read_bytes())
        chosen, has_collapsed = folder / str(choice["checkpoint"]), choice["collapsed"]
    except (FileNotFoundError, NotADirectoryError):
        return folder / LAST
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"Cannot read {folder / CHOICE_FILE} ({error}). Restore it, or name a .ckpt file."
        ) from error
    if has_collapsed:
        raise UserError(
            f"The run in {folder.parent} collapsed: its encoder maps all items to nearly one "
            "point. Train again with a lower optimizer.lr. To use it regardless, name the file "
            f"{chosen}."
        )
    return chosen


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Load a checkpoint onto the CPU, in today's format, without running any code that it names."""
    try:
        with zipfile.ZipFile(path) as archive:  # torch.load does not look at the checksums
            if (member := archive.testzip()) is not None:
                raise zipfile.BadZipFile(f"wrong checksum in {member}")
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise UserError(
            f"{path} holds more than tensors and plain values, so loading it could run code. "
            "Only checkpoints and exports written by contrastive can be loaded."
        ) from error
    except Exception as error:  # damage surfaces as many kinds of error
        previous = path.with_name(PREVIOUS)
        remedy = "Restore it from a copy."
        if path.name == LAST and previous.exists():
            remedy = f"The checkpoint before it is {previous}: to use it, move it to {path}."
        raise UserError(f"{path} is damaged or is not a checkpoint ({error}). {remedy}") from error
    if not isinstance(checkpoint, dict):
        checkpoint = {}
    check_version(checkpoint.get("format_version"), FORMAT_VERSION, path)
    migrate_checkpoint(checkpoint)
    return checkpoint


def read_run(path: str | os.PathLike[str]) -> dict[str, Any]:
    """What a run's checkpoint says about the run. An export says nothing."""
    file = find_checkpoint(Path(path))
    return {} if file.suffix == ".safetensors" else read_checkpoint(file).get("run", {})


def check_version(version: object, newest: int, path: Path) -> None:
    """Refuse a file from another program, or from a later release."""
    if not isinstance(version, int):
        raise UserError(f"{path} was not written by contrastive. Give a run, or an export of one.")
    if version > newest:
        raise UserError(
            f"{path} has format version {version}, newer than the {newest} that this release "
            "reads. Upgrade contrastive."
        )


def _keep_as_previous(path: Path) -> None:
    if path.name != LAST or not path.exists():
        return
    previous = path.with_name(PREVIOUS)
    previous.unlink(missing_ok=True)
    # A link, not a move, so that there is no moment without a last.ckpt.
    with suppress(OSError):
        os.link(path, previous)
    if not previous.exists():  # a file system without links
        with atomic_write(previous) as file:
            file.write(path.read_bytes())
