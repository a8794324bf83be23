"""From a listing of single items to the splits that a run trains and tests on."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from contrastive.data.columns import Column
from contrastive.data.item_set import ItemSet
from contrastive.data.listing import Listing, Split
from contrastive.data.notices import printable, report_skipped, some
from contrastive.data.options import checked_options
from contrastive.data.positives import Positives
from contrastive.data.splits.choosing import Splits, Splitter
from contrastive.data.splits.leaks import Overlap, leak_warnings, shared_groups
from contrastive.data.splits.overlaps import without_overlaps
from contrastive.data.splits.recorded import Recalled, Record, make_record, trained_on
from contrastive.data.splits.rules import (
    ByClass,
    Latest,
    Rule,
    Unscored,
    WholeUnits,
    classes_in,
    first_copies,
    joined,
    mask_of,
)
from contrastive.errors import UserError
from contrastive.modalities.modality import as_listing
from contrastive.runtime.terminal import say, warn

MOST_COPIES = 20  # of the average item; with more, the values are categories and not copies
FEWEST_GROUPS = 3  # one for each split


@dataclass(frozen=True)
class Data:
    """A source's readable items, divided into train, validation and test splits."""

    train: ItemSet  # all items to pretrain on, with all their labels
    validation: ItemSet
    fit: ItemSet  # train without validation
    test: ItemSet  # may be empty
    validation_ids: Tensor  # where in `train` the validation items are: hide these labels
    classes: list[str]
    fingerprint: str  # follows the items, labels and splits, not their place or dates
    source: Any  # the `Listing`
    origins: dict[str, str]  # split -> where it came from
    split_seed: int
    skipped: dict[str, str]  # item -> why it could not be read
    warnings: list[str] = field(default_factory=list)  # what could make the scores mislead
    checksums: np.ndarray | None = None  # of each row of the source
    column: Any = None  # the `Column` of the items
    recorded: Record | None = None  # of the run that this one starts from

    @property
    def root(self) -> Path | None:
        return self.source.root

    @property
    def has_positives(self) -> bool:
        """Whether positives are other rows, and not only views."""
        return self.source.positives is not None

    def record(self) -> dict[str, Any]:
        """The splits as plain values for JSON. Items are listed by path, or else by position."""
        assert self.checksums is not None
        splits = Splits(self.train.rows, self.validation.rows, self.test.rows, self.origins)
        trained = [trained_on(self.recorded), self.checksums[self.train.rows.numpy()]]
        facts = {
            name: getattr(self, name)
            for name in ("fingerprint", "split_seed", "classes", "skipped")
        }
        return facts | make_record(
            self.source, splits, self.column.modality.plural, self.checksums, trained
        )

    def training_items(self) -> Any:
        """The distinct training items, such as an encoder takes its statistics from."""
        return self.column[self.source.item_numbers(self.train.rows).unique()]


def load_data(
    source: Any,
    *,
    image_size: int | Sequence[int] | None = None,
    test_fraction: float = 0.2,
    validation_fraction: float = 0.1,
    split_seed: int = 0,
    cache: str = "auto",
    cache_dir: str | os.PathLike[str] | None = None,
    max_unreadable: float = 0.1,
    recorded: Record | None = None,
    channels: str | Sequence[int] = "auto",
    range: str | Sequence[float] = "auto",
    workers: int | None = None,
    encoder: Any = None,
    **options: Any,
) -> Data:
    """Decode, cache and split the items of a source or a torch Dataset, and print what was found.

    `recorded` is an earlier run's `Data.record()`. If it describes these items, its test and
    validation splits are kept, even if items were added since. `channels` and `range` are as in
    `PixelFormat`, and their resolved values are in `data.source.pixel_format`. `workers` is the
    number of DataLoader workers, for both training and evaluation. `encoder` gives `image_size`
    its default, and tells which texts have the same tokens.
    """
    options |= {"image_size": image_size, "channels": channels, "range": range, "cache": cache}
    options |= {"cache_dir": cache_dir, "max_unreadable": max_unreadable, "workers": workers}
    listing = as_listing(source)
    noun = (column := listing.column()).modality.plural
    splitter = Splitter(test_fraction, validation_fraction, split_seed, noun)
    if not (listing.splits == Split.TRAIN).any():
        raise UserError(f"{listing.title} has no training {noun}. Add some, or a train split.")
    column = column.loaded(encoder, checked_options(options))
    listing = column.source if listing.numbers is None and column.source else listing
    skipped = {column.names[number]: cause for number, cause in sorted(column.skipped.items())}
    report_skipped(skipped, len(column), noun, max_unreadable)
    is_unreadable = _of_rows(listing, mask_of(len(column), torch.tensor([*column.skipped]).long()))
    given = listing.splits.masked_fill(is_unreadable, -1)
    if not (given == Split.TRAIN).any():
        raise UserError(
            f"No training {column.kind} can be read, which leaves nothing to train on. Fix or "
            "replace the files."
        )

    copies, checksums = _copies(listing, column), _of_rows(listing, column.checksums)
    whole = splitter.split(given, rule := split_rule(listing, given, copies))
    splits, overlaps = without_overlaps(whole, listing.extents, rule)
    warnings = list(listing.warnings)
    if recorded and recorded["fingerprint"] != _fingerprint(listing, splits, checksums):
        recalled = Recalled(recorded, listing, given, checksums, splitter, rule)
        whole, changes = recalled.splits(whole)
        splits, overlaps = without_overlaps(whole, listing.extents, rule)
        warnings += changes
    if (
        listing.positives is not None
        and mask_of(len(listing), splits.train)[splits.validation].any()
    ):
        splits.origins["validation"] = "part of train, but not trained on"
    warnings += _warnings(listing, column, splits)
    lines = [*_description(listing, column, splits, int((given >= 0).sum()) - overlaps)]
    lines += [f"  Left out: {overlaps:,} {noun} that overlap held-out ones."] * bool(overlaps)
    say(printable("\n".join(lines)))

    positives = _positives(listing, copies)

    def item_set(rows: Tensor) -> ItemSet:
        return column.item_set(listing, rows, positives and positives[rows])

    validates = mask_of(len(listing), splits.validation)[splits.train]
    fit = item_set(splits.train[~validates])
    counts = (
        listing.item_numbers(splits.train).bincount(minlength=len(column))
        if column.heading
        else None
    )
    warnings += [] if counts is None else column.modality.warnings(column, counts, "data.kind")
    warnings += _positives_warnings(fit) if listing.positives is not None else []
    for warning in (warnings := list(map(printable, warnings))):
        warn(warning)
    return Data(
        train=item_set(splits.train),
        validation=item_set(splits.validation),
        fit=fit,
        test=item_set(splits.test),
        validation_ids=torch.where(validates)[0],
        classes=listing.classes,
        fingerprint=_fingerprint(listing, splits, checksums),
        source=listing,
        origins=splits.origins,
        split_seed=split_seed,
        skipped=skipped,
        warnings=warnings,
        checksums=checksums,
        column=column,
        recorded=recorded,
    )


def _of_rows(listing: Listing, of_items: Any) -> Any:
    """A value for each item -> that of each row's item."""
    return of_items if listing.numbers is None else of_items[listing.numbers.numpy()]


def _has_copies(listing: Listing, column: Column) -> bool:
    """Whether a table's equal items are copies. Rows of a few categories are not."""
    if column.modality.is_identifier:  # an id is learned from the rows in which it recurs
        return listing.positives is None
    return len(column.identities.unique()) * MOST_COPIES >= len(listing)


def _copies(listing: Listing, column: Column) -> Tensor | None:
    """(N,) numbers that the rows of a table share with their copies; None if there are none."""
    if listing.numbers is None or not _has_copies(listing, column):
        return None
    own = len(column) + torch.arange(len(listing))
    copies = torch.where(
        listing.numbers >= 0, first_copies(column.identities)[listing.numbers], own
    )
    return copies if len(copies.unique()) < len(copies) else None


def _positives(listing: Listing, copies: Tensor | None) -> Positives | None:
    """Without a column of positives, only an item's copies are: they must not be its negatives."""
    if (values := listing.positives) is None:
        return None if copies is None else Positives(copies)
    alone = int(values.max()) + 1 + torch.arange(len(values))
    return Positives.of(torch.where(values >= 0, values, alone), listing.times, listing.within)


def split_rule(listing: Listing, given: Tensor, copies: Tensor | None) -> Rule:
    """Groups, positives and copies each stay in one split. With only times, the latest leave."""
    train = torch.where(given == Split.TRAIN)[0]
    trained, positives = classes_in(listing.labels, train), listing.positives
    if len(trained) < 2 and positives is None:  # one class is nothing to score
        return Unscored()
    is_by_time = listing.times is not None and listing.groups is None
    if positives is listing.labels or (
        is_by_time and positives is not None and len(positives[train].unique()) < FEWEST_GROUPS
    ):
        positives = None
    units = joined(listing.groups, positives, copies)
    whole = torch.arange(len(listing)) if units is None else units
    if listing.times is not None and is_by_time and positives is None:
        return Latest(units=whole, times=listing.times, how="the latest rows")
    how = "from each class" if listing.groups is None and positives is None else "in whole groups"
    how = f"held out {how}, with {{seed}}"
    if len(trained) < 2:
        return WholeUnits(units=whole, how=how)
    return ByClass(labels=listing.labels, trained=trained, units=units, how=how)


def _warnings(listing: Listing, column: Column, splits: Splits) -> Iterator[str]:
    noun = column.modality.plural
    share = f"{{count}} of the {{total}} {{split}} {noun}"
    ids, confirm = column.copies() if len(splits.test) else (column.identities, None)
    if listing.numbers is not None and not _has_copies(listing, column):
        ids, confirm = torch.arange(len(listing)), None
    else:
        ids = _of_rows(listing, ids)
    copies = Overlap(
        ids,
        f"{share} have the same content as training {noun}, such as {{one}} and {{other}}, so "
        "scores on them are too high. Remove the copies.",
        confirm=confirm and (lambda *rows: confirm(listing.item_numbers(torch.tensor(rows)))),
    )
    others = shared_groups(listing, noun)
    if (
        listing.positives is not None
        and listing.positives is not listing.labels
        and listing.within is None
    ):
        message = f"{share} have a positive in training, so scores on them may be too high."
        others.append(Overlap(listing.positives, f"{message} Keep positives in one split."))
    yield from leak_warnings(splits, copies, others, listing.name)
    for name in ("test", "validation"):
        labels = listing.labels[rows := splits.named()[name]]
        unseen = labels[
            (labels >= 0) & ~torch.isin(labels, classes_in(listing.labels, splits.train))
        ]
        if len(unseen):
            names = [listing.classes[label] for label in unseen.unique().tolist()]
            yield (
                f"{len(unseen):,} of the {len(rows):,} {name} {noun} have classes that no training "
                f"{column.kind} has: {some(names, 5)}. They are evaluated by retrieval, and left "
                "out of the accuracies."
            )


def _positives_warnings(fit: ItemSet) -> list[str]:
    assert fit.positives is not None
    counts = fit.positives.counts()
    if len(fit) > 1 and counts.min() == len(fit) - 1:
        raise UserError(
            "Every training row is a positive of every other, which leaves no negatives. Check "
            "data.positives, or narrow data.within."
        )
    return [
        "No training row has another row as its positive, so only views are compared. Check "
        "data.positives and data.within."
    ] * (not counts.any())


def _description(listing: Listing, column: Column, splits: Splits, usable: int) -> Iterator[str]:
    noun = column.modality.plural
    yield f"Data: {listing.title}"
    if column.heading:
        yield f"  {'input':<10} {len(column):>9,}  {column.heading} ({column.kind})"
    for name, rows in splits.named().items():
        yield f"  {name:<10} {len(rows):>9,}  {splits.origins[name]}"
    labels = listing.labels[splits.train]
    if listing.classes:
        counts = (labels + 1).bincount(minlength=len(listing.classes) + 1)[1:].tolist()
        sizes = zip(listing.classes, counts, strict=True)
        named = [f"{name} ({count:,})" for name, count in sizes if count]
        yield f"  {len(named):,} classes in train: {some(named)}"
    if unlabelled := int((labels < 0).count_nonzero()):
        yield f"  {unlabelled:,} training {noun} have no label."
    if unused := usable - int(mask_of(len(listing), *splits.named().values()).count_nonzero()):
        yield f"  Left out: {unused:,} test or validation {noun} that cannot be scored."
    yield from (f"  {note}" for note in (*listing.notes, *column.notes))


def _fingerprint(listing: Listing, splits: Splits, checksums: np.ndarray) -> str:
    digest = hashlib.sha256(ascii(listing.classes).encode())
    times = None if listing.within is None else listing.times
    for rows in splits.named().values():
        digest.update(len(rows).to_bytes(8))
        digest.update(checksums[rows.numpy()].data)
        for values in (listing.labels, listing.positives, times):
            digest.update(b"" if values is None else values[rows].numpy().data)
    return digest.hexdigest()[:32]
