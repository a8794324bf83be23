"""What both formats of shard offer: samples with named fields, each at a place of its own."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from contrastive.data.notices import some
from contrastive.data.table import SplitName
from contrastive.errors import UserError

Place = tuple[int, int]  # where a sample is, in the format's own terms

# What a field may be called in the files, where none has the name that was asked for.
SYNONYMS = {
    "caption": ("txt", "text"),
    "text": ("txt", "caption"),
    "label": ("cls", "class", "labels"),
}


class Sample(NamedTuple):
    """One sample, as the pass that builds the index meets it."""

    name: str
    place: Place
    block: int  # samples with one number are neighbours on disk, and best read together
    cells: dict[str, Any]  # by role; None where the sample lacks the field


class Shard(ABC):
    """One file. Its cells are bytes (images), strings, numbers or lists."""

    noun: str  # what the format calls a field

    def __init__(self, path: Path, name: str, split: SplitName) -> None:
        self.path, self.name, self.split = path, name, split
        try:
            status = path.stat()
        except OSError as error:
            raise self.damaged(error.strerror) from error
        # ctime shows a file that was replaced by a copy that kept its mtime
        self.state = status.st_size, status.st_mtime_ns, status.st_ctime_ns

    @abstractmethod
    def fields(self) -> list[str]:
        """The names of its samples' fields."""

    @abstractmethod
    def image_field(self) -> str | None:
        """The field that holds the images."""

    @abstractmethod
    def scan(self, fields: Mapping[str, str]) -> Iterator[Sample]:
        """Every sample in order, with the cell of each role in `fields`."""

    @abstractmethod
    def read(self, place: Place, field: str, blocks_kept: int) -> Any:
        """One cell. A format that reads whole blocks keeps the last `blocks_kept` in memory."""

    def class_names(self, field: str) -> Sequence[str]:
        """The names of the classes that a field numbers, if the file has them."""
        return ()

    def find(self, wanted: str) -> str | None:
        """The field that `wanted` names, in any letter case, or a usual other name for it."""
        fields = self.fields()
        if wanted in fields:
            return wanted
        wanted = wanted.lower().removeprefix(".")
        folded = {field.lower(): field for field in fields}
        if wanted == "image":
            return folded.get(wanted) or self.image_field()
        names = (wanted, *SYNONYMS.get(wanted, ()))
        spellings = [wanted, *names, *(f"json.{name}" for name in names)]
        return next((folded[name] for name in spellings if name in folded), None)

    def require(self, wanted: str, setting: str) -> str:
        """`find`, or an error that lists the fields and names the `setting` to change."""
        if field := self.find(wanted):
            return field
        fault = f"have no {wanted!r}" if wanted else f"need {setting} to be set"
        raise UserError(
            f"The samples in {self.path} {fault}. Their {self.noun}s are "
            f"{some(self.fields(), 30)}. Set {setting} to one of those, or use other shards."
        )

    def check_unchanged(self, descriptor: int) -> None:
        """Refuse to read from a file that the index no longer describes."""
        status = os.fstat(descriptor)
        if (status.st_size, status.st_mtime_ns) != self.state[:2]:
            raise UserError(
                f"The shard {self.path} has changed while it was in use. Put it back as it was, "
                "then run the same command again."
            )

    def damaged(self, cause: object) -> UserError:
        return UserError(
            f"Cannot read the shard {self.path}: {cause}. Copy or write it again, or remove it."
        )
