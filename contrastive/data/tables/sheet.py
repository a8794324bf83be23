"""One file's table, whatever its format, and how large it may be."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from contrastive.errors import UserError

# A table is read into memory, so past these limits a refusal is better than running out of it.
MAX_ROWS = 500_000_000
MAX_COLUMNS = 100_000
MAX_CELL_LENGTH = 100_000_000  # characters
MAX_NESTING = 100  # of lists and objects

# What a file's numbers show. With None they show nothing, and nothing speaks for a comma.
DecimalMark = Literal[".", ",", "either"] | None


@dataclass
class Sheet:
    """Cells of CSV are strings; the other formats keep their types."""

    path: Path
    headings: list[str]  # "0", "1", ... if the file has no header
    unit: str  # what `places` count, such as "line" or "row"
    places: Sequence[int]  # one for each row
    read_column: Callable[[int], list[Any]]
    warnings: list[str] = field(default_factory=list)
    decimal_mark: DecimalMark = None
    numbers: Sequence[int] = ()  # of each row, from 0, if some that were passed over count too

    def find(self, name: str | int) -> str | None:
        """The heading meant: as spelled, or in any case and spacing, or by position from 0."""
        name = str(name)
        if (count := self._counts[name]) > 1:
            raise UserError(f"{self.path} has {count} columns {name!r}. Rename one.")
        if count:
            return name
        if (position := position_of(name, len(self.headings))) is not None:
            heading = self.headings[position]
            return heading if heading and self._counts[heading] == 1 else name
        alike = self._by_key.get(heading_key(name), [])
        if len(alike) > 1:
            raise UserError(
                f"{self.path} has {len(alike)} columns {name!r}: {' and '.join(alike[:4])}. "
                "Name one exactly, or rename one."
            )
        return alike[0] if alike else None

    def cells(self, heading: str) -> list[Any]:
        """A cell for each row, under one of `headings` or what `find` gave."""
        return self.read_column(self._first[heading] if heading in self._first else int(heading))

    @cached_property
    def _counts(self) -> Counter[str]:
        return Counter(self.headings)

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        alike: dict[str, list[str]] = {}
        for heading in self.headings:
            alike.setdefault(heading_key(heading), []).append(heading)
        return alike

    @cached_property
    def _first(self) -> dict[str, int]:
        return {heading: at for at, heading in reversed(list(enumerate(self.headings)))}


def heading_key(heading: str) -> str:
    """What is left of a heading without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", heading).casefold()) or heading


def position_of(name: str, width: int) -> int | None:
    """The column, from 0, that a name such as "2" stands for in a table that wide."""
    return int(name) if re.fullmatch(r"0|[1-9][0-9]{0,8}", name) and int(name) < width else None


def check_shape(path: Path, rows: int = 0, columns: int = 0) -> None:
    if rows > MAX_ROWS:
        raise UserError(
            f"{path} has {rows:,} rows, and a table may have {MAX_ROWS:,}. Use a part of it, or "
            "cut it into shards."
        )
    if columns > MAX_COLUMNS:
        raise UserError(
            f"{path} has {columns:,} columns, and a table may have {MAX_COLUMNS:,}. Give each "
            "row a line of its own, and put a long vector in one cell."
        )


def cell_too_long(path: Path, line: int) -> UserError:
    return UserError(
        f"A cell on line {line} of {path} has more than {MAX_CELL_LENGTH:,} characters, which is "
        "the limit. Shorten it, or close a quote that was left open."
    )


def is_too_deep(value: object, spelling: str) -> bool:
    """Whether a value, parsed from `spelling`, nests more than `MAX_NESTING` levels."""
    if spelling.count("[") + spelling.count("{") <= MAX_NESTING:
        return False
    level = [value] if isinstance(value, list | dict) else []
    for _ in range(MAX_NESTING):
        inner = (outer.values() if isinstance(outer, dict) else outer for outer in level)
        level = [item for items in inner for item in items if isinstance(item, (list, dict))]
    return bool(level)
