"""Images listed in a CSV file."""

import codecs
import csv
import io
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import torch

from contrastive.data.images.source import (
    SPLIT_NAMES,
    FileSource,
    Split,
    class_name,
    locate,
    number_classes,
    some,
    wants_labels,
)
from contrastive.errors import UserError

# Each column's headings, best first, in lower case and without spaces or punctuation.
HEADINGS = {
    "path": ("path", "filepath", "imagepath", "imgpath", "filename", "file", "image", "img"),
    "label": ("label", "class", "classname", "category", "target"),
    "split": ("split", "subset", "partition", "set"),
}
NO_VALUE = re.compile(r"|n/?a|nan|null|<na>|-|\?|#n/a|#[a-z/0]+[!?]", re.IGNORECASE)
NUMBER = re.compile(r"-?\d+([.,]0{1,2}|(\.\d+)?e[+-]\d\d)", re.IGNORECASE)  # 3.0 or 3.0E+00


class Table(FileSource):
    """The CSV file `root`, with a column `path` and perhaps `label` and `split`.

    Paths are absolute or start from the file's folder, which becomes `self.root`.
    """

    def __init__(self, root: str | os.PathLike[str] | None, labels: str = "auto") -> None:
        file = locate(root, "the CSV file that lists your images")
        self.title = str(file)
        # Not the folder that a linked file points into: data versioning tools link to a store.
        self.root = Path(os.path.expanduser(str(root))).parent.resolve()  # noqa: PTH111
        use_labels = wants_labels(labels)
        self.notes: list[str] = []
        strays = []
        listed: dict[str, tuple[str | None, Split]] = {}
        for line, row in _read_rows(file):
            where = f"Line {line} of {file}"
            if not row["path"]:
                raise UserError(f"{where} has no path. Fill it in, or remove the line.")
            path = self._relative(row["path"])
            if "." not in path and "/" not in path and not (self.root / path).exists():
                strays.append(path)  # such as a row of totals
                continue
            name = _label(row.get("label", "")) if use_labels else None
            entry = (name, _split(row.get("split", ""), where))
            if listed.setdefault(path, entry) != entry:
                raise UserError(
                    f"{where} lists {path} again, with another label or split. Keep one line."
                )
        if strays:
            self.notes.append(f"Ignored rows that name no file: {some(strays, 3)}.")
        if not listed:
            advice = "Add a line for each below the header, with the file's whole name."
            raise UserError(" ".join([f"{file} lists no images.", *self.notes, advice]))
        self.paths = list(listed)
        names, splits = zip(*listed.values(), strict=True)
        self.labels, self.classes = number_classes(names, splits)
        self.splits = torch.tensor(splits)
        spellings = Counter(name.lower() for name in self.classes)
        if twins := [name for name in self.classes if spellings[name.lower()] > 1]:
            self.notes.append(f"These classes differ only in letter case: {some(twins)}.")
        if not any((self.root / path).exists() for path in self.paths):
            raise UserError(
                f"None of the files in {file} exists, such as {self.root / self.paths[0]}. "
                "Paths must be absolute, or start from the CSV file's folder."
            )

    def _relative(self, cell: str) -> str:
        path = Path(os.path.expanduser(cell.replace("\\", "/")))  # noqa: PTH111
        if path.is_absolute() and path.anchor == self.root.anchor:
            path = Path(os.path.relpath(path, self.root))
        return path.as_posix()


def _label(cell: str) -> str | None:
    if NO_VALUE.fullmatch(cell):
        return None
    if NUMBER.fullmatch(cell):
        return class_name(float(cell.replace(",", ".")))
    return class_name(unicodedata.normalize("NFKC" if cell.isdecimal() else "NFC", cell))


def _split(cell: str, where: str) -> Split:
    if NO_VALUE.fullmatch(cell):
        return Split.TRAIN
    if cell.lower() not in SPLIT_NAMES:
        raise UserError(f"{where} has the split {cell!r}. Use train, validation or test.")
    return SPLIT_NAMES[cell.lower()]


def _read_rows(file: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row below the header that is not blank: its line, and its cells by column."""
    lines = io.StringIO(_read_text(file), newline=None).readlines()
    start, delimiter, header = _find_header(lines, file)
    columns = _columns(header)
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            line = start + 1 + reader.line_num
            cells = [cell.strip() for cell in cells] + [""] * len(header)
            if any(cells[len(header) :]):
                raise UserError(
                    f"Line {line} of {file} has more cells than the header. "
                    f"Put quotes around any cell that holds {delimiter!r}."
                )
            row = {column: cells[position] for column, position in columns.items()}
            if any("\n" in cell for cell in row.values()):
                raise csv.Error("a cell runs over several lines")
            if any(row.values()) and _columns(cells) != columns:  # joined files repeat the header
                yield line, row
    except csv.Error as error:
        raise UserError(
            f"Cannot read {file} at line {start + 1 + reader.line_num}: {error}. "
            "Look above it for a quote that is not closed."
        ) from error


def _find_header(lines: list[str], file: Path) -> tuple[int, str, list[str]]:
    """The header's position, the delimiter and the headings."""
    candidates = []
    for position, line in enumerate(lines[:50]):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
            if "path" in _columns(cells):
                candidates.append((position, delimiter, cells))
    if not candidates:
        first = [line.strip()[:80] for line in lines[:50] if line.strip()]
        raise UserError(
            f"{file} has no column named path. Give it a header such as path,label,split. "
            f"It begins: {some(first[:1]) or '(nothing)'}"
        )
    # A title such as "Image" looks like a header too, but names fewer columns.
    return max(candidates, key=lambda candidate: len(_columns(candidate[2])))


def _columns(cells: list[str]) -> dict[str, int]:
    """The position of each known column among a row's cells."""
    words = [re.sub(r"[\s_#\ufeff-]", "", cell.lower()) for cell in cells]
    columns: dict[str, int] = {}
    for column, headings in HEADINGS.items():
        for heading in headings:
            for spelling in (heading, f"{heading}s"):
                if spelling in words:
                    columns.setdefault(column, words.index(spelling))
    return columns


def _read_text(file: Path) -> str:
    try:
        data = file.read_bytes()
    except OSError as error:
        raise UserError(
            f"Cannot read {file}: {error.strerror}. Set data.root to a CSV file."
        ) from error
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise UserError(f"{file} is a workbook or an archive. Save the table as CSV.")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    if data[:100].count(0) > len(data[:100]) / 5:
        is_little = data[1:100:2].count(0) > data[:100:2].count(0)
        return data.decode("utf-16-le" if is_little else "utf-16-be", errors="replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")  # what Excel calls plain CSV
