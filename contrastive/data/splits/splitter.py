"""Which rows train, which validate and which test."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from contrastive.data.notices import literal
from contrastive.data.splits.rules import (
    ByClass,
    Latest,
    LowestHashes,
    Rule,
    SomeOfEach,
    Unscored,
    WholeUnits,
    classes_in,
    first_copies,
    joined,
)
from contrastive.data.table import SplitName, Table
from contrastive.errors import UserError
from contrastive.seeds import derive_generator

MAX_VALIDATION = 5_000
MOST_COPIES = 20  # of the average item; with more, the values are categories and not copies
FEWEST_GROUPS = 3  # one for each split
LARGEST_CHAIN = 0.25  # of the rows
GIVEN = {"test": "the test split", "validation": "the validation split"}


@dataclass(frozen=True)
class SplitRows:
    """Each split's rows, ascending."""

    train: Tensor
    validation: Tensor  # it may be part of `train`: see `Splitter`
    test: Tensor
    origins: dict[str, str]  # split -> where it came from, in words

    def named(self) -> dict[str, Tensor]:
        return {"train": self.train, "validation": self.validation, "test": self.test}

    def with_subset(self, subset: float | None, seed: int) -> "SplitRows":
        """With only a share, or a number, of the training rows. A smaller part is in a larger."""
        if subset is None or not len(self.train):
            return self
        count = subset if isinstance(subset, int) else round(subset * len(self.train))
        order = torch.randperm(len(self.train), generator=derive_generator(seed, "subset"))
        origin = f"data.subset={subset} of {len(self.train):,}: {self.origins['train']}"
        train = self.train[order[: max(2, count)]].sort().values
        return replace(self, train=train, origins=self.origins | {"train": origin})


@dataclass(frozen=True)
class Splitter:
    """Completes the splits that the data came with.

    Args:
        noun: what the rows are, in the plural.
        validation_trains: whether validation rows that are taken from train also stay in it.
        sets: by name, a mask (N,) over the rows of each set of pairs that is to be split by itself.
    """

    test_fraction: float
    validation_fraction: float
    seed: int
    noun: str = "rows"
    validation_trains: bool = True
    max_test: int = 2**62
    sets: Mapping[str, Tensor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in GIVEN:
            share = getattr(self, f"{name}_fraction")
            if not isinstance(share, int | float) or not 0 <= share < 1:
                raise UserError(
                    f"data.{name}_fraction is {share!r}. Use 0 or more, and less than 1."
                )

    def split(
        self, given: Tensor, rule: Rule, seen: Tensor | None = None, supervised: bool = False
    ) -> SplitRows:
        """`given` (N,) holds each row's `SplitName`, or -1 to leave it out.

        `seen` (N,) marks the rows that an earlier run trained on, which are not held out. Unless
        that was `supervised`, they may still be validation rows that stay in training.
        """
        if self.sets:
            return self._split_each(given, rule, seen, supervised)
        train, validation, test = (torch.where(given == split)[0] for split in SplitName)
        has_others = len(validation) + len(test) > 0
        origins = GIVEN | {"train": "the training split" if has_others else f"all {self.noun}"}
        if not rule.can_score(test) and rule.can_score(validation):
            test, validation = validation, validation[:0]
            origins["test"] = "the validation split, in place of a test split"
        held = {"test": test, "validation": validation}
        for name in [name for name, rows in held.items() if not rule.can_score(rows)]:
            stays = name == "validation" and self.validation_trains
            avoided = None if stays and not supervised else seen
            mask = self._hold_out(name, train, rule, avoided, supervised)
            if stays and avoided is not None and not mask.any():
                mask = self._hold_out(name, train, rule, None, supervised)
            held[name], origins[name] = train[mask], self._origin(name, rule, bool(mask.any()))
            if mask.any() and not stays:
                train = rule.without_leaks(train[~mask], held[name])
                origins["train"] = "all that is not held out"
        return SplitRows(train, held["validation"], held["test"], origins)

    def with_validation(self, splits: SplitRows, rule: Rule) -> SplitRows:
        """With validation rows that are taken from their training rows."""
        given = torch.full((int(splits.train.max()) + 1,), -1)
        given[splits.train] = SplitName.TRAIN
        found = replace(self, test_fraction=0).split(given, rule)
        origins = splits.origins | {"validation": found.origins["validation"]}
        return SplitRows(found.train, found.validation, splits.test, origins)

    def _split_each(
        self, given: Tensor, rule: Rule, seen: Tensor | None, supervised: bool
    ) -> SplitRows:
        """What one set holds out and another trains on is for `Ties` to mend."""
        parts = {}
        for name, rows in self.sets.items():
            alone = given.where(rows[: len(given)], -1)
            parts[name] = replace(self, sets={}).split(alone, rule, seen, supervised)
        joined_rows, origins = {}, {}
        for split in ("train", *GIVEN):
            joined_rows[split] = torch.cat([part.named()[split] for part in parts.values()])
            found = {name: part.origins[split] for name, part in parts.items()}
            each = "; ".join(f"{name}: {origin}" for name, origin in found.items())
            origins[split] = each if len(set(found.values())) > 1 else min(found.values())
        return SplitRows(**joined_rows, origins=origins)

    def _hold_out(
        self, name: str, train: Tensor, rule: Rule, seen: Tensor | None, supervised: bool
    ) -> Tensor:
        fraction, keys = getattr(self, f"{name}_fraction"), (self.seed, name)
        most = self.max_test if name == "test" else MAX_VALIDATION
        if seen is None or not seen[train].any():
            return rule.hold_out(train, fraction, most, keys)
        units = train if rule.units is None else rule.units[train]
        free = ~torch.isin(units, units[seen[train]])
        if count := int(free.sum()):  # as many as were asked for, but the test leaves some over
            has_next = name == "test" and self.validation_fraction
            has_next = has_next and (supervised or not self.validation_trains)
            limit = fraction / (fraction + self.validation_fraction) if has_next else 1
            share = min(fraction * len(train) / count, limit)
            free[free.clone()] = rule.hold_out(train[free], share, most, keys)
        return free

    def _origin(self, name: str, rule: Rule, has_rows: bool) -> str:
        is_scored = not isinstance(rule, Unscored)
        if name == "validation" and self.validation_trains:
            use = "whose labels training does not see" if is_scored else "for label-free measures"
            return f"part of train, {use}"
        if has_rows:
            return rule.how.format(seed=f"data.split_seed={self.seed}")
        return "none" if is_scored else "none, as there are no labels"


def split_rule(
    table: Table, copies: Tensor | None, same_items: bool = False, may_chain: bool = True
) -> Rule:
    """What is held out together, and how.

    Args:
        copies: (N,) equal for the rows that hold copies of an item.
        same_items: whether a key may also be a query.
        may_chain: whether copies join groups even where that makes one of much of the data.
    """
    if table.has_pairs:
        return _pair_rule(table, copies, same_items)
    return _item_rule(table, copies, may_chain) if is_scored(table) else Unscored()


def is_scored(table: Table) -> bool:
    """One class is nothing to score."""
    if table.has_pairs or table.positives is not None or table.targets is not None:
        return True
    return len(classes_in(table.labels, table.splits == SplitName.TRAIN)) > 1


def held_out_side(table: Table) -> int:
    """The column of pairs whose items must be new: the queries, but pictures and not captions."""
    query, key = (column.modality for column in table.columns)
    return int(bool(key.file_name) and query.reads_words)


def has_copies(table: Table) -> bool:
    """Whether a column's equal items are copies. Rows of a few categories are not."""
    if table.column.modality.is_identifier:  # an id is learned from the rows in which it recurs
        return table.positives is None
    return len(table.column.identities.unique()) * MOST_COPIES >= len(table)


def row_copies(table: Table) -> Tensor | None:
    """(N,) numbers that the rows of one column share with their copies; None if there are none."""
    if table.has_pairs or table.numbers is None or not has_copies(table):
        return None
    column, (numbers,) = table.column, table.numbers
    alone = len(column) + torch.arange(len(table))
    copies = torch.where(numbers >= 0, first_copies(column.identities)[numbers], alone)
    return copies if len(copies.unique()) < len(copies) else None


def without_overlaps(
    splits: SplitRows, extents: Tensor | None, rule: Rule
) -> tuple[SplitRows, int]:
    """Drop the rows that overlap a test row, or a validation row without being one, and count them.

    `extents` (N, 2) holds where each row begins, and where the next after it would.
    """
    if extents is None or isinstance(rule, Unscored):  # whose validation rows are a mere sample
        return splits, 0
    validation = splits.validation[~_overlap(extents[splits.validation], extents[splits.test])]
    held = extents[torch.cat([validation, splits.test])]
    is_kept = torch.isin(splits.train, validation) | ~_overlap(extents[splits.train], held)
    before, after = torch.cat([splits.train, splits.validation]), splits.train[is_kept]
    dropped = len(before.unique()) - len(torch.cat([after, validation]).unique())
    return replace(splits, train=after, validation=validation), dropped


def _overlap(own: Tensor, others: Tensor) -> Tensor:
    """(N,) true where more of `others` have begun before a row's end than ended by its start."""
    starts, ends = others.T.contiguous().sort().values
    first, last = own.T.contiguous()
    return torch.searchsorted(starts, last) > torch.searchsorted(ends, first, right=True)


def _unchained(groups: Tensor | None, links: Tensor | None) -> Tensor | None:
    """Groups joined by `links`, unless those chain much of the data, as a blank tile would."""
    units = joined(groups, links)
    if groups is None or links is None or units is None:
        return units
    largest, before = (int(one.unique(return_counts=True)[1].max()) for one in (units, groups))
    return groups if largest > max(LARGEST_CHAIN * len(units), 2 * before) else units


def _item_rule(table: Table, copies: Tensor | None, may_chain: bool) -> Rule:
    """Groups, positives and copies each stay in one split. With only times, the latest leave."""
    train = torch.where(table.splits == SplitName.TRAIN)[0]
    trained, positives = classes_in(table.labels, train), table.positives
    # Times that were named outrank groups that were found: the latest groups then leave.
    are_groups_named = table.groups is not None and not table.has_found_groups
    is_by_time = table.times is not None and not are_groups_named
    if positives is table.labels or (
        is_by_time and positives is not None and len(positives[train].unique()) < FEWEST_GROUPS
    ):
        positives = None
    units = (joined if may_chain else _unchained)(joined(table.groups, positives), copies)
    whole = torch.arange(len(table)) if units is None else units
    if table.times is not None and is_by_time and positives is None:
        return Latest(units=whole, times=table.times, how="the latest rows")
    how = "from each class" if table.groups is None and positives is None else "in whole groups"
    how = f"held out {how}, with {{seed}}"
    if len(trained) < 2:
        return WholeUnits(units=whole, how=how)
    return ByClass(labels=table.labels, trained=trained, units=units, how=how)


def _pair_rule(table: Table, copies: Tensor | None, same_items: bool) -> Rule:
    """A query leaves with all its pairs, but a user keeps some to be learned from."""
    groups, times, query = table.groups, table.times, table.column
    if not query.modality.is_identifier:
        mirrors = (table.identities(1), table.identities(0)) if same_items else None
        how = f"whole {'queries' if groups is None else 'groups'}, held out with {{seed}}"
        side = 0 if copies is None else held_out_side(table)
        if table.numbers is None:
            return LowestHashes(units=table.identities(side), mirrors=mirrors, how=how)
        queries = table.of_rows(first_copies(query.identities))
        if copies is not None:
            queries = first_copies(_unchained(copies, queries))  # type: ignore[arg-type]
        if groups is None and times is not None:
            return Latest(units=queries, mirrors=mirrors, times=times, how="the latest queries")
        return WholeUnits(units=joined(queries, groups), mirrors=mirrors, how=how)

    assert table.numbers is not None
    (owners, others), width = table.numbers, len(table.columns[1])
    if same_items:  # an edge is one unit, whichever way round it is listed
        identities = torch.cat([column.identities for column in table.columns])
        joint = identities.unique(return_inverse=True)[1]
        owners, others = torch.stack([joint[owners], joint[len(query) :][others]]).sort(0).values
        width += len(query)
    units, each = owners * width + others, literal(query.heading)
    if groups is not None:
        return WholeUnits(units=joined(units, groups), how="whole groups, held out with {seed}")
    if times is not None:
        return Latest(units=units, times=times, owners=owners, how=f"the latest of each {each}")
    how = f"some pairs of each {each}, held out with {{seed}}"
    return SomeOfEach(units=units, owners=owners, how=how)
