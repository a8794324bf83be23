"""The leak check: what a held-out split shares with the rows that it should be new to."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from contrastive.data.listing import Listing
from contrastive.data.splits.choosing import Splits
from contrastive.data.splits.rules import mask_of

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


def leak_warnings(
    splits: Splits, copies: Overlap, others: Sequence[Overlap], name: Callable[[int], str]
) -> Iterator[str]:
    """`copies` says which rows are the same, and `name` what to call a row."""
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


def shared_groups(listing: Listing, noun: str) -> list[Overlap]:
    """For `data.columns.group`, or else for the columns that look like groups. `noun` is plural."""

    def sharing(what: str, groups: Tensor, rest: str) -> Overlap:
        start = f"{{count}} of the {{total}} {{split}} {noun} share their "
        return Overlap(groups, start + literal(f"{what} with training {noun}{rest}"))

    if listing.groups is not None:
        remedy = "Keep each group in one split, or set data.columns.split=none."
        return [sharing("group", listing.groups, f", so scores on them may be too high. {remedy}")]
    doubt = f". If such {noun} are alike, scores on them are too high: set data.columns.group="
    return [sharing(name, ids, f"{doubt}{name}.") for name, ids in listing.likely_groups.items()]


def literal(text: str) -> str:
    """`text` as a part of a message."""
    return text.replace("{", "{{").replace("}", "}}")
