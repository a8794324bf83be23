"""The one rule for replacing a file: this command wrote it, it is unchanged, and it is no input.

What a command wrote is known by its SHA-256 digest. A single file's is in a hidden receipt beside
it, an exported folder lists its files' in contrastive.json, and a run's folder in a hidden seal.
"""

import errno
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from glob import escape
from pathlib import Path
from typing import Any

import yaml

from contrastive.errors import UserError
from contrastive.runtime.files import atomic_write, write_csv, write_text

Inputs = Sequence[str | os.PathLike[str] | None]

SUSPECTS_FILE, SCORES_FILE, REPORT_FILE = "suspect_labels.csv", "scores.csv", "report.html"
COMMON_FILES = ("config.yaml", "summary.json", "metrics.csv", REPORT_FILE)
RUN_FILES = {  # what else each kind of run writes in its folder
    "train": ("pictures", "splits.json", "probe.safetensors"),
    "probe": ("pictures", "splits.json", "probe.safetensors", SUSPECTS_FILE),
    "evaluate": ("pictures", "splits.json"),
    "density": ("pictures", SCORES_FILE, "density.safetensors"),
}
TABLES = (".csv", ".jsonl")  # the outputs that a folder of data may be read for
MARK = "Written by contrastive"  # near the start of pages and pictures
RELEASED_PAGE = " · contrastive</title>"  # version 0.1 wrote no mark
MARKER, MARKER_VERSION = "contrastive.json", 2
SEAL = ".digests.json"
RECEIPT_LINES = 64
DISK_IS_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
LOCATION = re.compile(r"name_or_path$|_file$")  # keys of a Hugging Face config


@dataclass(frozen=True)
class Output:
    """A file that `command` writes, having read `inputs`."""

    path: Path
    command: str
    inputs: Inputs = ()

    def obstacle(self) -> str | None:
        """Why writing the file would lose something, and what to do. None if it would not."""
        file = _real(self.path)
        if _is_input(file, self.inputs):
            return f"{self.path} is also this command's input. Choose another output."
        if file.is_dir():
            return f"{self.path} is a folder. Name a file in output=."
        if not file.exists() or (file.is_file() and file.stat().st_size == 0):
            return None
        if not (digests := self._digests()):
            if file.name == REPORT_FILE and self.command == "report" and has_mark(file):
                return None  # of a run that was stored, or copied, without its hidden files
            cause = f"exists, and is not an earlier output of `contrastive {self.command}`"
        elif not file.is_file() or _digest(file) not in digests:
            cause = f"has changed since `contrastive {self.command}` wrote it"
        else:
            return None
        return f"{self.path} {cause}. Move it away, or choose another output."

    def check(self) -> None:
        if obstacle := self.obstacle():
            raise UserError(obstacle)

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """A path to write. It then takes the file's place, whole, if that still loses nothing."""
        file = _real(self.path)
        with _scratch(file.parent, file.name) as scratch:
            yield (new := scratch / self.path.name)
            self.check()
            self._add_to_receipt(_digest(new))
            new.replace(file)

    def write(self, content: str | bytes) -> None:
        data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
        with self.staged() as new, atomic_write(new) as file:
            file.write(data)

    def write_csv(self, rows: Iterable[Iterable[object]]) -> None:
        with self.staged() as new:
            write_csv(new, rows)

    def remove(self) -> None:
        """Delete an earlier output that is out of date. Any other file stays."""
        if self.obstacle() is None:
            self.path.unlink(missing_ok=True)
            self._receipt.unlink(missing_ok=True)

    @property
    def _receipt(self) -> Path:
        file = _real(self.path)
        return file.with_name(f".{file.name}.written")

    def _lines(self) -> list[str]:
        try:
            return self._receipt.read_text(errors="replace").splitlines()
        except OSError:
            return []

    def _digests(self) -> set[str]:
        entries = (line.partition(" ") for line in self._lines())
        return {digest for digest, _, command in entries if command == self.command}

    def _add_to_receipt(self, digest: str) -> None:
        """Earlier digests stay, so that neither a kill nor a second writer disowns the file."""
        if len(lines := self._lines()) >= RECEIPT_LINES:
            write_text(self._receipt, "".join(f"{line}\n" for line in lines[-8:]))
        with self._receipt.open("a") as receipt:
            receipt.write(f"{digest} {self.command}\n")


def has_mark(file: Path) -> bool:
    """Whether this package made a page or a picture, whatever has happened to it since."""
    if not file.is_file():
        return False
    with file.open("rb") as content:
        start = content.read(4096)
    return MARK.encode() in start or RELEASED_PAGE.encode() in start


# Exported folders


def check_folder(path: Path, command: str, inputs: Inputs = ()) -> list[str]:
    """Refuse to export to `path` if that would lose anything. Returns the files to be replaced."""
    folder, remedy = _real(path), "Choose another output"
    if not folder.exists():
        return []
    marker = _mapping(folder / MARKER)
    listed = marker.get("files") if isinstance(marker.get("files"), dict) else None
    # Only real files of this folder count, whatever a marker says.
    names = [name for name in _names(folder) if name in (listed or ())]
    names = [name for name in names if _real(folder / name) == folder / name]
    if _is_input(folder, inputs) or any(_is_input(folder / name, inputs) for name in names):
        raise UserError(f"{path} holds this command's input. {remedy}.")
    if folder.is_dir() and not marker and not _names(folder):
        return []
    writer = marker.get("command", "export" if "started_from" in marker else "mine")
    if "format_version" not in marker or writer != command:
        raise UserError(
            f"{path} exists, and is not an earlier output of `contrastive {command}`. {remedy}."
        )
    if listed is None:
        raise UserError(
            f"{path} does not list its files' digests, so they may have changed since the export. "
            f"{remedy}, or delete the folder."
        )
    if changed := _changed(folder, {name: listed[name] for name in names}):
        raise UserError(
            f"In {path}, {', '.join(changed)} changed since `contrastive {command}` wrote it. "
            f"{remedy}, or move that away."
        )
    return names


@contextmanager
def exported_folder(
    path: Path, command: str = "export", inputs: Inputs = (), started_from: str | None = None
) -> Iterator[Path]:
    """An empty folder, whose files go to `path` once all are written.

    They take the place of the command's earlier ones, and whatever else `path` holds stays. The
    result is fit to share: its files have the usual mode, and name no local path.
    """
    folder = _real(path)
    check_folder(path, command, inputs)
    place = folder if folder.exists() else folder.parent  # on its file system
    for stale in place.glob(f".{escape(folder.name)}.{'?' * 8}.partial/"):  # of a killed process
        shutil.rmtree(stale, ignore_errors=True)
    with _scratch(place, folder.name) as scratch:
        (new := scratch / "new").mkdir()
        with _write_errors_explained(path):
            yield new
            files = [name for name in _names(new) if (new / name).is_file()]
            for name in files:
                _drop_local_paths(new / name)
            marker: dict[str, object] = {"format_version": MARKER_VERSION, "command": command}
            if started_from:
                marker["started_from"] = _without_folders(started_from)
            marker["files"] = {name: _digest(new / name) for name in files}
            (new / MARKER).write_text(json.dumps(marker, indent=2))
        for name in files:  # safetensors makes its files private
            shutil.copymode(new / MARKER, new / name)
        if folder.exists():
            _move_export(new, folder, check_folder(path, command, inputs))
        else:
            new.rename(folder)


def add_to_export(folder: Path, name: str, text: str) -> None:
    """Give a folder from `exported_folder` one more file. Its marker lists it first."""
    if os.path.lexists(file := folder / name):
        raise UserError(f"{folder} holds {name}, which this command did not write. Move that away.")
    marker = _mapping(folder / MARKER)
    marker["files"][name] = hashlib.sha256(text.encode()).hexdigest()
    write_text(folder / MARKER, json.dumps(marker, indent=2))
    write_text(file, text)


def _move_export(new: Path, folder: Path, old: list[str]) -> None:
    """Old files go before the marker changes and new ones after, so a kill never mixes the two."""
    names = [name for name in _names(new) if name != MARKER]
    if taken := [
        name
        for name in names
        if os.path.lexists(folder / name)
        and name not in old
        and not ((new / name).is_dir() and (folder / name).is_dir())
    ]:
        raise UserError(
            f"{folder} holds {', '.join(taken)}, which this command did not write and would "
            "replace. Choose another output, or move that away."
        )
    for name in old:
        (folder / name).unlink()
    for inner in {(folder / name).parent for name in old} - {folder}:
        with suppress(OSError):  # unless the user keeps something there
            inner.rmdir()
    for name in (MARKER, *names):
        if (new / name).is_dir():
            (folder / name).mkdir(exist_ok=True)
        else:
            (new / name).replace(folder / name)


@contextmanager
def _write_errors_explained(path: Path) -> Iterator[None]:
    """safetensors and tokenizers report the system's errors as plain text, in errors of theirs."""
    try:
        yield
    except Exception as error:
        cause = error.__cause__ or error
        if found := re.search(r"\(os error (\d+)\)", str(cause)):
            cause = OSError(int(found[1]), os.strerror(int(found[1])))
        if not (isinstance(cause, OSError) and cause.errno in DISK_IS_FULL):
            raise
        raise UserError(
            f"Could not write {path}: {cause.strerror}. Free some space, or choose another output."
        ) from error


def _drop_local_paths(file: Path) -> None:
    """transformers records in each config the folder that it was loaded from."""

    def cleaned(config: dict[str, Any]) -> dict[str, Any]:
        return {
            key: _without_folders(value) if LOCATION.search(key) and type(value) is str else value
            for key, value in config.items()
        }

    config = _mapping(file) if file.name.endswith("config.json") else {}
    if config and (public := json.loads(file.read_bytes(), object_hook=cleaned)) != config:
        file.write_text(json.dumps(public, indent=2))


def _without_folders(name: str) -> str:
    """A published model's name as it is, and of a local path only its last part."""
    is_local = Path(name).is_absolute() or name.startswith((".", "~")) or os.path.lexists(name)
    return Path(name).name if is_local else name


# Runs' folders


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
    outputs = [Output(file, kind) for file in written if file.name in (SUSPECTS_FILE, SCORES_FILE)]
    outputs.append(Output(folder / REPORT_FILE, "report"))
    changed = _changed(folder, _mapping(folder / SEAL))
    if changed := changed + [output.path.name for output in outputs if output.obstacle()]:
        raise UserError(
            f"In {path}, {', '.join(changed)} may have changed since the run wrote it, and would "
            "be replaced. Move that away, or choose another run_dir."
        )


@contextmanager
def sealed_afterwards(folder: Path, kind: str) -> Iterator[None]:
    """For a run that replaces an earlier one: the next can then tell what has been edited."""
    (folder / SEAL).unlink(missing_ok=True)  # a killed run leaves nothing worth keeping
    try:
        yield
    finally:
        records = {*COMMON_FILES, *RUN_FILES[kind]} - {REPORT_FILE, SUSPECTS_FILE, SCORES_FILE}
        files = [file for name in records for file in (folder / name, *folder.glob(f"{name}/*"))]
        with suppress(OSError):
            digests = {f.relative_to(folder).as_posix(): _digest(f) for f in files if f.is_file()}
            write_text(folder / SEAL, json.dumps(digests, indent=2, sort_keys=True))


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
        return "density" if "input" in config else "train" if "optimizer" in config else "probe"
    return None


def _is_input(file: Path, inputs: Inputs) -> bool:
    """One of `inputs`, or a table that lies in one. A run's folder is not read for its tables."""
    given = [_real(one) for one in inputs if one is not None]
    is_table = file.suffix.lower() in TABLES and file.is_file()
    return any(
        _is_same(file, one) or (is_table and _is_within(file, one) and not kind_of_run(one))
        for one in given
    )


def _changed(folder: Path, digests: dict[str, str]) -> list[str]:
    """A file that is gone has nothing to lose."""
    present = [name for name in digests if (folder / name).is_file()]
    return [name for name in present if _digest(folder / name) != digests[name]]


@contextmanager
def _scratch(place: Path, name: str) -> Iterator[Path]:
    place.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", f".{name}.", place) as folder:
        yield Path(folder)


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
