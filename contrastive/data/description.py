"""What the user is told about the data, once it is read and split."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from contrastive.data.notices import some
from contrastive.data.split import Split
from contrastive.data.splits.rules import classes_in
from contrastive.data.splits.splitter import SplitRows
from contrastive.data.table import ROLES, Table, paired
from contrastive.errors import UserError

HELD_OUT = ("validation", "test")


def description(
    table: Table, splits: dict[str, Split], chosen: SplitRows, notes: Sequence[str]
) -> Iterator[str]:
    """`notes` tell how the splits were mended."""
    train, noun = splits["train"], table.noun
    yield f"Data: {table.title}"
    for role, column in zip(ROLES if table.has_pairs else ["input"], train.columns, strict=True):
        if column.heading:
            yield f"  {role:<10} {len(column):>9,}  {column.heading} ({column.kind})"
    yield from (f"  {name:<10} {len(splits[name]):>9,}  {chosen.origins[name]}" for name in splits)
    for number, one in enumerate(table.sets):
        parts = (f"{int((splits[name].sets == number).sum()):,} {name}" for name in splits)
        yield f"  The set {one.name}: {', '.join(parts)}."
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
    yield from (f"  {note}" for note in notes)
    if not table.has_pairs:
        yield from (f"  {note}" for note in _of_unseen_classes(table, splits))
    for name in HELD_OUT if train.has_users else ():
        held, known = (paired(one.query.numbers, one.key.numbers) for one in (splits[name], train))
        if repeats := int(np.isin(held, known).sum()):
            yield f"  {repeats:,} {name} pairs are in training too, and are not scored."
    for name, heading, unseen in _unseen_ids(splits):
        yield f"  {unseen:,} {name} pairs have an id under {heading} that is unseen in training."
    for name, count in _without_history(table, splits):
        yield f"  {count:,} {name} pairs have a {train.column.heading} without earlier rows."
    notes = [*table.notes, *(note for column in table.columns for note in column.notes)]
    yield from (f"  {note}" for note in dict.fromkeys(notes))


def check_learnable(table: Table, fit: Split, is_strict: bool) -> None:
    """Refuse what nothing can be learned from. `fit` is train without validation."""
    for role, side in zip(ROLES, fit.sides, strict=True) if table.has_pairs and is_strict else ():
        if int(side.counts().count_nonzero()) == 1:
            raise UserError(
                f"All training pairs have the same {side.column.heading}, so none is a negative "
                f"for another and nothing can be learned. Check data.{role}."
            )
    if table.positives is None or fit.positives is None:
        return
    counts = fit.positives.counts()
    if len(fit) > 1 and counts.min() == len(fit) - 1:
        raise UserError(
            "Every training row is a positive of every other, which leaves no negatives. Check "
            "data.positives, or narrow data.within."
        )
    if is_strict and not counts.any():
        raise UserError(
            "No training row has another row as its positive. Check data.positives and "
            "data.within, or set both to null to compare only views."
        )


def learning_warnings(table: Table, splits: dict[str, Split]) -> Iterator[str]:
    """What may keep a score low, though it is true."""
    train = splits["train"]
    settings = [f"data.{role}_kind" for role in ROLES] if table.has_pairs else ["data.kind"]
    for setting, side in zip(settings, train.sides, strict=True):
        if side.column.heading:  # not files or arrays, whose kind is not in doubt
            yield from side.column.modality.warnings(side.column, side.counts(), setting)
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


def _of_unseen_classes(table: Table, splits: dict[str, Split]) -> Iterator[str]:
    trained = classes_in(table.labels, splits["train"].rows)
    for name in reversed(HELD_OUT) if table.classes else ():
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
