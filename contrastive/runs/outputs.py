"""The guards that keep a command from overwriting its input, or a file that it did not write.

A file is recognised by what it holds, so that outputs stay replaceable when they are moved.
"""

import json
import os
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from contrastive.errors import UserError

Inputs = Iterable[str | os.PathLike[str] | None]

MARK = "Written by contrastive"  # in the metadata of pictures and pages
RELEASED_PAGE = " · contrastive</title>".encode()  # version 0.1 wrote no mark
BYTES_SEARCHED = 1 << 16
EMBEDDING_ARRAYS = {"embeddings.npy", "paths.npy", "root.npy"}
RUN_FILES = {  # what each kind of run may replace in its folder
    "train": ("pictures", "splits.json", "probe.safetensors"),
    "probe": ("pictures", "splits.json", "probe.safetensors"),
    "density": ("pictures", "scores.csv", "density.safetensors"),
}
COMMON_FILES = ("config.yaml", "summary.json", "metrics.csv", "report.html")


def check_output(path: Path, inputs: Inputs = (), header: Sequence[str] = ()) -> None:
    """Refuse to write `path` if it is one of `inputs`, or a file that another program wrote.

    `header` is the first row of the CSV file that the command writes, which tells an earlier one.
    """
    file = _real(path)
    if any(_is_same(file, given) for given in inputs):
        raise UserError(f"{path} is also this command's input. Choose another output.")
    if any(file.name in names for names in RUN_FILES.values()) and kind_of_run(file.parent):
        raise UserError(f"{path} belongs to the run in that folder. Choose another output.")
    if file.is_dir():
        raise UserError(f"{path} is a folder. Name a file in output=.")
    if file.exists() and not is_own_file(file, header, path.suffix):
        raise UserError(
            f"{path} exists, and is not an earlier output of this command. Choose another output, "
            "or delete the file first."
        )


def check_run_folder(path: Path, kind: str, inputs: Inputs = ()) -> None:
    """Refuse to keep a run of `kind` in `path` if that would replace or hide anything else."""
    folder, remedy = _real(path), "Choose another run_dir."
    if not folder.is_dir():
        return
    found, given = kind_of_run(folder), [_real(one) for one in inputs if one is not None]
    written = [folder / name for name in (*COMMON_FILES, *RUN_FILES.get(kind, ()))]
    for one in given:
        if _is_same(folder, one) or any(_is_within(one, file) for file in written):
            raise UserError(f"A run in {path} would write over its own input, {one}. {remedy}")
    if found not in (None, kind):
        raise UserError(f"{path} holds a {'training' if found == 'train' else found} run. {remedy}")
    if found is None:
        if taken := [file.name for file in written if os.path.lexists(file)]:
            raise UserError(
                f"{path} holds {', '.join(taken)}, which contrastive did not write and a run "
                f"would replace. {remedy}"
            )
        # A run's folder is never read as data, so a class folder must not become one.
        if any(_is_within(folder, one) for one in given) and any(folder.glob("[!.]*")):
            raise UserError(f"{path} is inside the data folder, and is not empty. {remedy}")


def kind_of_run(folder: Path) -> str | None:
    """The command whose run `folder` holds: "train", "probe" or "density". Otherwise None."""
    summary = _mapping(folder / "summary.json")
    if "format_version" in summary and summary.get("kind") in tuple(RUN_FILES):
        return str(summary["kind"])
    if os.path.isfile(folder / "checkpoints" / "last.ckpt"):  # noqa: PTH113 (Path's can raise)
        return "train"
    # A run that was killed at its start has only a config, which names the folder.
    config = _mapping(folder / "config.yaml")
    names_folder = Path(str(config.get("run_dir"))).name == folder.name
    if names_folder and {"seed", "logger"} <= config.keys() and "defaults" not in config:
        return "density" if "energy" in config else "train" if "head" in config else "probe"
    return None


def is_own_file(file: Path, header: Sequence[str] = (), suffix: str | None = None) -> bool:
    """Whether `file` is an output of this package, or empty, so that replacing it loses nothing."""
    with suppress(OSError, zipfile.BadZipFile):
        if not file.is_file():
            return False
        if (size := file.stat().st_size) == 0:
            return True
        suffix = suffix or file.suffix
        if suffix == ".npz":
            with zipfile.ZipFile(file) as archive:
                return set(archive.namelist()) >= EMBEDDING_ARRAYS
        with file.open("rb") as content:
            if suffix == ".onnx":  # whose metadata comes last
                content.seek(max(0, size - BYTES_SEARCHED))
            part = content.read(BYTES_SEARCHED)
        if suffix in (".safetensors", ".onnx"):
            return b"format_version" in part and b"preprocessing" in part
        if header:
            return part.startswith(",".join(header).encode() + b"\n")
        return MARK.encode() in part or RELEASED_PAGE in part
    return False


def _real(path: str | os.PathLike[str]) -> Path:
    """Without links, `~` and `..`, even where `..` follows a folder that is still to be made."""
    return Path(os.path.realpath(os.path.expanduser(str(path))))  # noqa: PTH111


def _is_same(path: Path, other: str | os.PathLike[str] | None) -> bool:
    """True for hard links too, and for other letter case where the file system ignores it."""
    try:
        return other is not None and path.samefile(_real(other))
    except OSError:
        return False


def _is_within(path: Path, folder: Path) -> bool:
    return any(_is_same(part, folder) for part in (path, *path.parents))


def _mapping(file: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, yaml.YAMLError):
        if file.is_file():
            text = file.read_bytes()
            content = json.loads(text) if file.suffix == ".json" else yaml.safe_load(text)
            return content if isinstance(content, dict) else {}
    return {}
