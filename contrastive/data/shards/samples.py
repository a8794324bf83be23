"""The samples of many shards as one sequence, in eight bytes of memory each."""

import os
from bisect import bisect_right
from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from contrastive.data.cache import cache_directory
from contrastive.data.notices import some
from contrastive.data.shards.index import Index, Wanted
from contrastive.data.shards.listing import find_shards
from contrastive.data.table import SPLIT_NAMES, SplitName
from contrastive.errors import UserError
from contrastive.runtime.terminal import track

# The shuffle window: a worker holds that much of Parquet files, the page cache of tar files.
WINDOW_BYTES, WINDOW_SAMPLES = 512 << 20, 65_536


class Samples:
    """N samples at dense positions, in the order of their shards' names.

    Args:
        wanted: the fields to index, by role. A sample that lacks one is left out, unless that one
            is a category.
        window: how many samples are shuffled together. By default, about 512 MB of them.
    """

    def __init__(
        self,
        root: str | os.PathLike[str] | None,
        wanted: Mapping[str, Wanted],
        cache_dir: str | os.PathLike[str] | None = None,
        window: int | None = None,
    ) -> None:
        if window is not None and (type(window) is not int or window < 1):
            raise UserError(f"data.shuffle_window is {window!r}. Use a number of samples, or null.")
        self.warnings: list[str] = []
        self.folder, shards = find_shards(root, self.warnings)
        given = Path(os.path.expanduser(str(root)))  # noqa: PTH111 (Path's raises on ~name)
        self.title = str(self.folder if given.is_dir() else given.absolute())
        self.wanted = wanted
        directory = cache_directory(cache_dir)
        indexes = [Index(shard, self.wanted, directory) for shard in shards]
        _build([index for index in indexes if not index.is_current])
        self.warnings += self._remarks(indexes, directory)

        self.indexes = [index for index in indexes if len(index)]
        if not self.indexes:
            raise UserError(" ".join([f"{self.title} has no usable samples.", *self.warnings]))
        self.starts = [0, *accumulate(map(len, self.indexes))]
        self._places = self._joined(lambda index: index["places"], np.uint32, 2)
        firsts = zip(self.indexes, self.starts, strict=False)
        self.blocks = torch.from_numpy(np.concatenate([i["blocks"] + at for i, at in firsts]))
        if window is None:
            size = sum(index.shard.state[0] for index in self.indexes)
            window = min(WINDOW_SAMPLES, WINDOW_BYTES * len(self) // size)
        self.window_blocks = -(-max(window, 1) * len(self.blocks) // len(self))

    def __len__(self) -> int:
        return self.starts[-1]

    def cell(self, position: int, role: str) -> Any:
        """One sample's field, read from its shard."""
        index = self.indexes[bisect_right(self.starts, position) - 1]
        field = index.facts["fields"][role]
        return index.shard.read(self._places[position].tolist(), field, self.window_blocks)

    def column(self, name: str, setting: str) -> list[Any]:
        """Every sample's cell of a field that was not indexed, and that only training needs."""
        cells: list[Any] = []
        for index in self.indexes:
            shard = index.shard
            field = (
                shard.require(name, setting) if shard.split == SplitName.TRAIN else shard.find(name)
            )
            cells += [field and shard.read(place, field, 1) for place in index["places"].tolist()]
        return cells

    def name(self, position: int) -> str:
        """SHARD/SAMPLE, starting from `folder`."""
        number = bisect_right(self.starts, position) - 1
        name = _names(self.indexes[number])[position - self.starts[number]]
        return f"{self.indexes[number].shard.name}/{name.decode(errors='surrogateescape')}"

    def hashes(self, role: str) -> np.ndarray:
        """(N,) uint64, equal where the cells are."""
        return self._joined(lambda index: index[role], np.uint64)

    def categories(self, role: str) -> tuple[np.ndarray, list[str]]:
        """(N,) int32 numbers in a list of values, or -1."""
        values: dict[str, int] = {}

        def renumbered(index: Index) -> Any:
            categories = index.facts["categories"].get(role)
            numbers = [values.setdefault(value, len(values)) for value in categories or ()]
            return np.array([*numbers, -1])[index[role]] if categories else -1

        return self._joined(renumbered, np.int32), list(values)

    def minus_ones(self) -> Tensor:
        """(N,) whether each sample's label is -1, which `categories` takes for none."""
        return torch.from_numpy(self._joined(lambda index: index["minus_ones"], bool))

    def splits(self) -> Tensor:
        """(N,) int8, each sample's `SplitName`: that of its `split` field, or else its shard's."""

        def of(index: Index) -> Any:
            values = [value.lower() for value in index.facts["categories"].get("split", ())]
            if unknown := [value for value in values if value not in SPLIT_NAMES]:
                raise UserError(
                    f"In {index.shard.path}, {index.facts['fields']['split']} is {some(unknown)}. "
                    "Use train, validation or test, or for images set data.columns.split=none."
                )
            splits = np.array([*(SPLIT_NAMES[value] for value in values), index.shard.split])
            return splits[index["split"]] if values else splits

        return torch.from_numpy(self._joined(of, np.int8))

    @property
    def digests(self) -> dict[str, str]:
        """Of each shard's wanted contents, by its name."""
        return {index.shard.name: index.facts["digest"][:16] for index in self.indexes}

    def _joined(self, part: Callable[[Index], Any], dtype: type, *shape: int) -> np.ndarray:
        whole: np.ndarray = np.empty((len(self), *shape), dtype)
        for index, start in zip(self.indexes, self.starts, strict=False):
            whole[start : start + len(index)] = part(index)
        return whole

    def _remarks(self, indexes: list[Index], directory: Path) -> list[str]:
        remarks = []
        if changed := [index.shard.name for index in indexes if index.has_changed]:
            remarks.append(f"These shards have changed since they were last read: {some(changed)}.")
        if count := sum(index.facts["lacking"] for index in indexes):
            names = [f"{i.shard.name}/{name}" for i in indexes for name in i.facts["first_lacking"]]
            fields = " or ".join(w.name for w in self.wanted.values() if not w.is_category)
            remarks.append(f"Skipped {count:,} samples without {fields}, such as {names[0]}.")
        if not all(index.is_saved for index in indexes):
            remarks.append(
                f"Cannot save the shards' index in {directory}, so each start reads them whole. "
                "Set data.cache_dir to a folder that can be written."
            )
        return remarks


def _build(indexes: list[Index]) -> None:
    """The processes of a run share the work: each skips the shards that another is reading."""
    for index in track(indexes, "Indexing shards", len(indexes)):
        index.build(wait=False)
    for index in indexes:
        if not index.is_current:
            index.build(wait=True)


@lru_cache(maxsize=4)
def _names(index: Index) -> np.ndarray:
    return index["names"]
