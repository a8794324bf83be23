"""From a table to the splits that a run trains and tests on."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from contrastive.data.cache import cache_directory
from contrastive.data.columns import Column, Options
from contrastive.data.description import check_learnable, description, learning_warnings
from contrastive.data.notices import printable, report_skipped
from contrastive.data.options import checked_options
from contrastive.data.sources.pairs import DescribedIds
from contrastive.data.split import Relatives, Side, Split
from contrastive.data.splits.building import make_splits
from contrastive.data.splits.leaks import Ties, with_implied_roles
from contrastive.data.splits.recorded import Recalled, Record, make_record, trained_on
from contrastive.data.splits.rules import determines, joined, mask_of
from contrastive.data.splits.splitter import (
    SplitRows,
    Splitter,
    is_scored,
    row_copies,
    split_rule,
)
from contrastive.data.table import POSITIVES_RULES, ROLES, SplitName, Table
from contrastive.data.targets import with_task
from contrastive.errors import UserError
from contrastive.modality import as_table
from contrastive.recipe import Facts, Recipe, recipe_for
from contrastive.runtime.terminal import say, warn

MOST_TEST_PAIRS = 50_000
FEWEST_CACHED = 1_000  # rows, from which on a frozen encoder's features are worth a file


@dataclass
class Data:
    """A table's usable rows, divided into train, validation and test splits."""

    table: Table  # with its columns loaded, and -1 as the split of each row that cannot be used
    train: Split  # all rows to train on, with all their labels
    validation: Split  # of one column, it may be part of `train`
    test: Split  # may be empty
    chosen: SplitRows
    split_seed: int
    recorded: Record | None = None  # of the run that this one starts from
    warnings: list[str] = field(default_factory=list)  # of what may be other than was meant
    notes: list[str] = field(default_factory=list)  # on how the splits were mended
    mends: bool = True  # whether leaks were mended
    supervision: str | None = None  # "labels" or "positives", once a model trains on those
    cache: Path | None = None  # the folder in which a frozen encoder's features may be kept
    log_q: bool | str = "auto"  # these three are as in `load_data`
    match_copies: bool = True
    max_queries: int | str | None = "auto"

    @property
    def splits(self) -> dict[str, Split]:
        return {"train": self.train, "validation": self.validation, "test": self.test}

    @property
    def column(self) -> Column:
        return self.train.column

    @property
    def classes(self) -> list[str]:
        return self.table.classes

    @property
    def task(self) -> str:
        return self.table.task

    @property
    def outputs(self) -> list[str]:
        """What each column of a probe is for: the classes, the tags or the one number."""
        return list(self.table.target_names) or self.classes

    @cached_property
    def target_scale(self) -> tuple[float, float]:
        """The mean and deviation of the numbers to predict in `fit`; 0 and 1 for other labels."""
        if self.task != "regression":
            return 0.0, 1.0
        values = self.fit.targets[self.fit.labels >= 0].double()
        return values.mean().item(), values.std(correction=0).item() or 1.0

    def standardised(self, targets: Tensor) -> Tensor:
        mean, deviation = self.target_scale
        return (targets - mean) / deviation if self.task == "regression" else targets

    @property
    def origins(self) -> dict[str, str]:
        """Where each split came from, in words."""
        return self.chosen.origins

    @property
    def skipped(self) -> dict[str, str]:
        """The items that could not be read, each with the cause."""
        return {name: cause for one in self.table.columns for name, cause in _skipped(one).items()}

    @property
    def has_positives(self) -> bool:
        """Whether a column says which rows are positives."""
        return self.table.positives is not None

    @cached_property
    def validation_ids(self) -> Tensor:
        """Where in `train` any validation rows are. Training must not see their labels."""
        return mask_of(len(self.table), self.validation.rows)[self.train.rows].nonzero()[:, 0]

    @cached_property
    def fit(self) -> Split:
        """`train` without `validation`."""
        if not len(self.validation_ids):
            return self.train
        return self.train.subset(~mask_of(len(self.train), self.validation_ids))

    @cached_property
    def fingerprint(self) -> str:
        """Follows the items, labels and splits, not the files' format, place or dates."""
        return _fingerprint(self.table, list(self.splits.values()))

    def all_rows(self) -> Split:
        """The rows of all splits, in the table's order."""
        splits = self.splits.values()
        rows, first = np.unique(torch.cat([one.rows for one in splits]), return_index=True)
        sides = [
            Side(column, torch.cat([one.sides[side].numbers for one in splits])[first])
            for side, column in enumerate(self.train.columns)
        ]
        return Split(sides, torch.from_numpy(rows), self.train.fields, self.train.by_row)

    def only(self, split: Split, number: int) -> Split:
        """The pairs of a split that are in the table's set of this number, with its corpus."""
        one, qrels = self.table.sets[number], split.qrels
        pairs = split.subset(split.sets == number)
        # The splits number their items anew.
        queries, keys = (column.order.argsort() for column in self.train.columns)  # type: ignore[union-attr]
        corpus, same = one.corpus, one.same_ids
        if corpus is not None and split.corpus is not None:  # which lacks the unreadable keys
            corpus = keys[corpus][torch.isin(keys[corpus], split.corpus)]
        same = None if same is None else torch.stack([queries[same[0]], keys[same[1]]])
        pairs = replace(pairs, corpus=corpus, same_ids=same)
        if one.has_scores and qrels is not None:
            return replace(pairs, qrels=qrels.subset(qrels.sets == number))
        fields = {name: values for name, values in split.fields.items() if name != "score"}
        return replace(pairs, qrels=None, fields=fields)

    def of_set(self, number: int) -> "Data":
        """With only the pairs of one of the table's sets."""
        train, validation, test = (self.only(split, number) for split in self.splits.values())
        return replace(self, train=train, validation=validation, test=test, warnings=[])

    def training_items(self, role: str = ROLES[0]) -> Any:
        """The distinct training items, or those of "query" or "key", to build an encoder from."""
        column = (side := self.train.side(role)).column
        items = column[side.counts().nonzero()[:, 0]]
        return items if column.catalogue is None else DescribedIds(items, column.catalogue)

    def correction(self, role: str) -> Tensor | None:
        """The log q of a column's items, where training on pairs subtracts it."""
        side = self.train.side(role)
        wanted = side.column.modality.is_identifier if self.log_q == "auto" else self.log_q
        return side.log_q() if wanted else None

    def supervise(self, uses_labels: bool) -> None:
        """Note that a model trains on `train`, for the record and for the scores."""
        table, is_known = self.table, self.table.labels >= 0
        if table.positives is not None and is_known.any():
            both = table.labels[is_known], table.positives[is_known]
            uses_labels |= determines(*both) and determines(*reversed(both))
        self.supervision = "labels" if uses_labels else "positives" if self.has_positives else None

    @property
    def has_trained_on_labels(self) -> bool:
        """Whether the encoder had all of `train`'s, so that no probe of it is one of few labels."""
        if self.supervision != "labels" and (self.recorded or {}).get("supervision") == "labels":
            checksums = self.table.checksums[self.train.rows.numpy()]
            return self.mends and np.isin(checksums, trained_on(self.recorded)).mean() > 0.01
        return self.mends and self.supervision == "labels"

    def fitted(self) -> np.ndarray:
        """The checksums, ascending, of the items on which a probe's agreement would be too high."""
        held = (
            [self.test.rows] if len(self.validation_ids) else [self.test.rows, self.validation.rows]
        )
        is_fitted = (self.table.labels >= 0) & ~mask_of(len(self.table), *held)
        earlier = self.recorded if (self.recorded or {}).get("supervision") else None
        checksums = self.table.checksums[is_fitted.numpy()].astype(np.int64)
        return np.union1d(checksums, trained_on(earlier))

    def record(self) -> dict[str, Any]:
        """The splits as plain values for JSON. Rows are listed by path, or else by position."""
        table, train, checksums = self.table, self.chosen.train.numpy(), self.table.checksums
        names = "fingerprint", "split_seed", "classes", "skipped", "notes"
        facts = {name: getattr(self, name) for name in names}
        kinds = self.supervision, (self.recorded or {}).get("supervision")
        facts["supervision"] = min(filter(None, kinds), default=None)  # "labels" comes first
        trained = [trained_on(self.recorded), checksums[train]]
        if table.has_pairs:
            facts["columns"] = {
                role: {"heading": column.heading, "kind": column.kind, "items": len(column)}
                for role, column in zip(ROLES, self.train.columns, strict=True)
            }
            for side, column in enumerate(table.columns):
                if not column.modality.is_identifier:
                    trained.append(table.of_rows(column.checksums, side)[train])
        return facts | make_record(table, self.chosen, checksums, trained)


def facts_of_table(table: Table) -> Facts:
    """What the recipe may know of the data."""
    is_scored = table.has_pairs and table.scores is not None and table.min_score is None
    return Facts(
        pairs=table.has_pairs,
        items=table.training_rows,
        scored=is_scored,
        positives=table.positives is not None,
        neighbours=table.positives_rule == "neighbours",
        open_positives=table.positives is None and table.positives_rule is None,
    )


def recipe_of(table: Table) -> Recipe:
    """The defaults for this data, while the encoder is not known."""
    return recipe_for(facts := facts_of_table(table), table.column.modality.layers(facts))


def load_data(
    source: Any,
    *,
    test_fraction: float | None = None,
    validation_fraction: float | None = None,
    split_seed: int = 0,
    subset: float | None = None,
    leaks: str = "mend",
    task: str = "auto",
    positives: str | None = None,
    recorded: Record | None = None,
    recorded_splits: bool = True,
    encoders: Sequence[Any] = (),
    log_q: bool | str = "auto",
    match_copies: bool = True,
    share_towers: bool = False,
    max_queries: int | str | None = "auto",
    trains: bool = True,
    all_test: bool = False,
    **options: Any,
) -> Data:
    """Decode, cache and split the rows of a source or a torch Dataset, and print what was found.

    Args:
        task: what the labels are: "classification", "regression" or "multilabel".
        positives: "neighbours" or "none", for a source that has no column of them.
        subset: a fraction or a number of the training rows. The other splits stay whole.
        leaks: "mend" keeps copies, groups and the future out of training, and refuses where it
            cannot. "keep" takes the rows and the splits as they come.
        recorded: an earlier run's `Data.record()`, whose training rows are not tested on. With
            `recorded_splits`, its test and validation splits are kept, even if rows were added.
        encoders: one for each column, or None where it is not built yet. It gives `image_size`
            its default, and tells which texts have the same tokens.
        log_q: whether training on pairs corrects for popularity; "auto" does for ids.
        match_copies: whether items with one content, such as texts with the same tokens, are
            split as one, and are never each other's negatives in a shared tower.
        share_towers: whether two columns of ids name the same things.
        max_queries: beyond this many, a sample of the queries is scored. See `Ranking.of`.
        trains: whether there must be rows to train on. With `all_test`, every row is tested.
        options: how items are read and kept: `image_size`, `channels`, `range`, `cache`,
            `cache_dir`, `max_unreadable`, `passage`, and the number of DataLoader `workers`.
    """
    table, reading = as_table(source), checked_options(options)
    if positives is not None and table.positives is None:
        if positives not in POSITIVES_RULES:
            raise UserError(
                f"data.positives is {positives!r}, and {table.title} has no such column. Use "
                "neighbours or none, or list the items in a table and use data=table."
            )
        table = table.changed(positives_rule=positives)
    splitter = _splitter(table, test_fraction, validation_fraction, split_seed)
    if log_q != "auto" and not isinstance(log_q, bool):
        raise UserError(f"data.log_q is {log_q!r}. Use auto, true or false.")
    if max_queries not in ("auto", None) and (type(max_queries) is not int or max_queries < 2):
        raise UserError(f"data.max_queries is {max_queries!r}. Use auto, null, or 2 or more.")
    is_share = isinstance(subset, float) and 0 < subset <= 1
    if not (subset is None or is_share or (type(subset) is int and subset >= 2)):
        raise UserError(
            f"data.subset is {subset!r}. Use a fraction such as 0.1, or 2 or more rows."
        )
    if leaks not in ("mend", "keep"):
        raise UserError(f"data.leaks is {leaks!r}. Use mend or keep.")
    _check_size(table, trains)
    table = with_implied_roles(table) if (mends := leaks == "mend") else table
    for side, column in enumerate(table.columns):
        table = column.modality.divided(table, side, encoders[side] if encoders else None, reading)
    table = with_task(_loaded(table, encoders, reading, match_copies), task)
    _check_size(table, trains, is_loaded=True)
    if all_test:
        if any(column.modality.is_identifier for column in table.inputs):
            raise UserError(
                "Ids are ranked among the training rows' items, and all_rows=true leaves no such "
                "rows. Drop it, and put the rows to score in test.csv beside train.csv."
            )
        table = table.changed(splits=table.splits.where(table.splits < 0, SplitName.TEST))
        recorded = None

    is_shared = (share_towers and match_copies) or not table.column.modality.is_identifier
    same_items = table.has_pairs and table.column.kind == table.columns[1].kind and is_shared
    cache, ties = cache_directory(reading["cache_dir"]), Ties(table)
    if mends and is_scored(table):
        ties = Ties.of(table, same_items, match_copies, cache)
    if (numbers := table.set_numbers) is not None:
        sets = {one.name: numbers == number for number, one in enumerate(table.sets)}
        splitter = replace(splitter, sets=sets)
    copies = row_copies(table)
    rule = split_rule(table, joined(copies, ties.copies), same_items, may_chain=not mends)
    relatives = ties.relatives(rule.units) if mends else Relatives()

    def served(whole: SplitRows) -> tuple[SplitRows, list[str], list[Split]]:
        chosen, notes = ties.mended(whole, splitter, rule, trains)
        chosen = chosen.with_subset(subset, split_seed)
        splits = make_splits(table, chosen, copies)
        return chosen, notes, [replace(split, all_relatives=relatives) for split in splits]

    chosen, notes, splits = served(fresh := splitter.split(table.splits, rule))
    if recorded and recorded["fingerprint"] != _fingerprint(table, splits):
        recalled = Recalled(
            recorded, table, table.checksums, splitter, rule, mends, recorded_splits
        )
        seen, wanted = ties.seen(trained_on(recorded), same_items), len(chosen.test)
        whole, changes = recalled.splits(fresh, seen)
        chosen, notes, splits = served(whole)
        if recorded["fingerprint"] != _fingerprint(table, splits):  # so the run is not resuming
            whole, more = recalled.unseen(whole, seen, wanted)
            (chosen, notes, splits), changes = served(whole), changes + more
        notes += changes
    train, validation, test = splits
    table.training_rows = len(train)  # on the copy that `_loaded` made
    if trains and table.has_pairs and len(train) < 2:
        remedy = "Add more" if table.min_score is None else "Add more, or lower data.min_score"
        raise UserError(f"{table.title} leaves {len(train)} pairs to train on. {remedy}.")

    is_cached = reading["cache"] == "auto" and len(table) >= FEWEST_CACHED
    is_cached |= reading["cache"] == "disk"
    data = Data(
        *(table, train, validation, test, chosen, split_seed, recorded),
        warnings=list(table.warnings),
        notes=notes,
        mends=mends,
        cache=cache if is_cached else None,
        log_q=log_q,
        match_copies=match_copies,
        max_queries=max_queries,
    )
    if data.has_positives and len(data.validation_ids):
        chosen.origins["validation"] = "part of train, but not trained on"
    say(printable("\n".join(description(table, data.splits, chosen, notes))))
    if len(chosen.train):
        check_learnable(table, data.fit, is_strict=mends and trains)
        data.warnings += learning_warnings(table, data.splits)
    data.warnings = list(dict.fromkeys(map(printable, data.warnings)))
    for warning in data.warnings:
        warn(warning)
    return data


def _splitter(table: Table, test: float | None, validation: float | None, seed: int) -> Splitter:
    """Validation items are trained on, without their labels. Validation pairs never are."""
    recipe = recipe_of(table)
    test = recipe.test_fraction if test is None else test
    validation = recipe.validation_fraction if validation is None else validation
    if table.has_pairs:
        return Splitter(test, validation, seed, table.noun, False, MOST_TEST_PAIRS)
    return Splitter(test, validation, seed, table.noun)


def _loaded(table: Table, encoders: Sequence[Any], options: Options, match_copies: bool) -> Table:
    """With its columns decoded, and without the rows and keys whose item cannot be read."""
    columns, splits = [], table.splits
    for side, given in enumerate(table.columns):
        column = given.loaded(encoders[side] if encoders else None, options)
        if not match_copies and given.contents is None:  # only equal cells are one item
            column = replace(column, contents=given.checksums)
        noun, most = column.modality.plural, options["max_unreadable"]
        report_skipped(_skipped(column), len(column), noun, most)
        is_bad = mask_of(len(column), torch.tensor([*column.skipped]).long())
        splits = splits.masked_fill(table.of_rows(is_bad, side), -1)
        columns.append(column)
    hard, corpus = table.negatives, table.corpus  # which are in the last column
    hard = None if hard is None else hard[:, ~is_bad[hard[1]]]
    corpus = None if corpus is None else corpus[~is_bad[corpus]]
    return table.changed(columns=columns, splits=splits, negatives=hard, corpus=corpus)


def _skipped(column: Column) -> dict[str, str]:
    return {column.names[number]: cause for number, cause in sorted(column.skipped.items())}


def _check_size(table: Table, trains: bool, is_loaded: bool = False) -> None:
    count = int((table.splits == SplitName.TRAIN if trains else table.splits >= 0).count_nonzero())
    if table.has_pairs and count < 2:
        raise UserError(
            f"{table.title} has {count} usable training pairs in {len(table):,} rows. Add two or "
            f"more with both {' and '.join(column.heading for column in table.columns)}."
        )
    if count == 0 and is_loaded:
        raise UserError(
            f"No training {table.column.kind} can be read, which leaves nothing to train on. Fix "
            "or replace the files."
        )
    if count == 0:
        raise UserError(f"{table.title} has no training {table.noun}. Add some, or a train split.")


def _fingerprint(table: Table, splits: Sequence[Split]) -> str:
    """Checkpoints hold it, so what goes into it, and in which order, is a stored format."""
    if table.has_pairs:
        digest = hashlib.sha256("".join(column.digest for column in splits[0].columns).encode())
        for pairs in splits:
            parts = [pairs.query.numbers, pairs.key.numbers]
            parts.append(pairs.negatives_of(torch.arange(len(pairs))))
            more = [pairs.corpus, None if pairs.qrels is None else pairs.qrels.scores]
            more.append(pairs.sets if table.sets else None)
            for numbers in (*parts, *(part for part in more if part is not None)):
                digest.update(len(numbers).to_bytes(8))
                digest.update(numbers.contiguous().numpy().data)
        return digest.hexdigest()[:32]
    digest, checksums = hashlib.sha256(ascii(table.classes).encode()), table.checksums
    times = None if table.within is None else table.times
    for rows in (split.rows for split in splits):
        digest.update(len(rows).to_bytes(8))
        digest.update(checksums[rows.numpy()].data)
        for values in (table.labels, table.positives, times, table.targets):
            digest.update(b"" if values is None else values[rows].numpy().data)
    return digest.hexdigest()[:32]
