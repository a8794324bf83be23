"""A column: the distinct items of one kind, which everything else knows only by their numbers."""

import hashlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from contrastive.data.batch import Features, Items
from contrastive.errors import UserError

Options = Mapping[str, Any]  # the settings under `data` that say how items are read and kept


class Read(NamedTuple):
    """What came of reading some items for the first time."""

    items: Items  # those that could be read
    numbers: list[int]  # theirs
    skipped: Mapping[int, str] = {}  # each of the others, with the cause
    notices: Mapping[int, str] = {}  # what the user should know about one that was read


@dataclass(frozen=True, eq=False)
class Column:
    """M distinct items. `column[numbers]` is what their encoder takes.

    A kind whose items are files has a subclass, which decodes them in `loaded` and in `reader`.
    """

    heading: str
    modality: Any  # a `Modality`
    names: Sequence[str]  # each item's text, id or path, or else where it first stands
    values: Any = None  # `values[places]` is a batch of items
    digest: str = ""  # changes with the items
    checksums: Any = None  # an integer array, with a hash of each of `values`
    contents: np.ndarray | None = None  # the same, equal for those that the encoder takes as one
    order: Tensor | None = None  # (M,) each item's place in `values`, if not its number
    skipped: Mapping[int, str] = field(default_factory=dict)  # unreadable items, with the cause
    root: Path | None = None  # where `names` start, if they are paths
    notes: Sequence[str] = ()  # for the user, about how the items were read and are held
    stored_size: tuple[int, int] | None = None  # of pictures that were resized to be kept
    workers: int | None = None  # loader processes for any pass over them; None is automatic
    catalogue: Any = None  # the `Catalogue` that describes these ids, if any
    documents: Tensor | None = None  # where `values` are passages, the number of each one's text
    is_large: bool = False  # whether the items stay on disk because they may not fit in memory

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, numbers: Tensor) -> Items:
        return self.values[numbers if self.order is None else self.order[numbers]]

    @property
    def kind(self) -> str:
        return str(self.modality.name)

    @property
    def identities(self) -> Tensor:
        """(M,) int64, equal for copies of an item, in this column or in another of its kind."""
        found = self.checksums if self.contents is None else self.contents
        identities = torch.from_numpy(found.astype(np.int64, copy=False))
        return identities if self.order is None else identities[self.order]

    @property
    def in_memory(self) -> bool:
        return isinstance(self.values, Features) or getattr(self.values, "in_memory", True)

    @property
    def streamed(self) -> bool:
        """Whether every access decodes files, so that loader workers pay off."""
        return bool(getattr(self.values, "streamed", False))

    def loaded(self, encoder: Any, options: Options) -> Self:
        """Ready for many passes by `encoder`, which is None if it is not built yet."""
        self.check_known(encoder, options)
        contents = self.modality.contents(self, encoder)
        return replace(self, contents=contents, workers=options["workers"])

    def kept_for(self, encoder: Any) -> Self:
        """A loaded column as another encoder takes it, such as a teacher."""
        return self

    def check_known(self, encoder: Any, options: Options) -> None:
        """Refuse items that are mostly unknown to the encoder, which may be None."""
        if options["max_unreadable"] < 1 and (fault := self.modality.mostly_unknown(self, encoder)):
            raise UserError(f"{fault} To go on regardless, set data.max_unreadable=1.")

    def reader(self, encoder: Any, options: Options) -> Any:
        """For one pass, without `loaded`: `reader[numbers]` is a `Read`."""
        return _AllReadable(self)

    def selected(self, order: Tensor) -> Self:
        """The column whose item i is this one's `order[i]`."""
        digest = hashlib.sha256(self.digest.encode())
        digest.update(order.numpy().data)
        return replace(
            self,
            names=Lazy(partial(_name_at, self.names, order), len(order)),
            digest=digest.hexdigest(),
            order=order if self.order is None else self.order[order],
            skipped={},
        )

    def thumbnail(self, number: int) -> Tensor | None:
        """An item as a small uint8 picture (C, H, W), for a kind that has pictures."""
        return None


@dataclass
class Collated:
    """Items in a list, and the function that makes a batch of some."""

    items: Sequence[Any]
    collate: Callable[[list[Any]], Items] = list

    def __getitem__(self, places: Tensor) -> Items:
        return self.collate([self.items[place] for place in places.tolist()])


class Lazy(Sequence[str]):
    """A list of strings that are looked up when they are asked for."""

    def __init__(self, item: Callable[[int], str], length: int) -> None:
        self._item, self._length = item, length

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, at: Any) -> Any:
        positions = range(self._length)[at]
        return list(map(self._item, positions)) if isinstance(at, slice) else self._item(positions)


@dataclass
class _AllReadable:
    column: Column

    def __getitem__(self, numbers: Tensor) -> Read:
        return Read(self.column[numbers], numbers.tolist())


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def checksums_of(items: Iterable[Hashable]) -> np.ndarray:
    """(M,) int64 hashes, the same on every machine."""
    contents = (item if isinstance(item, bytes) else ascii(item).encode() for item in items)
    hashes = bytearray().join(hashlib.blake2b(one, digest_size=8).digest() for one in contents)
    return np.frombuffer(hashes, "<i8")


def _name_at(names: Sequence[str], order: Tensor, number: int) -> str:
    return names[int(order[number])]
