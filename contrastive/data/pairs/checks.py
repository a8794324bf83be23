"""What the user is told about a table of pairs."""

from collections.abc import Iterator

import torch

from contrastive.data.pairs.history import HistorySet
from contrastive.data.pairs.pair_set import ROLES, PairSet
from contrastive.data.pairs.rows import PairRows, paired
from contrastive.data.splits.choosing import Splits
from contrastive.data.splits.leaks import Overlap, leak_warnings, literal, shared_groups


def description(rows: PairRows, sets: dict[str, PairSet], splits: Splits) -> Iterator[str]:
    train = sets["train"]
    yield f"Data: {rows.listing.title}"
    for role, column in zip(ROLES, train.columns, strict=True):
        yield f"  {role:<10} {len(column):>9,}  {column.heading} ({column.kind})"
    yield from (f"  {name:<10} {len(sets[name]):>9,}  {splits.origins[name]}" for name in sets)
    if train.negatives is not None:
        yield f"  {len(train.negatives_of(torch.arange(len(train)))):,} hard negatives in train."
    listed = sum(map(len, splits.named().values()))
    if below := listed - sum(map(len, sets.values())):
        yield f"  {below:,} more rows are below data.min_score, and so are no matches."
    if train.corpus is not None:
        yield f"  {len(train.corpus):,} distinct keys are in the corpus."
    if left_out := int((rows.given >= 0).sum()) - listed:
        yield f"  Left out: {left_out:,} pairs that would leak between the splits."
    for name, role, unseen in _unseen_ids(sets):
        heading = train.side(role)[0].heading
        yield f"  {unseen:,} {name} pairs have an id under {heading} that is unseen in training."
    for name, count in _without_history(sets):
        yield f"  {count:,} {name} pairs have a {train.query.heading} without earlier rows."
    yield from (f"  {note}" for note in rows.listing.notes)


def column_warnings(sets: dict[str, PairSet]) -> Iterator[str]:
    """What keeps a column from being learned."""
    train = sets["train"]
    for role, column in zip(ROLES, train.columns, strict=True):
        if int((counts := train.counts(role)).count_nonzero()) == 1:
            yield (
                f"All training pairs have the same {column.heading}, so none is a negative for "
                f"another and nothing can be learned. Check data.{role}."
            )
        else:
            yield from column.modality.warnings(column, counts, f"data.{role}_kind")
    for name, count in _without_history(sets):
        if count > len(sets[name]) / 2:
            yield (
                f"Most {name} pairs have no history to rank items by. Hold out the latest rows of "
                f"each {train.query.heading}, and check data.columns.time and data.columns.group."
            )
    for name, role, unseen in _unseen_ids(sets):
        if train.has_users and unseen > len(sets[name]) / 2:
            yield (
                f"Most {name} pairs have an id under {train.side(role)[0].heading} that is unseen "
                "in training. Check that the splits spell ids alike (7, 007 and 7.0 differ)."
            )


def leaks(rows: PairRows, splits: Splits, same_items: bool) -> Iterator[str]:
    """`same_items` says that a key may also be a query."""
    queries, keys = map(rows.of_rows, ROLES)
    forward, others = torch.from_numpy(paired(queries, keys)), []
    if rows.pairs.query.modality.is_identifier:
        copies = Overlap(
            forward,
            "{count} of {total} {split} pairs are in training too. They are not scored, because "
            f"what a {literal(rows.pairs.query.heading)} already has is left out of the ranking.",
        )
    else:
        copies = Overlap(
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
        others.append(Overlap(forward, message, torch.from_numpy(paired(keys, queries))))
    others += shared_groups(rows.listing, "pairs")
    return leak_warnings(splits, copies, others, rows.listing.name)


def _without_history(sets: dict[str, PairSet]) -> Iterator[tuple[str, int]]:
    for name in ("validation", "test"):
        if isinstance(pairs := sets[name], HistorySet):
            lists = pairs.query[pairs.query_ids]
            if count := int((lists.starts == lists.ends).sum()):
                yield name, count


def _unseen_ids(sets: dict[str, PairSet]) -> Iterator[tuple[str, str, int]]:
    """Each held-out split and role that has ids which training lacks, with their count."""
    for name in ("validation", "test"):
        for role in ROLES:
            column, numbers = sets[name].side(role)
            if column.modality.is_identifier and (
                unseen := int((~sets["train"].learned(role)[numbers]).sum())
            ):
                yield name, role, unseen
