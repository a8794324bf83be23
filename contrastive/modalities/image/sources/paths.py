"""From the paths or bare ids in a table to the files that they mean."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from contrastive.data.folders import walk
from contrastive.data.tables.cells import as_path
from contrastive.errors import UserError
from contrastive.modalities.image.decoding.readers import IMAGE_NAME

WHOLE_NUMBER = re.compile(r"(\d++)([.,]0++)?")  # a spreadsheet turns the id 007 into 7 or 7.0
GUARDED = re.compile("'[-=+@]")  # as `write_csv` keeps a spreadsheet from running a cell
SUMMARY_ROW = re.compile(r"(grand |sub)?totals?|sum|count|average|mean|\W+", re.IGNORECASE)


class ImageFiles:
    """The images under `root`. With `nested`, a bare name may be in any folder below it."""

    def __init__(self, root: Path, nested: bool) -> None:
        self.root, self.nested = root, nested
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
        if IMAGE_NAME.search(path) and not self.nested:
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
        """A folder's images, under their names with and without the ending."""
        if folder not in self._indexes:
            index = self._indexes[folder] = defaultdict(list)
            for path in walk(self.root / folder, [], nested=self.nested and not folder):
                if IMAGE_NAME.search(path):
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
