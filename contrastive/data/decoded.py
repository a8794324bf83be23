"""A column of files, which are decoded once and kept in memory or on disk, or else at each use."""

import hashlib
import shutil
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import numpy as np
import torch
from filelock import Timeout
from torch import Tensor

from contrastive.data.batch import Items
from contrastive.data.cache import Arrays, Entry, Records, cache_directory
from contrastive.data.columns import Column, Options, Read, checksums_of, digest_of
from contrastive.data.decoding import Decoding, Survey, scan
from contrastive.data.files import Unreadable
from contrastive.data.loader import usual_workers
from contrastive.errors import UserError
from contrastive.runtime.terminal import say, warn

MEMORY_BYTES = 512 << 20  # the most that `cache=auto` keeps in memory
DISK_BYTES = 20 * 10**9  # the largest copy that is written without being asked for
SPARE_BYTES = 1 << 30  # left free on the disk, for checkpoints and everything else
MANY_ITEMS = 1_000  # from here on a copy on disk is worth having, even if they fit in memory
ITEMS_PER_PART = 1 << 16  # of the survey of shards
FILES_WORTH_WORKERS = 256


@dataclass(frozen=True, eq=False)
class DecodedColumn(Column):
    """A subclass writes `decoding`. Until the column is `loaded`, there are no `values`."""

    def decoding(self, encoder: Any, options: Options) -> Decoding:
        """For `encoder`, which is None if it is not built yet."""
        raise NotImplementedError

    def __getitem__(self, numbers: Tensor) -> Items:
        if self.values is None:
            return Reader(self.decoding(None, {}))[numbers].items
        return super().__getitem__(numbers)

    def loaded(self, encoder: Any, options: Options) -> Self:
        directory, noun = cache_directory(options["cache_dir"]), self.modality.plural
        loader = _Loader(self.decoding(encoder, options), self.names, noun, directory)
        store = loader.load(options["cache"])
        store.survey.notices.report(self.names.__getitem__)
        digest, checksums = self.fingerprint(store.survey)
        return replace(
            self,
            values=store,
            digest=digest,
            checksums=checksums,
            skipped=store.survey.unreadable,
            notes=[*self.notes, *self.storage_notes(store)],
            workers=options["workers"],
            is_large=self.is_large or store.streamed,
        )

    def reader(self, encoder: Any, options: Options) -> "Reader":
        notices = getattr(encoder, "notices", None)
        return Reader(self.decoding(encoder, options), self.workers_for(options), notices=notices)

    def workers_for(self, options: Options) -> int:
        """The loader processes for one pass over the files."""
        if options["workers"] is not None:
            return int(options["workers"])
        return usual_workers() if self.root and len(self) > FILES_WORTH_WORKERS else 0

    def fingerprint(self, survey: Survey) -> tuple[str, np.ndarray]:
        """The `digest` and the `checksums`, which runs record."""
        hashes = survey.checksums.tolist()
        for number in survey.unreadable:
            hashes[number] = self.names[number].encode(errors="replace")
        return digest_of(b"".join(hashes)), checksums_of(hashes)

    def storage_notes(self, store: "Store") -> list[str]:
        return [] if store.in_memory else [f"The {self.modality.plural} are {store.place}."]

    def thumbnail(self, number: int) -> Tensor | None:
        items = self[torch.tensor([number])]
        return self.modality.pictures(items)[0] if items else None


@dataclass
class Store:
    """The items of a loaded column. With neither `memory` nor `disk`, each use decodes them."""

    decoding: Decoding
    survey: Survey
    names: Sequence[str]
    memory: Any = None  # all of them, collated
    disk: Records | None = None

    @property
    def in_memory(self) -> bool:
        return self.memory is not None

    @property
    def streamed(self) -> bool:
        return self.memory is None and self.disk is None

    @property
    def place(self) -> str:
        if self.disk is not None:
            return f"cached in {self.disk.path.parent}"
        return "in memory" if self.in_memory else "decoded at each use"

    def __getitem__(self, numbers: Tensor) -> Items:
        """Another item stands in for an unreadable one, so that a pass can cover all."""
        if self.survey.unreadable:
            is_unreadable, stand_in = self._stand_in
            numbers = torch.where(is_unreadable[numbers], stand_in, numbers)
        if self.in_memory:
            collated = self.decoding.take(self.memory, numbers)
        else:
            collated = self.decoding.collate(map(self.item, numbers.tolist()), len(numbers))
        return self.decoding.batch(collated, torch.from_numpy(self.survey.aspects)[numbers])

    def item(self, number: int) -> Any:
        """From the disk's copy or else from its file."""
        if number in self.survey.unreadable:
            return None
        if self.disk is not None:
            return self.decoding.unpack(self.disk[number])
        try:
            return self.decoding.convert(self.decoding.read(number))
        except Unreadable as error:
            raise Unreadable(f"Cannot read {self.names[number]} any more: {error}.") from error

    @cached_property
    def _stand_in(self) -> tuple[Tensor, Tensor]:
        is_unreadable = torch.zeros(len(self.decoding), dtype=torch.bool)
        is_unreadable[list(self.survey.unreadable)] = True
        return is_unreadable, is_unreadable.byte().argmin()


@dataclass
class Reader:
    """For one pass over a column that is not loaded: `reader[numbers]` is a `Read`."""

    decoding: Decoding
    workers: int = 0
    notes: Sequence[str] = ()
    notices: Callable[[Items], list[str]] | None = None  # an encoder's, about a list of items

    def __getitem__(self, numbers: Tensor) -> Read:
        decoding, items, aspects, skipped, notices = self.decoding, [], [], {}, {}
        for number in numbers.tolist():
            try:
                facts = decoding.facts(item := decoding.read(number))
            except Unreadable as error:
                skipped[number] = str(error)
                continue
            items.append(decoding.convert(item))
            aspects.append(facts.aspect)
            found = self.notices(items[-1:]) if self.notices else [facts.notice]
            notices[number] = "\n".join(notice.rstrip(".") for notice in found)
        batch = decoding.batch(decoding.collate(items, len(items)), torch.tensor(aspects))
        return Read(batch, list(notices), skipped, notices)


def content_hash(values: np.ndarray) -> bytes:
    """A checksum of the default `Decoding.checksum_type`."""
    digest = hashlib.blake2b(str(values.shape).encode(), digest_size=16)
    digest.update(np.ascontiguousarray(values).data)
    return digest.digest()


class _Loader:
    """Checks every item, and keeps them where `data.cache` says."""

    def __init__(
        self, decoding: Decoding, names: Sequence[str], noun: str, directory: Path
    ) -> None:
        self.decoding, self.names, self.noun, self.directory = decoding, names, noun, directory
        self.rows, self.item_bytes = range(len(decoding)), 0.0

    def load(self, cache: str) -> Store:
        if self.decoding.is_in_memory and cache in ("auto", "memory"):
            if whole := self.decoding.whole():
                memory, survey = whole
                return Store(self.decoding.for_shapes(survey.shapes), survey, self.names, memory)
            cache = "memory"
        sample = list(self.decoding.sample())
        self._adopt({self.decoding.facts(item).shape for item in sample}, sample)
        is_many = len(self.rows) >= MANY_ITEMS or not self._fits()
        wants_disk = cache == "disk" or (cache == "auto" and is_many)
        stamp = self.decoding.stamp() if wants_disk or (is_many and cache == "none") else None
        if wants_disk and (store := self._from_disk(stamp, is_asked=cache == "disk")):
            if cache == "auto" and self._fits():
                memory = self.decoding.collate(map(store.item, self.rows), len(self.rows))
                return replace(store, memory=memory, disk=None)
            return store
        while cache == "memory" or (cache == "auto" and self._fits()):
            if store := self._into_memory():
                return store
        survey = self._survey(stamp)
        self._adopt(survey.shapes)
        return Store(self.decoding, survey, self.names)

    def _adopt(self, shapes: set[tuple[int, ...]], sample: list[Any] | None = None) -> bool:
        """Keep items as suits these shapes. Returns whether that outdates any that were kept."""
        earlier, self.decoding = self.decoding, self.decoding.for_shapes(shapes)
        if sample is not None or self.decoding is not earlier:
            kept = map(self.decoding.convert, sample or self.decoding.sample())
            self.item_bytes = fmean([len(self.decoding.pack(item)) for item in kept] or [0])
        return self.decoding is not earlier

    @property
    def _bytes(self) -> float:
        return len(self.rows) * self.item_bytes

    def _fits(self) -> bool:
        return not self.decoding.is_large and self._bytes <= MEMORY_BYTES

    def _scan(self, rows: range, keeps: bool = True) -> tuple[Iterator[Any], Survey]:
        survey = Survey.blank(len(rows), self.decoding.checksum_type)
        return scan(self.decoding, survey, rows, self.noun, keeps), survey

    def _into_memory(self) -> Store | None:
        """None if the sample misled about the shapes."""
        items, survey = self._scan(self.rows)
        try:
            memory = self.decoding.collate(items, len(self.rows))
        except MemoryError as error:
            raise UserError(
                f"The {self.noun} do not fit in memory. {error}. Set data.cache=disk."
            ) from None
        return (
            None if self._adopt(survey.shapes) else Store(self.decoding, survey, self.names, memory)
        )

    def _from_disk(self, stamp: str | None, is_asked: bool) -> Store | None:
        title = self.decoding.title
        if stamp is None:
            if is_asked:
                warn(f"{title} is not cached on disk, where changes to it would go unnoticed.")
            return None
        key = title, self.noun, self.decoding.variant
        entry = Entry(self.directory / "decoded", key, stamp, self.decoding.root)
        try:
            if store := self._saved(entry):
                return store
            if is_asked or self._bytes <= DISK_BYTES:
                with entry.locked():
                    return self._saved(entry) or self._written(entry)
            say(
                f"Notice: a cache of these {self.noun} would take {self._bytes / 1e9:,.0f} GB, so "
                f"they are decoded at each use. To write one to {self.directory}, set "
                "data.cache=disk."
            )
        except OSError as error:
            problem = f"Cannot cache the {self.noun} in {self.directory}: {error}."
            if is_asked:
                raise UserError(f"{problem} Set data.cache_dir, or data.cache=none.") from error
            warn(f"{problem} Set data.cache_dir to avoid decoding them again.")
        return None

    def _saved(self, entry: Entry) -> Store | None:
        arrays = entry.load()
        if arrays and (survey := self._current(arrays)) and (records := entry.records(arrays)):
            self._adopt(survey.shapes)
            return Store(self.decoding, survey, self.names, disk=records)
        return None

    def _written(self, entry: Entry) -> Store:
        entry.make_room()
        free = shutil.disk_usage(entry.path.parent).free
        if self._bytes + min(self._bytes, SPARE_BYTES) > free:
            needs = f"{self._bytes / 1e9:.1f} GB plus a margin"
            raise OSError(f"it needs {needs}, and {free / 1e9:.1f} GB are free")
        items, survey = self._scan(self.rows)
        packed = (b"" if item is None else self.decoding.pack(item) for item in items)
        records, index = entry.write_records(packed)
        if self._adopt(survey.shapes):
            del records
            return self._written(entry)
        entry.save({**index, **survey.to_arrays()})
        return Store(self.decoding, survey, self.names, disk=records)

    def _current(self, arrays: Arrays) -> Survey | None:
        """None if a skipped file has recovered, as one on a network drive may."""
        survey = Survey.of(arrays)
        # The stamp of shards follows their bytes.
        for number in () if self.decoding.is_large else survey.unreadable:
            with suppress(Unreadable):
                self.decoding.facts(self.decoding.read(number))
                return None
        return survey

    def _survey(self, stamp: str | None) -> Survey:
        if stamp is not None:
            with suppress(OSError):  # it only saves time
                return self._shared_survey(stamp)
        return self._scanned(self.rows)

    def _scanned(self, rows: range) -> Survey:
        items, survey = self._scan(rows, keeps=False)
        deque(items, maxlen=0)
        return survey

    def _shared_survey(self, stamp: str) -> Survey:
        """That of shards is saved in parts, so processes share the work and a stop loses little."""
        size = ITEMS_PER_PART if self.decoding.is_large else len(self.rows)
        left = [self.rows[start : start + size] for start in self.rows[::size]]
        whole = Survey.blank(len(self.rows), self.decoding.checksum_type)
        for wait in (False, True):  # first the parts that no other process is at, then the rest
            for rows in left.copy():
                key = self.decoding.title, self.noun, self.decoding.variant, rows.start
                entry = Entry(self.directory / "surveys", key, stamp)
                with suppress(Timeout), entry.locked(wait):
                    if not ((arrays := entry.load()) and (part := self._current(arrays))):
                        entry.save((part := self._scanned(rows)).to_arrays())
                    whole.update(part, rows)
                    left.remove(rows)
        return whole
