"""Several sets of pairs as one table, whose rows know their set."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from contrastive.data.columns import Column
from contrastive.data.notices import some
from contrastive.data.sources.unused import Implied
from contrastive.data.table import ROLES, PairSet, Table, is_several, locate, number_classes
from contrastive.data.tables.beir import is_beir
from contrastive.data.tables.cells import group_numbers
from contrastive.data.tables.mined import is_mined
from contrastive.data.tables.numbering import Numbering
from contrastive.data.tables.reader import TableReader
from contrastive.errors import UserError

# The settings of which a list has a value for each set. A list of labels is of one-hot columns.
PER_SET = ("root", *ROLES, "negatives", "min_score", "corpus", "image_dir", "encoding")
PER_SET_COLUMNS = ("split", "group", "time", "score", "id")


def settings_of_set(settings: Mapping[str, Any], place: int | None) -> dict[str, Any]:
    """The settings under `data`, with each list's value at `place`, or else with None."""
    count = len(settings["root"])

    def chosen(key: str, value: Any) -> Any:
        if not is_several(value):
            return value
        if len(value) != count:
            raise UserError(
                f"data.{key} has {len(value)} values for the {count} sets in data.root. Give one "
                "for all, or one for each."
            )
        return None if place is None or value[place] == "null" else value[place]

    columns = {
        role: chosen(f"columns.{role}", heading) if role in PER_SET_COLUMNS else heading
        for role, heading in (settings.get("columns") or {}).items()
    }
    found = {key: chosen(key, settings[key]) for key in PER_SET if key in settings}
    return {**settings, **found, "columns": columns}


def each_set(settings: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """The arguments of `read_pairs` for each of the sets in `root`."""
    if not settings["root"]:
        raise UserError("data.root is an empty list. Name a table, or several.")
    if settings["history"] or settings["catalogue"]:
        raise UserError("data.history and data.features are for one log. Name one in data.root.")
    for place in range(len(settings["root"])):
        found = settings_of_set(settings, place)
        if is_beir(locate(found["root"], "tables of pairs")) or is_mined(found["root"]):
            # These know their columns, so those that are named for all are the other sets'.
            found |= {key: None for key in (*ROLES, "negatives") if not is_several(settings[key])}
        yield found


class PairSets(Table):
    """The rows of several `PairTable`s, one after another. An item that two hold is one item."""

    def __init__(self, tables: Sequence[Any]) -> None:
        _check_alike(tables)
        self.title = ", ".join(table.title for table in tables)
        sizes = torch.tensor(list(map(len, tables)))
        self.set_numbers = torch.arange(len(tables)).repeat_interleave(sizes)
        self.splits = torch.cat([table.splits for table in tables])
        self.row_numbers = torch.cat([table.row_numbers for table in tables])
        self.notes = [note for table in tables for note in table.notes]
        self.warnings = [warning for table in tables for warning in table.warnings]
        names = [t.classes[n] if n >= 0 else None for t in tables for n in t.labels.tolist()]
        self.labels, self.classes = number_classes(names, self.splits.tolist())

        (queries, query_maps), (keys, key_maps) = (_joined_column(tables, side) for side in (0, 1))
        self.columns, self.root = [queries, keys], queries.root or keys.root
        self.numbers = [
            torch.cat([new[table.numbers[side]] for table, new in zip(tables, maps, strict=True)])
            for side, maps in enumerate((query_maps, key_maps))
        ]
        self.sets, negatives = [], []
        starts = (sizes.cumsum(0) - sizes).tolist()
        for table, name, start, query_map, key_map in zip(
            tables, _names(tables), starts, query_maps, key_maps, strict=True
        ):
            if (hard := table.negatives) is not None:
                negatives.append(torch.stack([start + hard[0], key_map[hard[1]]]))
            corpus = None if table.corpus is None else key_map[table.corpus]
            if (same := table.same_ids) is not None:
                same = torch.stack([query_map[same[0]], key_map[same[1]]])
            headings = [column.heading for column in table.columns]
            has_scores = table.scores is not None
            self.sets.append(PairSet(name, table.title, headings, has_scores, corpus, same))
        self.negatives = torch.cat(negatives, 1) if negatives else None
        if corpora := [one.corpus for one in self.sets if one.corpus is not None]:
            self.corpus = torch.cat(corpora).unique()

        if tables[0].times is not None:
            self.times = torch.cat([table.times for table in tables])
        if any(one.has_scores for one in self.sets):
            scores = (torch.ones(len(t)) if t.scores is None else t.scores for t in tables)
            self.scores = torch.cat(list(scores))
        least = [table.min_score for table in tables]
        self.min_score = min((one for one in least if one is not None), default=None)
        self._min_scores = torch.tensor([-math.inf if one is None else one for one in least])
        self.low_rows_are_negatives = tables[0].low_rows_are_negatives
        self.groups, self.implied = _groups(tables, with_implied=False), _implied(tables)

    def are_matches(self, rows: Tensor) -> Tensor:
        assert self.scores is not None and self.set_numbers is not None
        return self.scores[rows] >= self._min_scores[self.set_numbers[rows]]

    def name(self, row: int) -> str:
        assert self.set_numbers is not None
        return f"{super().name(row)} of {self.sets[int(self.set_numbers[row])].name}"


def _check_alike(tables: Sequence[Any]) -> None:
    """One pair of towers, one loss and one rule for holding rows out must suit them all."""
    first = tables[0]
    if repeated := [title for title, n in Counter(t.title for t in tables).items() if n > 1]:
        raise UserError(f"data.root names {repeated[0]} twice. Name each set once.")
    for table in tables:
        if table.samples is not None:
            raise UserError(f"{table.title} holds shards, which cannot be one of several sets.")
        for role, ours, theirs in zip(ROLES, first.columns, table.columns, strict=True):
            if ours.kind != theirs.kind:
                raise UserError(
                    f"{ours.heading} in {first.title} holds {ours.modality.plural}, but "
                    f"{theirs.heading} in {table.title} holds {theirs.modality.plural}. Sets share "
                    f"their towers: check data.{role}, or set data.{role}_kind."
                )
    if first.column.modality.is_identifier:
        raise UserError(
            f"{first.column.heading} holds ids, such as users, whose pairs must be one log. Join "
            "the tables, or set data.query_kind if they are not ids."
        )
    graded = [t.title for t in tables if t.scores is not None and t.min_score is None]
    if 0 < len(graded) < len(tables):
        raise UserError(
            f"The pairs of {some(graded)} have scores and no minimum, and so need another loss "
            "than the others. Give the least score of a match in data.min_score, with a value or "
            "null for each set."
        )
    if len({table.times is None for table in tables}) > 1:
        raise UserError(
            "Only some sets have times. Name them for all in data.columns.time, or none."
        )


def _names(tables: Sequence[Table]) -> list[str]:
    """Each file's name without its ending or, if those repeat, its path from where they part."""
    paths = [Path(table.title) for table in tables]
    names = [path.name if path.is_dir() else path.stem for path in paths]
    if len(set(names)) == len(names):
        return names
    parent = os.path.commonpath([path.parent for path in paths])
    return [path.relative_to(parent).as_posix() for path in paths]


def _joined_column(tables: Sequence[Any], side: int) -> tuple[Column, list[Tensor]]:
    """With each table's map from its items' numbers to the column's, in which -1 stays -1."""
    columns, role = [table.columns[side] for table in tables], ROLES[side]
    roots = [column.root for column in columns if column.root]
    root, cells = Path(os.path.commonpath(roots)) if roots else Path(), []
    for table, column in zip(tables, columns, strict=True):
        items = table.numberings[side].items
        if column.root:  # its names are the paths that were found
            named = zip(items, column.names, strict=True)
            items = [
                Path(os.path.relpath(column.root / name, root)).as_posix()
                if isinstance(item, str)
                else item
                for item, name in named
            ]
        cells += items
    heading = " / ".join(dict.fromkeys(column.heading for column in columns))
    reader = TableReader(", ".join(table.title for table in tables), {role: {heading: cells}})
    reader.root, reader.encoding = root, tables[0].reader.encoding
    # The items are parsed already. Texts come out the same again, and must not pass for files.
    reader.is_literal = not columns[0].modality.reads_words
    joint = Numbering(reader, role, columns[0].kind, na_filter=False)
    maps = joint.ids.split(list(map(len, columns)))
    return joint.column, [torch.cat([one, torch.tensor([-1])]) for one in maps]


def _groups(tables: Sequence[Any], with_implied: bool) -> Tensor | None:
    """(N,) A value under one heading is one group in all sets. Other rows are each by itself."""
    rows: dict[str, list[int]] = defaultdict(list)
    cells: dict[str, list[str]] = defaultdict(list)
    count = 0
    for table in tables:
        named = {table.reader.heading("group"): table.reader.texts("group")}
        if table.groups is None:
            headings = table.implied.headings if with_implied else ()
            named = {heading: table.reader.unused()[heading] for heading in headings}
        for heading, texts in named.items():
            rows[heading.casefold()] += range(count, count + len(table))
            cells[heading.casefold()] += texts
        count += len(table)
    groups = torch.arange(count)
    for place, heading in enumerate(rows, 1):
        groups[rows[heading]] = place * count + group_numbers(cells[heading])
    return groups.unique(return_inverse=True)[1] if rows else None


def _implied(tables: Sequence[Any]) -> Implied:
    implied = Implied()
    for table in tables:
        implied.headings += table.implied.headings
        implied.notes += [f"In {table.title}: {note}" for note in table.implied.notes]
        implied.refusals += [f"In {table.title}: {text}" for text in table.implied.refusals]
    if implied.headings:
        implied.attributes["groups"] = _groups(tables, with_implied=True)
    return implied
