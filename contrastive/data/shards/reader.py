"""Shards as the cells of a table, with every cell but the files in memory."""

import os
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from contrastive.data.shards.index import Wanted
from contrastive.data.shards.listing import PATTERN, names_shards
from contrastive.data.shards.samples import Samples
from contrastive.data.sources.unused import may_matter
from contrastive.data.table import SPLIT_NAMES, SplitName, locate
from contrastive.data.tables.beir import BeirTable, is_beir
from contrastive.data.tables.cells import as_text
from contrastive.data.tables.formats import is_table, table_stem
from contrastive.data.tables.mined import MinedTable, is_mined
from contrastive.data.tables.reader import (
    ITEM_ROLES,
    USUAL_HEADINGS,
    Heading,
    TableFiles,
    TableReader,
    as_headings,
    declined_roles,
    setting_of,
)
from contrastive.errors import UserError
from contrastive.modality import CELLS_SAMPLED, Modality, choose_modality


class ShardReader(TableReader):
    """A row is a sample. `columns` names a member or column for each role.

    A label is looked for if that role is among the `usual`. With `indexes_groups`, the index holds
    the groups too, as it does the labels.
    """

    samples: Samples

    def __init__(
        self,
        root: str | os.PathLike[str] | None,
        columns: Mapping[str, Heading],
        cache_dir: str | os.PathLike[str] | None = None,
        shuffle_window: int | None = None,
        usual: Collection[str] = (),
        indexes_groups: bool = False,
    ) -> None:
        named = {role: as_headings(role, heading) for role, heading in columns.items()}
        split, self.declined = named.pop("split", []), declined_roles(columns)
        self._named = {
            role: names or [""]
            for role, names in named.items()
            if role in ITEM_ROLES or names not in ([], ["none"])
        }
        wanted = {  # a row of several columns may lack any of them, as it may any other cell
            role: Wanted(names[0], setting_of(role), is_category=len(names) > 1)
            for role, names in self._named.items()
            if role in ITEM_ROLES
        }
        label = named.get("label", ["none"])
        if label != ["none"] and (len(label) == 1 or (not label and "label" in usual)):
            wanted["label"] = Wanted((label or ["label"])[0], setting_of("label"), True, not label)
        if split != ["none"]:
            wanted["split"] = Wanted((split or ["split"])[0], setting_of("split"), True, not split)
        if indexes_groups and "group" in self._named:
            wanted["group"] = Wanted(named["group"][0], setting_of("group"), True)
        self.samples = Samples(root, wanted, cache_dir, shuffle_window)
        self.title, self.root = self.samples.title, self.samples.folder
        self.warnings = self.samples.warnings
        if "label" in wanted and self.samples.categories("label")[1]:
            self._named["label"] = [wanted["label"].name]

    @cached_property
    def columns(self) -> dict[str, Mapping[str, list[Any]]]:  # type: ignore[override]
        return {
            role: {name: self._column(role, name) for name in names}
            for role, names in self._named.items()
        }

    @cached_property
    def splits(self) -> list[int]:  # type: ignore[override]
        return self.samples.splits().tolist()

    @property
    def roles(self) -> set[str]:
        return set(self._named)

    def heading(self, role: str) -> str:
        return ", ".join(self._named.get(role, ()))

    def place(self, row: int) -> str:
        return f"{self.samples.name(row)} in {self.title}"

    def unused(self) -> dict[str, list[str]]:
        """Only those whose names say that they could leak, since each takes a pass to read."""
        shards = [index.shard for index in self.samples.indexes]
        used = {shards[0].find(name) for names in self._named.values() for name in names}
        open_roles = {"group", *(("time", "score") if "key" in self._named else ())}
        open_roles -= {*self._named, *self.declined}
        return {
            name: list(map(as_text, self.samples.column(name, "data.columns")))
            for name in shards[0].fields()
            if name not in used and may_matter(name, open_roles)
            if all(shard.find(name) for shard in shards)
        }

    def modality(self, role: str, kind: str) -> Modality:
        """That of `kind`, or with "auto" what the first samples hold."""
        count = 1 if self.holds_files(role) else min(len(self.samples), CELLS_SAMPLED)
        cells = [self.samples.cell(position, role) for position in range(count)]
        return choose_modality(cells, kind, f"data.{role}_kind")

    def examples(self, role: str) -> list[Any]:
        is_hashed = len(self._named[role]) == 1 and self.holds_files(role)
        return [self.samples.cell(0, role)] if is_hashed else self.cells(role)

    def holds_files(self, role: str) -> bool:
        return isinstance(self.samples.cell(0, role), bytes | os.PathLike)

    def _column(self, role: str, name: str) -> list[Any]:
        if role == "negatives" and self.holds_files("key"):
            raise UserError("Shards cannot hold files as hard negatives. Drop data.negatives.")
        if role == "label" and role in self.samples.wanted:
            codes, names = self.samples.categories(role)
            return [names[code] if code >= 0 else None for code in codes.tolist()]
        if role not in ITEM_ROLES or len(self._named[role]) > 1:
            return self.samples.column(name, setting_of(role))
        if self.holds_files(role):  # its hash stands for each
            return [code.to_bytes(8) for code in self.samples.hashes(role).tolist()]
        return [self.samples.cell(position, role) for position in range(len(self.samples))]


def open_table(
    root: str | os.PathLike[str] | None,
    columns: Mapping[str, Heading],
    file_dir: str | os.PathLike[str] | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    shuffle_window: int | None = None,
    usual: Mapping[str, Sequence[str]] = USUAL_HEADINGS,
    encoding: str | None = None,
) -> TableReader:
    """The table at `root`, in files or in shards."""
    if "key" in columns and is_beir(folder := locate(root, "a table or a folder")):
        return BeirTable(folder, columns, encoding)
    if "key" in columns and is_mined(root):
        return MinedTable(root, columns, usual, file_dir)
    if holds_shards(root):
        return ShardReader(root, columns, cache_dir, shuffle_window, usual)
    return TableFiles(root, columns, usual, file_dir, encoding=encoding)


def holds_shards(root: str | os.PathLike[str] | None) -> bool:
    """Whether `root` names shards, and not one table or a folder with train.csv or the like."""
    path = locate(root, "a table, or a folder that holds train.csv or shards")
    if path.is_dir():
        tables = filter(is_table, path.iterdir())
        if any(SPLIT_NAMES.get(table_stem(file).lower()) == SplitName.TRAIN for file in tables):
            return False
    elif path.exists() and is_table(Path(str(root))):
        return False
    return names_shards(root) and (path.exists() or bool(PATTERN.search(str(root))))
