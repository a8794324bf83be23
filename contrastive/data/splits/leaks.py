"""The leak check: what a held-out split shares with the rows that it should be new to."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from contrastive.data.notices import literal
from contrastive.data.splits.rules import mask_of
from contrastive.data.splits.splitter import SplitRows, has_copies
from contrastive.data.table import Table, paired

PAIRS_CONFIRMED = 256


@dataclass(frozen=True)
class Overlap:
    """Something that a held-out row must not have in common with a training row.

    `message` may use {count}, {total}, {split}, and the names {one} and {other} of two such rows.
    """

    ids: Tensor  # (N,) equal for rows that have it in common
    message: str
    training_ids: Tensor | None = None  # (N,) what training rows are compared by, if not `ids`
    is_distinct: bool = False  # whether to count distinct ids, and not rows
    confirm: Callable[[int, int], bool] | None = None  # for ids that two rows may share by chance

    def warning(self, held: Tensor, train: Tensor, name: Callable[[int], str], split: str) -> str:
        """Empty if the rows `held` share nothing with the rows `train`."""
        theirs = (self.ids if self.training_ids is None else self.training_ids)[train].numpy()
        if self.is_distinct:
            held = held[np.unique(self.ids[held].numpy(), return_index=True)[1]]
        ours, order = self.ids[held].numpy(), theirs.argsort(kind="stable")
        nearest = order[np.searchsorted(theirs, ours, "right", order) - 1]
        pairs = torch.stack([held, train[nearest]], dim=1)[theirs[nearest] == ours]
        first = pairs[:PAIRS_CONFIRMED].tolist()
        if not (real := [pair for pair in first if not self.confirm or self.confirm(*pair)]):
            return ""
        counts = {"count": f"{len(pairs) - len(first) + len(real):,}", "total": f"{len(held):,}"}
        one, other = map(name, real[0])
        return self.message.format(**counts, split=split, one=one, other=other)


def leaks(table: Table, splits: SplitRows, same_items: bool = False) -> Iterator[str]:
    """A warning of each. `same_items` says that a key may also be a query."""
    overlaps = _of_pairs(table, same_items) if table.has_pairs else _of_items(table, splits)
    copies, *others = *overlaps, *_shared_groups(table)
    name = table.name
    held = {"test": splits.test}
    if not mask_of(len(copies.ids), splits.train)[splits.validation].any():
        held["validation"] = splits.validation
    held = {split: rows for split, rows in held.items() if len(rows)}
    for split, rows in held.items():
        found = (overlap.warning(rows, splits.train, name, split) for overlap in (copies, *others))
        yield from filter(None, found)
    if len(held) == 2:
        message = (
            "{count} of the {total} test rows are in the validation split too, so a choice made "
            "on validation is tuned on the test. Give each split rows of its own."
        )
        twice = Overlap(copies.ids, message, confirm=copies.confirm)
        yield from filter(None, [twice.warning(splits.test, splits.validation, name, "test")])


def _of_items(table: Table, splits: SplitRows) -> Iterator[Overlap]:
    """First the rows that are the same."""
    column, noun = table.column, table.noun
    share = f"{{count}} of the {{total}} {{split}} {noun}"
    ids, confirm = column.copies() if len(splits.test) else (column.identities, None)
    if table.numbers is not None and not has_copies(table):
        ids, confirm = torch.arange(len(table)), None
    else:
        ids = table.of_rows(ids)
    yield Overlap(
        ids,
        f"{share} have the same content as training {noun}, such as {{one}} and {{other}}, so "
        "scores on them are too high. Remove the copies.",
        confirm=confirm and (lambda *rows: confirm(table.item_numbers(torch.tensor(rows)))),
    )
    positives = table.positives
    if positives is not None and positives is not table.labels and table.within is None:
        message = f"{share} have a positive in training, so scores on them may be too high."
        yield Overlap(positives, f"{message} Keep positives in one split.")


def _of_pairs(table: Table, same_items: bool) -> Iterator[Overlap]:
    """First the rows that are the same."""
    queries, keys = table.identities(0), table.identities(1)
    forward = torch.from_numpy(paired(queries, keys))
    if table.column.modality.is_identifier:
        yield Overlap(
            forward,
            "{count} of {total} {split} pairs are in training too. They are not scored, because "
            f"what a {literal(table.column.heading)} already has is left out of the ranking.",
        )
    else:
        yield Overlap(
            queries,
            "{count} of {total} {split} queries are in training too, which inflates the results. "
            "Put all rows of a query in the same split.",
            is_distinct=True,
        )
    if same_items:
        message = (
            "{count} of {total} {split} pairs are in training too, with query and key swapped. "
            "That is a leak, which inflates the results. Put both directions in the same split."
        )
        yield Overlap(forward, message, torch.from_numpy(paired(keys, queries)))


def _shared_groups(table: Table) -> list[Overlap]:
    """For `data.columns.group`, or else for the columns that look like groups."""
    noun = table.noun

    def sharing(what: str, groups: Tensor, rest: str) -> Overlap:
        start = f"{{count}} of the {{total}} {{split}} {noun} share their "
        return Overlap(groups, start + literal(f"{what} with training {noun}{rest}"))

    if table.groups is not None:
        remedy = "Keep each group in one split, or set data.columns.split=none."
        return [sharing("group", table.groups, f", so scores on them may be too high. {remedy}")]
    doubt = f". If such {noun} are alike, scores on them are too high: set data.columns.group="
    return [sharing(name, ids, f"{doubt}{name}.") for name, ids in table.likely_groups.items()]
