"""What the user is told about the data, once it is read and split."""

from collections.abc import Iterator

import torch

from contrastive.data.notices import some
from contrastive.data.split import Split
from contrastive.data.splits.rules import classes_in, mask_of
from contrastive.data.splits.splitter import SplitRows
from contrastive.data.table import ROLES, Table
from contrastive.errors import UserError

HELD_OUT = ("validation", "test")


def description(
    table: Table, splits: dict[str, Split], chosen: SplitRows, overlaps: int
) -> Iterator[str]:
    """`overlaps` counts the rows that were left out for overlapping held-out ones."""
    train, noun = splits["train"], table.noun
    yield f"Data: {table.title}"
    for role, column in zip(ROLES if table.has_pairs else ["input"], train.columns, strict=True):
        if column.heading:
            yield f"  {role:<10} {len(column):>9,}  {column.heading} ({column.kind})"
    yield from (f"  {name:<10} {len(splits[name]):>9,}  {chosen.origins[name]}" for name in splits)
    if table.classes:
        counts = (train.labels + 1).bincount(minlength=len(table.classes) + 1)[1:].tolist()
        sizes = zip(table.classes, counts, strict=True)
        named = [f"{name} ({count:,})" for name, count in sizes if count]
        yield f"  {len(named):,} classes in train: {some(named)}"
    if not table.has_pairs and (unlabelled := int((train.labels < 0).count_nonzero())):
        yield f"  {unlabelled:,} training {noun} have no label."
    if train.negatives is not None:
        yield f"  {len(train.negatives_of(torch.arange(len(train)))):,} hard negatives in train."
    if below := sum(map(len, chosen.named().values())) - sum(map(len, splits.values())):
        yield f"  {below:,} more rows are below data.min_score, and so are no matches."
    if train.corpus is not None:
        yield f"  {len(train.corpus):,} distinct keys are in the corpus."
    used = int(mask_of(len(table), *chosen.named().values()).count_nonzero())
    if unused := int((table.splits >= 0).count_nonzero()) - used - overlaps:
        what = f"test or validation {noun} that cannot be scored"
        what = "pairs that would leak between the splits" if table.has_pairs else what
        yield f"  Left out: {unused:,} {what}."
    if overlaps:
        yield f"  Left out: {overlaps:,} {noun} that overlap held-out ones."
    for name, heading, unseen in _unseen_ids(splits):
        yield f"  {unseen:,} {name} pairs have an id under {heading} that is unseen in training."
    for name, count in _without_history(table, splits):
        yield f"  {count:,} {name} pairs have a {train.column.heading} without earlier rows."
    notes = [*table.notes, *(note for column in table.columns for note in column.notes)]
    yield from (f"  {note}" for note in dict.fromkeys(notes))


def learning_warnings(table: Table, splits: dict[str, Split], fit: Split) -> Iterator[str]:
    """What keeps the data from being learned or scored. `fit` is train without validation."""
    train = splits["train"]
    settings = [f"data.{role}" for role in ROLES] if table.has_pairs else [""]
    for setting, side in zip(settings, train.sides, strict=True):
        if not (column := side.column).heading:  # files or arrays, whose kind is not in doubt
            continue
        if int((counts := side.counts()).count_nonzero()) == 1 and table.has_pairs:
            yield (
                f"All training pairs have the same {column.heading}, so none is a negative for "
                f"another and nothing can be learned. Check {setting}."
            )
        else:
            kind = f"{setting}_kind" if setting else "data.kind"
            yield from column.modality.warnings(column, counts, kind)
    if table.positives is not None:
        yield from _of_positives(fit)
    if not table.has_pairs:
        yield from _of_unseen_classes(table, splits)
    for name, count in _without_history(table, splits):
        if count > len(splits[name]) / 2:
            yield (
                f"Most {name} pairs have no history to rank items by. Hold out the latest rows of "
                f"each {train.column.heading}, and check data.columns.time and data.columns.group."
            )
    for name, heading, unseen in _unseen_ids(splits):
        if train.has_users and unseen > len(splits[name]) / 2:
            yield (
                f"Most {name} pairs have an id under {heading} that is unseen in training. Check "
                "that the splits spell ids alike (7, 007 and 7.0 differ)."
            )


def _of_positives(fit: Split) -> Iterator[str]:
    assert fit.positives is not None
    counts = fit.positives.counts()
    if len(fit) > 1 and counts.min() == len(fit) - 1:
        raise UserError(
            "Every training row is a positive of every other, which leaves no negatives. Check "
            "data.positives, or narrow data.within."
        )
    if not counts.any():
        yield (
            "No training row has another row as its positive, so only views are compared. Check "
            "data.positives and data.within."
        )


def _of_unseen_classes(table: Table, splits: dict[str, Split]) -> Iterator[str]:
    trained = classes_in(table.labels, splits["train"].rows)
    for name in reversed(HELD_OUT):
        labels = splits[name].labels
        if len(unseen := labels[(labels >= 0) & ~torch.isin(labels, trained)]):
            names = [table.classes[label] for label in unseen.unique().tolist()]
            yield (
                f"{len(unseen):,} of the {len(labels):,} {name} {table.noun} have classes that no "
                f"training {table.column.kind} has: {some(names, 5)}. They are evaluated by "
                "retrieval, and left out of the accuracies."
            )


def _without_history(table: Table, splits: dict[str, Split]) -> Iterator[tuple[str, int]]:
    """Each held-out split with users who have no earlier rows, and how many pairs those have."""
    for name in HELD_OUT if table.history_modality else ():
        lists = splits[name].column[splits[name].numbers]
        if count := int((lists.starts == lists.ends).sum()):
            yield name, count


def _unseen_ids(splits: dict[str, Split]) -> Iterator[tuple[str, str, int]]:
    """Each held-out split and heading of pairs with ids that training lacks, and their count."""
    trained = splits["train"].sides
    for name in HELD_OUT if len(trained) == 2 else ():
        for (column, numbers), known in zip(splits[name].sides, trained, strict=True):
            if column.modality.is_identifier and (unseen := int((~known.learned()[numbers]).sum())):
                yield name, column.heading, unseen
