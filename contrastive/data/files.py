"""Items that are files: finding them under a folder, and getting at each one's content."""

import hashlib
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from contrastive.data.columns import Lazy
from contrastive.data.notices import some
from contrastive.data.tables.cells import as_path
from contrastive.errors import UserError
from contrastive.runs.outputs import COMMON_FILES, has_mark, kind_of_run

VIEWS_PICTURE = re.compile(r"views.*\.png$")  # may be the output of `contrastive views`
SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information")
WHOLE_NUMBER = re.compile(r"(\d++)([.,]0++)?")  # a spreadsheet turns the id 007 into 7 or 7.0
GUARDED = re.compile("'[-=+@]")  # as `write_csv` keeps a spreadsheet from running a cell
SUMMARY_ROW = re.compile(r"(grand |sub)?totals?|sum|count|average|mean|\W+", re.IGNORECASE)


class Unreadable(UserError):
    """Why one item is of no use. The message follows the item's name and a colon."""


class Files:
    """N files. Each of `cells` is a file's bytes, or its path: absolute, or from `root`."""

    is_large = False  # whether they are samples of shards, of which there may be any number
    are_plain = False  # whether the index of shards vouches for `Modality.is_plain_file`

    def __init__(
        self, title: str, root: Path | None, cells: Sequence[Any], names: Sequence[str]
    ) -> None:
        self.title, self.root, self.cells, self.names = title, root, cells, names

    def __len__(self) -> int:
        return len(self.cells)

    def content(self, number: int) -> str | bytes:
        """A file's full path or its bytes, or an `Unreadable` that gives the cause."""
        cell = self.cells[number]
        # Not by pathlib, which is slow beside a tiny JPEG.
        return os.path.join(self.root or "", cell) if isinstance(cell, str) else cell  # noqa: PTH118

    def stamp(self) -> str | None:
        """A cheap digest that changes when the files do, or None if changes cannot be detected."""
        digest = hashlib.sha256()
        for number, name in enumerate(self.names):
            if isinstance(path := self.content(number), bytes):
                return None
            try:
                status = os.stat(path)  # noqa: PTH116
                # ctime shows a file that was replaced by a copy that kept its mtime
                state = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            except (OSError, ValueError):
                state = None
            digest.update(ascii((name, state)).encode())
        return digest.hexdigest()


class ShardFiles(Files):
    """One field of all the `Samples`, or of those at `rows`."""

    is_large = True

    def __init__(self, samples: Any, role: str, rows: list[int] | None = None) -> None:
        self.samples, self.role = samples, role
        title = (
            f"{samples.title}, keys" if role == "key" else samples.title
        )  # a cache for each side
        cells = range(len(samples)) if rows is None else rows
        super().__init__(title, samples.folder, cells, Lazy(self._name, len(cells)))
        self.are_plain = all(index.facts["are_8_bit"] for index in samples.indexes)

    def content(self, number: int) -> str | bytes:
        cell = self.samples.cell(self.cells[number], self.role)
        if not isinstance(cell, bytes | Path):
            raise Unreadable(f"it is {str(cell)[:40]!r}, not the bytes of a file")
        return cell if isinstance(cell, bytes) else str(cell)

    def stamp(self) -> str | None:
        """None where the shards only name some of their files."""
        if any(index.facts["has_links"] for index in self.samples.indexes):
            return None
        digest = hashlib.sha256(self.samples.hashes(self.role).data)
        digest.update(ascii(self.cells).encode())
        return digest.hexdigest()

    def _name(self, number: int) -> str:
        return str(self.samples.name(self.cells[number]))


def walk(root: Path, notes: list[str], nested: bool = True) -> Iterator[str]:
    """Visible files, in order, but none of a run's. What is passed over is added to `notes`."""

    def visit(folder: Path, prefix: str, above: tuple[Path, ...]) -> Iterator[str]:
        real = folder.resolve()
        if any(parent.is_relative_to(real) for parent in above):  # a link that leads back up
            return
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            notes.append(f"Could not look into {folder}: {error.strerror}.")
            return
        if any(entry.name in COMMON_FILES for entry in entries) and kind_of_run(folder):
            runs.append(prefix.rstrip("/") or str(root))
            return
        for entry in entries:
            if entry.name.startswith(".") or entry.name in SYSTEM_FOLDERS:
                continue
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112
                if nested:
                    yield from visit(Path(entry), f"{prefix}{entry.name}/", (*above, real))
            elif not (VIEWS_PICTURE.search(entry.name) and has_mark(Path(entry))):
                yield prefix + entry.name

    runs: list[str] = []
    yield from visit(root, "", ())
    if runs:
        notes.append(f"Ignored run folders: {some(runs, 3)}.")


def file_folder(beside_table: Path, given: str | os.PathLike[str] | None) -> Path:
    """The folder `given`, which may start from the table's folder or from the working one."""
    if given is None:
        return beside_table
    path = Path(os.path.expanduser(str(given)))  # noqa: PTH111
    found = sorted({place.resolve() for place in (beside_table / path, path) if place.is_dir()})
    if not found:
        raise UserError(
            f"There is no folder {given}, here or in {beside_table}. Set data.image_dir to the "
            "folder that holds the images."
        )
    if len(found) > 1 and path.name:
        raise UserError(
            f"data.image_dir={given} could be {found[0]} or {found[1]}. Give the full path of one."
        )
    return found[0] if len(found) == 1 else (beside_table / path).resolve()


class FileIndex:
    """Finds the files that a table's paths or bare ids mean, among those named like `pattern`.

    With `nested`, a bare name may be in any folder below `root`.
    """

    def __init__(self, root: Path, nested: bool, pattern: re.Pattern[str]) -> None:
        self.root, self.nested, self.pattern = root, nested, pattern
        self._indexes: dict[str, dict[str, list[str]]] = {}

    def find_all(self, cells: Sequence[str]) -> list[str | None]:
        """Each cell's path from the root, or None if the cell is only a word, such as Total.

        A file that is missing keeps its name, and is later counted with the unreadable ones.
        """
        given = [self._relative(cell) for cell in cells]
        found = [self.find(path) for path in given]
        has_ids = any(new and _is_bare(old) for old, new in zip(given, found, strict=True))
        is_word = (
            _is_bare(path) and (not has_ids or SUMMARY_ROW.fullmatch(path)) for path in given
        )
        rows = zip(given, found, is_word, strict=True)
        return [new or (None if word else old) for old, new, word in rows]

    def _relative(self, cell: str) -> str:
        path = Path(as_path(cell))
        if path.is_absolute() and path.anchor == self.root.anchor:
            path = Path(os.path.relpath(path, self.root))
        return path.as_posix()

    def find(self, path: str) -> str | None:
        if GUARDED.match(path) and not os.path.lexists(self.root / path):
            path = path[1:]
        if self.pattern.search(path) and not self.nested:
            return path
        if os.path.isfile(os.path.join(self.root, path)):  # noqa: PTH113, PTH118
            return path
        folder, _, name = path.rpartition("/")
        index = self._index(folder)
        matches = index.get(name) or index.get(_loosely(name), [])
        if len(matches) > 1:
            raise UserError(
                f"{path} could be {matches[0]} or {matches[1]} in {self.root}. Write the whole "
                "file names in the table, or narrow data.image_dir."
            )
        return matches[0] if matches else None

    def _index(self, folder: str) -> dict[str, list[str]]:
        """A folder's files, under their names with and without the ending."""
        if folder not in self._indexes:
            index = self._indexes[folder] = defaultdict(list)
            for path in walk(self.root / folder, [], nested=self.nested and not folder):
                if self.pattern.search(path):
                    name = path.rpartition("/")[2]
                    stem = name.rpartition(".")[0]
                    for key in (name, stem, _loosely(name), _loosely(stem)):
                        index[key].append(f"{folder}/{path}" if folder else path)
        return self._indexes[folder]


def _is_bare(path: str) -> bool:
    return "." not in path and "/" not in path


def _loosely(name: str) -> str:
    """A key for `name` in any letter case and with any leading zeros, which no file can have."""
    number = WHOLE_NUMBER.fullmatch(name)
    return "/" + (
        number[1].lstrip("0") if number else unicodedata.normalize("NFC", name).casefold()
    )
