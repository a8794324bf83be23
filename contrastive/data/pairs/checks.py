"""What the user is told about a table of pairs."""

import re
from collections.abc import Iterator

import torch

from contrastive.data.pairs.pair_set import ROLES, PairSet

ROUNDED_ID = re.compile(r"\d[.,]\d+E\+\d\d", re.IGNORECASE)  # a long number in a spreadsheet


def describe(title: str, splits: dict[str, PairSet], origins: dict[str, str], usable: int) -> str:
    train = splits["train"]
    lines = [f"Data: {title}"]
    for role in ROLES:
        column = train.side(role)[0]
        lines.append(f"  {role:<10} {len(column):>9,}  {column.heading} ({column.kind})")
    lines += [f"  {name:<10} {len(splits[name]):>9,}  {origins[name]}" for name in splits]
    if train.negatives is not None:
        count = len(train.negatives_of(torch.arange(len(train))))
        lines.append(f"  {count:,} hard negatives in train.")
    if left_out := usable - sum(map(len, splits.values())):
        lines.append(f"  Left out of train: {left_out:,} pairs whose key is a held-out query.")
    for name in ("validation", "test"):
        for role in ROLES:
            column, numbers = splits[name].side(role)
            if column.kind == "id" and (unseen := int((train.counts(role)[numbers] == 0).sum())):
                lines.append(
                    f"  {unseen:,} {name} pairs have an id under {column.heading} that is unseen "
                    "in training."
                )
    return "\n".join(lines).encode(errors="backslashreplace").decode()


def find_warnings(splits: dict[str, PairSet]) -> Iterator[str]:
    """What would make the results mislead."""
    train = splits["train"]
    for role in ROLES:
        column, counts = train.side(role)[0], train.counts(role)
        if int(counts.count_nonzero()) == 1:
            yield (
                f"All training pairs have the same {column.heading}, so none is a negative for "
                f"another and nothing can be learned. Check data.{role}."
            )
        elif column.kind == "id" and counts.max() == 1:
            yield (
                f"No id under {column.heading} occurs twice in training, so the id table can learn "
                f"nothing that generalises. If these are words, set data.{role}_kind=text."
            )
        if column.kind == "id" and (
            rounded := next(filter(ROUNDED_ID.fullmatch, column.names), "")
        ):
            yield (
                f"Ids under {column.heading} such as {rounded} were rounded by a spreadsheet, so "
                "different ids may have become one. Export the column as text."
            )
        if column.kind == "id":
            floats = {name[:-2] for name in column.names if name.endswith(".0")}
            if floats and (twice := min(floats.intersection(column.names), default="")):
                yield (
                    f"Under {column.heading}, {twice} and {twice}.0 count as two ids. If they are "
                    "one, write all whole numbers without a decimal point."
                )
    for name in ("validation", "test"):
        yield from _overlap(train, splits[name], name)


def _overlap(train: PairSet, held: PairSet, name: str) -> Iterator[str]:
    if train.query.kind != "id":
        if count := int(train.counts("query")[held.query_ids.unique()].count_nonzero()):
            yield (
                f"{count:,} of {len(held.query_ids.unique()):,} {name} queries are in training "
                "too, which inflates the results. Put all rows of a query in the same split."
            )
        return
    codes = [pairs.query_ids * len(train.key) + pairs.key_ids for pairs in (held, train)]
    if count := int(torch.isin(*codes).sum()):
        yield (
            f"{count:,} of {len(held):,} {name} pairs are in training too. They are not scored, "
            f"because what a {train.query.heading} already has is left out of the ranking."
        )
    for role in ROLES:
        column, numbers = held.side(role)
        if column.kind == "id" and (train.counts(role)[numbers] == 0).sum() > len(held) / 2:
            yield (
                f"Most {name} pairs have an id under {column.heading} that is unseen in training. "
                "Check that the splits spell ids alike (7, 007 and 7.0 differ)."
            )
