"""The guards that keep a command from overwriting its input, or a file that it did not write.

`is_own_file` decides what may be replaced or deleted. It knows an output by what it holds, so that
outputs stay replaceable when they are moved.
"""

import hashlib
import json
import os
import re
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from contrastive.errors import UserError

Inputs = Iterable[str | os.PathLike[str] | None]

MARK = "Written by contrastive"  # in the metadata of pictures and pages
RELEASED_PAGE = " · contrastive</title>".encode()  # version 0.1 wrote no mark
MINED = ',\t"negatives": '  # in each line of mined rows; the tab tells them from a user's own
BYTES_SEARCHED = 1 << 16
EMBEDDING_ARRAYS = {"embeddings.npy", "paths.npy", "root.npy"}
SUSPECTS_FILE = "suspect_labels.csv"
RUN_FILES = {  # what each kind of run may replace in its folder
    "train": ("pictures", "splits.json", "probe.safetensors"),
    "probe": ("pictures", "splits.json", "probe.safetensors", SUSPECTS_FILE),
    "evaluate": ("pictures", "splits.json"),
    "density": ("pictures", "scores.csv", "density.safetensors"),
}
COMMON_FILES = ("config.yaml", "summary.json", "metrics.csv", "report.html")
# Files that are known by their names: what a killed `atomic_write` left, and a cache's.
SCRATCH = re.compile(r"/\.[^/]+\.\d+\.partial$|/[0-9a-f]{16}/(origin|v\d+-[^/]+\.(pixels|npz))$")
MARKER = "contrastive.json"  # in an exported folder: the digest of each file that was written
MARKER_VERSION = 2
UNLISTED = re.compile(  # all that was written beside a marker of version 1, which has no digests
    r"(\d+_(Pooling|Dense|LayerNorm)/)?(config\.json|model\.safetensors)"
    r"|model-\d{5}-of-\d{5}\.safetensors|model\.safetensors\.index\.json"
    r"|(tokenizer|tokenizer_config|special_tokens_map|modules|sentence_bert_config)\.json"
    r"|config_sentence_transformers\.json"
)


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
        sort = {"train": "a training", "evaluate": "an evaluation"}.get(found, f"a {found}")
        raise UserError(f"{path} holds {sort} run. {remedy}")
    if found is None:
        if taken := [file.name for file in written if os.path.lexists(file)]:
            raise UserError(
                f"{path} holds {', '.join(taken)}, which contrastive did not write and a run "
                f"would replace. {remedy}"
            )
        # A run's folder is never read as data, so a class folder must not become one.
        if any(_is_within(folder, one) for one in given) and any(folder.glob("[!.]*")):
            raise UserError(f"{path} is inside the data folder, and is not empty. {remedy}")


@contextmanager
def exported_folder(path: Path, **facts: Any) -> Iterator[Path]:
    """An empty folder, whose files go to `path` once all are written. `facts` go in its marker.

    They take the place of an earlier export's. Whatever else `path` holds stays.
    """
    folder = _real(path)
    is_export = "format_version" in _mapping(folder / MARKER)
    if folder.exists() and not (is_export or (folder.is_dir() and not any(folder.iterdir()))):
        raise UserError(f"{path} exists and is not an earlier export. Choose another output.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    place = folder if folder.exists() else folder.parent  # on its file system
    with tempfile.TemporaryDirectory(dir=place, prefix=f".{folder.name}.") as scratch:
        (new := Path(scratch, "new")).mkdir()
        yield new
        files = {name: _digest(new / name) for name in _names(new) if (new / name).is_file()}
        marker = facts | {"format_version": MARKER_VERSION, "files": files}
        (new / MARKER).write_text(json.dumps(marker, indent=2))
        if folder.exists():
            _move_export(new, folder)
        else:
            new.rename(folder)


def remove_own(files: Iterable[Path]) -> None:
    """Delete those of `files` that this package wrote."""
    for file in list(files):
        if is_own_file(file):
            file.unlink(missing_ok=True)


def kind_of_run(folder: Path) -> str | None:
    """The command whose run `folder` holds: a key of RUN_FILES. Otherwise None."""
    summary = _mapping(folder / "summary.json")
    if "format_version" in summary and summary.get("kind") in tuple(RUN_FILES):
        return str(summary["kind"])
    if os.path.isfile(folder / "checkpoints" / "last.ckpt"):  # noqa: PTH113 (Path's can raise)
        return "train"
    # A run that was killed at its start has only a config, which names the folder.
    config = _mapping(folder / "config.yaml")
    names_folder = Path(str(config.get("run_dir"))).name == folder.name
    if names_folder and {"seed", "logger"} <= config.keys() and "defaults" not in config:
        if "all_rows" in config:
            return "evaluate"
        return "density" if "energy" in config else "train" if "head" in config else "probe"
    return None


def is_own_file(
    file: Path, header: Sequence[str] = (), suffix: str | None = None, export: Path | None = None
) -> bool:
    """Whether `file` is an output of this package, or empty, so that replacing it loses nothing.

    In the exported folder `export`, only a file that is still as the export wrote it counts.
    """
    with suppress(OSError, zipfile.BadZipFile):
        if not file.is_file():
            return False
        if export:
            return _real(file) == file and _is_as_exported(file, export)
        if (size := file.stat().st_size) == 0 or SCRATCH.search(file.absolute().as_posix()):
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
        if suffix == ".jsonl":
            return MINED.encode() in part.partition(b"\n")[0]
        if header:
            return part.startswith(",".join(header).encode() + b"\n")
        return MARK.encode() in part or RELEASED_PAGE in part
    return False


def _is_as_exported(file: Path, folder: Path) -> bool:
    name, listed = file.relative_to(folder).as_posix(), _mapping(folder / MARKER).get("files")
    if isinstance(listed, dict):
        return name in listed and listed[name] == _digest(file)
    # sentence-transformers adds its version when it saves over a folder, as after more training.
    was_saved_again = "__version__" in _mapping(folder / "config_sentence_transformers.json")
    return bool(UNLISTED.fullmatch(name)) and not was_saved_again


def _move_export(new: Path, folder: Path) -> None:
    """Old files go before the marker changes and new ones after, so a kill never mixes the two."""
    old = [name for name in _names(folder) if is_own_file(folder / name, export=folder)]
    names = [name for name in _names(new) if name != MARKER]
    if taken := [
        name
        for name in names
        if os.path.lexists(folder / name)
        and name not in old
        and not ((new / name).is_dir() and (folder / name).is_dir())
    ]:
        raise UserError(
            f"{folder} holds {', '.join(taken)}, which an export did not write or which changed "
            "since, and this one would replace. Choose another output, or move that away."
        )
    for name in old:
        (folder / name).unlink()
    for inner in folder.glob(
        "[0-9]*_[A-Z]*/"
    ):  # the earlier export's modules, where nothing is left
        with suppress(OSError):
            inner.rmdir()
    for name in (MARKER, *names):
        if (new / name).is_dir():
            (folder / name).mkdir(exist_ok=True)
        else:
            (new / name).replace(folder / name)


def _names(folder: Path) -> list[str]:
    """All that is in `folder` but not in a hidden folder, each folder before its content."""
    paths = (path for top in folder.glob("[!.]*") for path in (top, *top.rglob("*")))
    return sorted(path.relative_to(folder).as_posix() for path in paths)


def _digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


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
