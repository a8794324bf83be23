"""A column whose items are decoded one by one, and skipped if they cannot be."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from contrastive.data.batch import Items
from contrastive.data.columns import Column, Options, Read, checksums_of, digest_of
from contrastive.data.files import Unreadable
from contrastive.errors import UserError
from contrastive.runtime.terminal import track

MEMORY_BYTES = 2 << 30  # what `cache=auto` keeps


@dataclass(frozen=True, eq=False)
class DecodedColumn(Column):
    """A subclass writes `decode`. A batch is a list of items, each with an array of `values`."""

    def decode(self, number: int) -> Any:
        """An item as it was recorded, or an `Unreadable`."""
        raise NotImplementedError

    def converter(self, encoder: Any) -> Callable[[Any], Any]:
        """From a decoded item to what is kept for `encoder`, which may be None. It must pickle."""
        return _unchanged

    def __getitem__(self, numbers: Tensor) -> Items:
        if self.values is None:
            return self.reader(None, {})[numbers].items
        return super().__getitem__(numbers)

    def loaded(self, encoder: Any, options: Options) -> Self:
        store, skipped, hashes = _Store(self, self.converter(encoder)), {}, []
        room = {"auto": MEMORY_BYTES, "memory": float("inf")}.get(options["cache"], 0)
        for number in track(range(len(self)), "Reading", len(self)):
            try:
                item = store.convert(decoded := self.decode(number))
            except Unreadable as error:
                skipped[number] = str(error)
                hashes.append(self.names[number].encode(errors="replace"))
                continue
            hashes.append(content_hash(decoded.values))
            if (room := room - item.values.nbytes) >= 0:
                store.kept[number] = item
        if readable := [number for number in range(len(self)) if number not in skipped]:
            store.stand_ins = dict.fromkeys(skipped, readable[0])
        left = len(readable) - len(store.kept)
        store.streamed, store.in_memory = left > 0, left == 0
        note = f"{left:,} {self.modality.plural} are not kept in memory, but decoded at each use."
        return replace(
            self,
            values=store,
            digest=digest_of(b"".join(hashes)),
            checksums=checksums_of(hashes),
            skipped=skipped,
            notes=[*self.notes, *[note] * store.streamed],
            workers=options["workers"],
            is_large=store.streamed,
        )

    def reader(self, encoder: Any, options: Options) -> "_Reader":
        return _Reader(self, self.converter(encoder), getattr(encoder, "notices", None))

    def thumbnail(self, number: int) -> Tensor | None:
        items = self[torch.tensor([number])]
        return self.modality.pictures(items)[0] if items else None


@dataclass
class _Store:
    column: DecodedColumn
    convert: Callable[[Any], Any]
    kept: dict[int, Any] = field(default_factory=dict)
    stand_ins: dict[int, int] = field(default_factory=dict)  # for a pass over skipped items too
    streamed: bool = False
    in_memory: bool = True

    def __getitem__(self, places: Tensor) -> list[Any]:
        return [self._item(self.stand_ins.get(place, place)) for place in places.tolist()]

    def _item(self, number: int) -> Any:
        try:
            return self.kept.get(number) or self.convert(self.column.decode(number))
        except Unreadable as error:
            name = self.column.names[number]
            raise UserError(f"{name} was readable at the start, but no more: {error}.") from error


@dataclass
class _Reader:
    column: DecodedColumn
    convert: Callable[[Any], Any]
    notices: Callable[[Items], list[str]] | None

    def __getitem__(self, numbers: Tensor) -> Read:
        items, readable, skipped, notices = [], [], {}, {}
        for number in numbers.tolist():
            try:
                items.append(self.convert(self.column.decode(number)))
            except Unreadable as error:
                skipped[number] = str(error)
                continue
            readable.append(number)
            found = self.notices(items[-1:]) if self.notices else []
            notices[number] = "\n".join(notice.rstrip(".") for notice in found)
        return Read(items, readable, skipped, notices)


def content_hash(values: np.ndarray) -> bytes:
    digest = hashlib.blake2b(str(values.shape).encode(), digest_size=16)
    digest.update(np.ascontiguousarray(values).data)
    return digest.digest()


def _unchanged(item: Any) -> Any:
    return item
