"""One shard's index: where its samples are and what they hold, found once and kept on disk."""

import hashlib
import json
from array import array
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import Timeout

from contrastive.data.cache import Arrays, Entry
from contrastive.data.shards.shard import Shard
from contrastive.data.table import SplitName, class_name, is_minus_one
from contrastive.errors import UserError
from contrastive.modality import modalities

LAYOUT = 2  # of the arrays
NAMES_KEPT = 3  # of the samples that are left out


class Wanted(NamedTuple):
    """A field to index."""

    name: str
    setting: str  # that chooses it, for messages
    is_category: bool = False  # such as a label: few values, and a sample may lack one
    is_default: bool = False  # the user did not ask for it, so a shard may lack such a category


class Index:
    """The N samples of a shard that have every wanted field other than categories.

    `index[name]` reads one array from disk, so that none stays in memory unasked:

        places (N, 2) uint32    as the shard's `read` takes them
        blocks (B,) int64       each block's first sample
        names (N,) bytes
        minus_ones (N,) bool    whether the label is -1
        ROLE (N,)               uint64 hashes of the cells; for a category, int32 numbers in
                                `facts["categories"][ROLE]`, or -1
    """

    facts: dict[str, Any]

    def __init__(self, shard: Shard, wanted: Mapping[str, Wanted], directory: Path) -> None:
        self.shard, self.wanted = shard, wanted
        self.entry = Entry(directory / "shards", (LAYOUT, str(shard.path), dict(wanted)))
        self.has_changed = False  # since an earlier index
        self._unsaved: Arrays | None = None
        self.facts = self._saved_facts()

    def __len__(self) -> int:
        return int(self.facts["samples"])

    def __getitem__(self, name: str) -> np.ndarray:
        return self.entry.read(name) if self._unsaved is None else self._unsaved[name]

    @property
    def is_current(self) -> bool:
        return tuple(self.facts.get("state", ())) == self.shard.state

    @property
    def is_saved(self) -> bool:
        return self._unsaved is None

    def build(self, wait: bool) -> None:
        """Read the whole shard, unless another process has, or is at it and `wait` is off."""
        earlier, arrays = self.facts.get("digest"), None
        try:
            with self.entry.locked(wait):
                self.facts = self._saved_facts()
                if not self.is_current:
                    self.facts, arrays = _scan(self.shard, self.wanted)
                    self.entry.save({"facts": json.dumps(self.facts).encode(), **arrays})
        except Timeout:
            return
        except OSError:  # of the cache: a shard's own are UserErrors
            if arrays is None:
                self.facts, arrays = _scan(self.shard, self.wanted)
            self._unsaved = arrays
        self.has_changed = earlier not in (None, self.facts["digest"])

    def _saved_facts(self) -> dict[str, Any]:
        saved = self.entry.load("facts")
        return dict(json.loads(saved["facts"].item())) if saved else {}


def _scan(shard: Shard, wanted: Mapping[str, Wanted]) -> tuple[dict[str, Any], dict[str, Any]]:
    items: dict[str, str] = {}
    categories: dict[str, str] = {}
    is_empty = not shard.fields()  # as when all of a shard's downloads failed
    for role, (name, setting, is_category, is_default) in () if is_empty else wanted.items():
        if not is_category:
            items[role] = shard.require(name, setting)
        elif shard.find(name) or not (is_default or shard.split != SplitName.TRAIN):
            categories[role] = shard.require(name, setting)
    values: dict[str, dict[str, int]] = {role: {} for role in categories}
    columns = {role: array("Q" if role in items else "i") for role in items | categories}
    places, blocks, names, lacking = array("I"), dict[int, int](), list[bytes](), list[str]()
    minus_ones: list[bool] = []
    has_links, are_8_bit, kinds = False, True, [k for k in modalities() if k.file_name]
    for sample in () if is_empty else shard.scan(items | categories):
        hashes = {role: _hash(sample.cells[role]) for role in items}
        if not all(hashes.values()):
            lacking.append(sample.name)
            continue
        blocks.setdefault(sample.block, len(names))
        places.extend(sample.place)
        names.append(sample.name.encode(errors="surrogateescape"))
        minus_ones.append("label" in categories and is_minus_one(sample.cells["label"]))
        for role, code in hashes.items():
            columns[role].append(code)
            has_links |= isinstance(sample.cells[role], Path)
            are_8_bit = are_8_bit and all(k.is_plain_file(sample.cells[role]) for k in kinds)
        for role, numbers in values.items():
            found = _category(sample.cells[role], shard, categories[role], wanted[role].setting)
            columns[role].append(-1 if found is None else numbers.setdefault(found, len(numbers)))

    spelt = {role: _spelt(list(values[role]), shard, field) for role, field in categories.items()}
    facts = {
        "state": shard.state,
        "samples": len(names),
        "fields": items | categories,
        "categories": spelt,
        "lacking": len(lacking),
        "first_lacking": lacking[:NAMES_KEPT],
        "has_links": has_links,
        "are_8_bit": are_8_bit,
        "digest": hashlib.sha256(b"".join([ascii(spelt).encode(), *columns.values()])).hexdigest(),
    }
    return facts, {
        "places": np.asarray(places).reshape(-1, 2),
        "blocks": np.array(list(blocks.values()), np.int64),
        "names": np.array(names, dtype=bytes),
        "minus_ones": np.array(minus_ones, bool),
        **{role: np.asarray(column) for role, column in columns.items()},
    }


def _hash(cell: Any) -> int:
    """64 bits that equal cells share, or 0 for an empty one."""
    if isinstance(cell, float) and cell.is_integer():  # as pandas stores integers beside a gap
        cell = int(cell)
    if cell is None or cell == [] or cell != cell:
        return 0
    content = cell if isinstance(cell, bytes) else str(cell).strip().encode(errors="surrogatepass")
    digest = hashlib.sha1(content, usedforsecurity=False).digest()
    return (int.from_bytes(digest[:8]) or 1) if content else 0


def _category(cell: Any, shard: Shard, field: str, setting: str) -> str | None:
    if isinstance(cell, dict) or (isinstance(cell, list) and not setting.endswith("label")):
        raise UserError(
            f"In {shard.path}, {field} holds a {type(cell).__name__} where one value belongs. "
            f"Set {setting} to another {shard.noun}, or data.labels=none if it is the label."
        )
    return class_name(cell)


def _spelt(values: list[str], shard: Shard, field: str) -> list[str]:
    """With names for numbers, where the file has them."""
    names = {str(number): name for number, name in enumerate(shard.class_names(field))}
    return [names.get(value, value) for value in values]
