"""What a kind supplies for its files to be decoded, and one pass over them all."""

import json
import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from torch import Tensor

from contrastive.data.batch import Items
from contrastive.data.cache import Arrays
from contrastive.data.files import Unreadable
from contrastive.data.notices import Notices
from contrastive.runtime.terminal import Bar

Raw = TypeVar("Raw")  # an item as its file holds it
Kept = TypeVar("Kept")  # the same, as it is kept for an encoder
Result = TypeVar("Result")

ITEMS_PER_TASK = 16
MAX_THREADS = 8
SAMPLED = 8  # items from which the size of all is estimated


class Facts(NamedTuple):
    """What is noted of one item."""

    checksum: int | bytes  # of `Decoding.checksum_type`
    notice: str = ""  # what the user should know about it
    aspect: float = 1.0  # its true proportions, where it is kept in others
    shape: tuple[int, ...] = ()  # where all are kept in one shape, which depends on theirs


@dataclass
class Survey:
    """What a pass over N items found."""

    checksums: np.ndarray  # (N,)
    aspects: np.ndarray  # (N,) float32
    shapes: set[tuple[int, ...]] = field(default_factory=set)
    unreadable: dict[int, str] = field(default_factory=dict)  # number -> cause
    notices: Notices = field(default_factory=Notices)

    @classmethod
    def blank(cls, count: int, checksum_type: DTypeLike) -> Self:
        return cls(np.zeros(count, checksum_type), np.ones(count, np.float32))

    @classmethod
    def of(cls, arrays: Arrays) -> Self:
        """From `to_arrays`."""
        shapes, unreadable, notices = json.loads(arrays["findings"].item())
        found = set(map(tuple, shapes)), dict(unreadable), Notices(notices)
        return cls(arrays["checksums"], arrays["aspects"], *found)

    def to_arrays(self) -> dict[str, ArrayLike]:
        findings = json.dumps([[*self.shapes], [*self.unreadable.items()], self.notices.counts])
        return {"checksums": self.checksums, "aspects": self.aspects, "findings": findings.encode()}

    def update(self, part: "Survey", rows: range) -> None:
        """Take in the survey of these rows."""
        self.checksums[rows.start : rows.stop] = part.checksums
        self.aspects[rows.start : rows.stop] = part.aspects
        self.shapes |= part.shapes
        self.unreadable |= part.unreadable
        for text, (times, first) in part.notices.counts.items():
            self.notices.add(text, first, times)


class Decoding(ABC, Generic[Raw, Kept]):
    """How the N items of a column are decoded for one encoder. It must pickle.

    A subclass writes the abstract methods, and gets threads, progress, the skipping of bad files,
    and a copy in memory or on disk. By default a batch is a list of items.
    """

    title: str  # what the user is told they are
    root: Path | None = None  # where their names start, if they are files
    variant: object = None  # tells apart the copies on disk that are worth having side by side
    checksum_type: DTypeLike = "V16"
    uses_threads = True
    is_large = False  # made for more items than memory holds, so cache=auto keeps none there
    is_in_memory = False  # whether they are there already, so that the disk would gain nothing

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def stamp(self) -> str | None:
        """A cheap digest that changes when what is kept does, or None if there is none."""

    @abstractmethod
    def read(self, number: int) -> Raw:
        """One item, or an `Unreadable` that gives the cause."""

    @abstractmethod
    def facts(self, item: Raw) -> Facts: ...

    @abstractmethod
    def convert(self, item: Raw) -> Kept: ...

    @abstractmethod
    def pack(self, item: Kept) -> bytes | memoryview:
        """Its record on disk."""

    @abstractmethod
    def unpack(self, record: bytes) -> Kept: ...

    def collate(self, items: Iterable[Kept | None], count: int) -> Any:
        """`count` items as one. None stands for an unreadable one, which is never taken."""
        return list(items)

    def take(self, collated: Any, numbers: Tensor) -> Any:
        return [collated[number] for number in numbers.tolist()]

    def batch(self, collated: Any, aspects: Tensor) -> Items:
        """What the encoder takes."""
        return collated

    def whole(self) -> tuple[Any, Survey] | None:
        """All items collated, if they lie in memory in that form already."""
        return None

    def for_shapes(self, shapes: set[tuple[int, ...]]) -> Self:
        """Itself or, if items of these shapes should be kept in another way, a copy that does."""
        return self

    def sample(self) -> Iterator[Raw]:
        """A few readable items from all over the column."""
        for number in range(0, len(self), max(1, len(self) // SAMPLED)):
            try:
                self.facts(item := self.read(number))
            except Unreadable:
                continue
            yield item


def scan(
    decoding: Decoding[Raw, Kept], survey: Survey, rows: range, noun: str, keeps: bool = True
) -> Iterator[Kept | None]:
    """Decode these rows in order, and note them in their `survey`. An unreadable one is None."""

    def decode(number: int) -> Kept | None:
        try:
            facts = decoding.facts(item := decoding.read(number))
        except Unreadable as error:
            survey.unreadable[number] = str(error)
            return None
        place = number - rows.start
        survey.checksums[place], survey.aspects[place] = facts.checksum, facts.aspect
        survey.shapes.add(facts.shape)
        survey.notices.add(facts.notice, number)
        return decoding.convert(item) if keeps else None

    def work(task: range) -> list[Kept | None]:
        return list(map(decode, task))

    tasks = (rows[at : at + ITEMS_PER_TASK] for at in range(0, len(rows), ITEMS_PER_TASK))
    bar, done = Bar(f"Reading {noun}", len(rows)), 0
    try:
        for items in _in_threads(work, tasks) if decoding.uses_threads else map(work, tasks):
            yield from items
            bar.update(done := done + len(items))
    finally:
        bar.close()


def pack_array(values: np.ndarray, *details: object) -> bytes:
    """A record of an array and of some plain values."""
    header = json.dumps([values.dtype.str, values.shape, details])
    return f"{header}\n".encode() + values.tobytes()


def unpack_array(record: bytes) -> tuple[np.ndarray, list[Any]]:
    header, _, content = record.partition(b"\n")
    dtype, shape, details = json.loads(header)
    return np.frombuffer(content, dtype).reshape(shape).copy(), details


def _in_threads(work: Callable[[range], Result], tasks: Iterable[range]) -> Iterator[Result]:
    """`map`, only a few tasks ahead, so that results cannot pile up before a slow disk."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = min(cores or 1, MAX_THREADS)
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for task in tasks:
            pending.append(pool.submit(work, task))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
