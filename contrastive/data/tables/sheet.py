"""One file's table, whatever its format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from contrastive.data.tables.header import heading_key, position_of
from contrastive.errors import UserError


@dataclass
class Sheet:
    """Cells of CSV are strings; the other formats keep their types."""

    path: Path
    headings: list[str]  # "0", "1", ... if the file has no header
    unit: str  # what `places` count, such as "line" or "row"
    places: Sequence[int]  # one for each row
    read_column: Callable[[int], list[Any]]
    warnings: list[str] = field(default_factory=list)

    def find(self, name: str | int) -> str | None:
        """The heading meant: as spelled, or in any case and spacing, or by position from 0."""
        name = str(name)
        if (count := self.headings.count(name)) > 1:
            raise UserError(f"{self.path} has {count} columns {name!r}. Rename one.")
        if count:
            return name
        if (position := position_of(name, len(self.headings))) is not None:
            heading = self.headings[position]
            return heading if heading and self.headings.count(heading) == 1 else name
        key = heading_key(name)
        alike = [heading for heading in self.headings if heading_key(heading) == key]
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
    def _first(self) -> dict[str, int]:
        return {heading: at for at, heading in reversed(list(enumerate(self.headings)))}
