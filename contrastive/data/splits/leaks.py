"""What would make a held-out score too high: copies, groups, and splits that overlap."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from contrastive.data.cache import Entry
from contrastive.data.columns import Column
from contrastive.data.decoded import MANY_ITEMS
from contrastive.data.split import Relatives
from contrastive.data.splits.rules import Rule, determines, first_copies, joined, mask_of
from contrastive.data.splits.splitter import (
    MOST_COPIES,
    SplitRows,
    Splitter,
    held_out_side,
    without_overlaps,
)
from contrastive.data.table import Table, paired
from contrastive.errors import UserError

MOST_LEFT_OUT = 0.8  # of a split; the rest would not be the data that was given
PLACEHOLDER = 0.05  # of the rows
FEW_COPIES = 3  # which are copies even if they are most of their class
REGARDLESS = "To go on regardless, set data.leaks=keep."


class Link(NamedTuple):
    """Something that a held-out row must not have in common with a training row."""

    what: str  # as in "they share their query"
    ids: Tensor  # (N,) equal for rows that have it in common
    mirrored: Tensor | None = None  # (N,) what the other split is compared by, if not `ids`

    def shared(self, rows: Tensor, others: Tensor) -> Tensor:
        """A mask over the `rows` that have it in common with any of the `others`."""
        theirs = self.ids if self.mirrored is None else self.mirrored
        return torch.isin(self.ids[rows], theirs[others])


@dataclass(frozen=True)
class Ties:
    """All that ties a loaded table's rows to each other."""

    table: Table
    copies: Tensor | None = None  # (N,) equal for copies and near-copies, if there are any
    links: Sequence[Link] = ()

    @classmethod
    def of(cls, table: Table, same_items: bool, match_copies: bool, cache: Path) -> Self:
        """`same_items` says that a key may also be a query."""
        links, copies = [], None
        if not table.has_pairs:
            if (copies := _copies_of_items(table, cache)) is not None:
                links.append(Link("content", copies))
            if (positives := table.positives) is not None and _are_families(table):
                links.append(Link("positives", positives))
        elif not table.column.modality.is_identifier:  # a user's pairs are in every split
            side = held_out_side(table)
            column, copies = table.columns[side], table.identities(side)
            if match_copies:
                near = _without_common(_copies(column, cache), column.identities)
                copies = table.of_rows(joined(column.identities, near), side)
            links.append(Link(column.heading, copies))
            if same_items:
                queries, keys = table.identities(0), table.identities(1)
                ways = (
                    torch.from_numpy(paired(*way)) for way in ((queries, keys), (keys, queries))
                )
                links.append(Link("pair, the other way round,", *ways))
        if table.groups is not None:
            links.append(Link("group", table.groups))
        return cls(table, copies, links)

    def mended(
        self, splits: SplitRows, splitter: Splitter, rule: Rule, trains: bool
    ) -> tuple[SplitRows, list[str]]:
        """Splits that have nothing in common, and notes on what was left out."""
        table, noun, notes = self.table, self.table.noun, []
        used = int(mask_of(len(table), *splits.named().values()).count_nonzero())
        if unused := int((table.splits >= 0).count_nonzero()) - used:
            what = f"test or validation {noun} that cannot be scored"
            what = "pairs that would leak between the splits" if table.has_pairs else what
            notes.append(f"Left out: {unused:,} {what}.")
        parted, more = self._separated(splits, trains)
        if len(splits.validation) and not len(parted.validation):  # as if it was the test again
            parted, last = self._separated(splitter.with_validation(parted, rule), trains)
            more += last
        parted, overlaps = without_overlaps(parted, table.extents, rule)
        if overlaps:
            more.append(f"Left out: {overlaps:,} {noun} that overlap held-out ones.")
        return parted, notes + more

    def seen(self, trained: np.ndarray, same_items: bool) -> Tensor:
        """(N,) the rows with these checksums, and those that are tied to one."""
        table, parts = self.table, [self.table.checksums]
        if table.has_pairs:  # a new pair was trained on too, if its mirror or its query was
            queries, keys = (table.of_rows(c.checksums, n) for n, c in enumerate(table.columns))
            if same_items:
                parts.append(paired(keys, queries))
            if not table.column.modality.is_identifier:
                parts.append((queries, keys)[held_out_side(table)])
        known = torch.from_numpy(np.any([np.isin(part, trained) for part in parts], 0))
        rows = torch.arange(len(table))
        return torch.stack([known, *(link.shared(rows, known) for link in self.links)]).any(0)

    def _separated(self, splits: SplitRows, trains: bool) -> tuple[SplitRows, list[str]]:
        """Of two splits that overlap, the one that loses the smaller share gives way.

        Where nothing is trained, the held-out ones stay whole.
        """
        rows, notes, count = splits.named(), [], len(self.table)
        is_inside = bool(mask_of(count, splits.train)[splits.validation].any())
        for link in self.links:
            for name, other in (("test", "train"), ("validation", "test"), ("validation", "train")):
                held, others = rows[name], rows[other]
                if is_inside and name == "validation" and other == "train":
                    others = others[~mask_of(count, held)[others]]
                if not (is_shared := link.shared(held, others)).any():
                    continue
                is_source = link.shared(others, held)
                shares = [float(mask.float().mean()) for mask in (is_shared, is_source)]
                if name == "test" and trains and min(shares) > MOST_LEFT_OUT:
                    raise UserError(self._refusal(link, held[is_shared], others, len(held)))
                can_lose = other == "train" and not (is_inside and name == "validation")
                if can_lose and (shares[1] <= min(shares[0], MOST_LEFT_OUT) or not trains):
                    loser, winner, lost = other, name, is_source
                else:
                    loser, winner, lost = name, other, is_shared
                rows[loser] = rows[loser][~lost]
                notes.append(
                    f"Left out of {loser}: {int(lost.sum()):,} {self.table.noun} that share their "
                    f"{link.what} with the {winner} split."
                )
                if is_inside:
                    held = rows["validation"]
                    rows["validation"] = held[mask_of(count, rows["train"])[held]]
        return SplitRows(**rows, origins=splits.origins), notes

    def relatives(self, units: Tensor | None) -> Relatives:
        """For scoring. `units` (N,) are the rows that are held out together."""
        table, groups, extents = self.table, self.table.groups, self.table.extents
        if table.has_pairs:
            return Relatives(groups if table.column.modality.is_identifier else units)
        if extents is not None and groups is None:  # as many as would fit without overlapping
            units = extents[:, 0] // (extents[:, 1] - extents[:, 0]).max()
        # What a ranking is to find must stay among its candidates.
        sought = table.labels if len(table.classes) > 1 else table.positives
        apart = [
            link.ids
            for link in self.links
            if link.ids is self.copies
            or sought is None
            or not determines(sought[sought >= 0], link.ids[sought >= 0])
        ]
        are_sought = sought is table.positives and table.within is not None
        return Relatives(units, apart, None if are_sought else extents)

    def _refusal(self, link: Link, shared: Tensor, train: Tensor, total: int) -> str:
        table, twins = self.table, train[link.shared(train, shared[:1])]
        remedy = "Give the test split rows of its own, or give no splits, to have them chosen."
        if link.what == "group":
            remedy += " If the same groups belong in both, set data.columns.group=none."
        return (
            f"{len(shared):,} of the {total:,} test {table.noun} share their {link.what} with "
            f"training {table.noun}, such as {table.name(int(shared[0]))} and "
            f"{table.name(int(twins[0]))}, so scores on them would be too high. {remedy} "
            f"{REGARDLESS}"
        )


def with_implied_roles(table: Table) -> Table:
    """With the groups and times that its unused columns hold, unless it is to be refused."""
    if table.implied is None:
        return table
    if table.implied.refusals:
        raise UserError("\n".join(table.implied.refusals))
    found, notes = table.implied.attributes, [*table.notes, *table.implied.notes]
    return table.changed(**found, has_found_groups="groups" in found, notes=notes)


def _are_families(table: Table) -> bool:
    """Whether the sets of positives are like patients, and not classes, which every split has."""
    positives, is_known = table.positives, table.labels >= 0
    if positives is None or table.within is not None:
        return False
    if is_known.any():
        return not determines(table.labels[is_known], positives[is_known])
    return len(positives.unique()) * MOST_COPIES >= len(positives)


def _copies(column: Column, cache: Path) -> Tensor:
    """`Modality.copies`, which is kept for the next run where it has to decode many files."""
    if not column.streamed or len(column) < MANY_ITEMS:
        return column.modality.copies(column)
    entry = Entry(cache / "copies", (column.digest, column.stored_size))
    with suppress(OSError), entry.locked():  # one process searches, and the others wait
        if not (saved := entry.load()):
            entry.save(saved := {"copies": column.modality.copies(column).numpy()})
        return torch.from_numpy(saved["copies"])
    return column.modality.copies(column)


def _copies_of_items(table: Table, cache: Path) -> Tensor | None:
    column = table.column
    if column.modality.is_identifier and table.positives is not None:
        return None  # an id is learned from the rows in which it recurs
    # The windows of a smooth or a periodic signal are alike without being copied.
    near = _copies(column, cache) if table.extents is None else first_copies(column.identities)
    near = table.of_rows(near).masked_fill(table.splits < 0, -1)
    copies = _without_common(near, table.identities(), table.labels)
    return None if torch.equal(copies, torch.arange(len(copies))) else copies


def _without_common(near: Tensor, exact: Tensor, labels: Tensor | None = None) -> Tensor:
    """(N,) the first of each one's copies, given numbers (N,) for near ones, or -1, and exact ones.

    What is very common is no copy. It is a placeholder, such as a blank tile, or it is what most of
    a class looks like, and new data will have it too.
    """
    places = torch.arange(len(near))
    copies = first_copies(torch.where(near >= 0, near, -1 - places))
    for finer in _finer(copies, exact):
        if (sizes := copies.bincount()).max() <= FEW_COPIES:
            break
        size, classes = sizes[copies], torch.zeros_like(copies) if labels is None else labels + 1
        in_class = first_copies(classes * len(copies) + copies)
        is_typical = 2 * in_class.bincount()[in_class] > classes.bincount()[classes]
        is_typical &= (in_class.bincount()[in_class] > FEW_COPIES) & (classes > 0)
        least = max(MOST_COPIES * int(sizes[sizes > 0].median()), PLACEHOLDER * len(copies))
        is_common = mask_of(len(copies), copies[is_typical | (size > least)])[copies]
        copies = torch.where(is_common, finer, copies)
    return copies


def _finer(copies: Tensor, exact: Tensor) -> Iterator[Tensor]:
    """The exact copies among these, and then none."""
    yield first_copies(torch.from_numpy(paired(copies, exact)))
    yield torch.arange(len(copies))
