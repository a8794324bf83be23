"""From a table of pairs to the splits that a run trains and tests on."""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from contrastive.data.columns import Column
from contrastive.data.listing import Split
from contrastive.data.notices import printable, report_skipped
from contrastive.data.options import cache_directory, checked_options
from contrastive.data.pairs.catalogue import Catalogue, DescribedIds
from contrastive.data.pairs.checks import column_warnings, description, leaks
from contrastive.data.pairs.corpus import read_corpus
from contrastive.data.pairs.history import list_modality, times_of, with_histories
from contrastive.data.pairs.pair_set import ROLES, PairSet
from contrastive.data.pairs.rows import PairRows, paired
from contrastive.data.pairs.scores import checked_min_score
from contrastive.data.shards.pairs import ShardRows, stay_in_shards
from contrastive.data.splits.choosing import Splits, Splitter
from contrastive.data.splits.recorded import Recalled, Record, make_record, trained_on
from contrastive.data.tables.table import TableReader
from contrastive.errors import UserError
from contrastive.runtime.terminal import say, warn

MAX_TEST = 50_000
FEWEST_CACHED = 1_000  # pairs, from which on a frozen encoder's features are worth a file
USUAL_HEADINGS = {"split": ["split"]}  # a `label` beside two columns seldom holds classes


@dataclass(frozen=True)
class PairData:
    """A table's usable pairs, in splits that share their two columns."""

    train: PairSet
    validation: PairSet  # may be empty
    test: PairSet  # may be empty
    rows: PairRows
    chosen: Splits
    split_seed: int
    warnings: list[str]
    log_q: bool | str = "auto"  # whether training corrects for popularity; "auto" does for ids
    cache: Path | None = None  # the folder in which a frozen encoder's features may be kept
    matches_copies: bool = True  # whether an item is known by its content, in either column
    recorded: Record | None = None  # of the run that this one starts from
    max_queries: int | str | None = "auto"  # see `Ranking.of`

    @property
    def source(self) -> Any:
        return self.rows.listing

    @property
    def title(self) -> str:
        return self.rows.listing.title

    @property
    def root(self) -> Path | None:
        return self.rows.listing.root

    @property
    def origins(self) -> dict[str, str]:
        return self.chosen.origins

    @property
    def splits(self) -> dict[str, PairSet]:
        return {"train": self.train, "validation": self.validation, "test": self.test}

    @property
    def fingerprint(self) -> str:
        """Follows the items, pairs and splits, not the file's format, place or date."""
        return _fingerprint(list(self.splits.values()))

    def correction(self, role: str) -> Tensor | None:
        """The log q of a column's items, where training subtracts it."""
        is_auto = self.log_q == "auto"
        wanted = self.train.side(role)[0].modality.is_identifier if is_auto else self.log_q
        return self.train.log_q(role) if wanted else None

    def training_items(self, role: str) -> Any:
        """The distinct training items of "query" or "key", such as an id table is built from."""
        column = self.train.side(role)[0]
        items = column[self.train.counts(role).nonzero()[:, 0]]
        return items if column.catalogue is None else DescribedIds(items, column.catalogue)

    def check_shared_tower(self) -> None:
        """Warn of the leaks that there are only if one tower reads both columns."""
        for warning in leaks(self.rows, self.chosen, same_items=True):
            if warning not in self.warnings:
                self.warnings.append(warning)
                warn(warning)

    def record(self) -> dict[str, Any]:
        """Plain values for JSON. Members are rows of the table, from 0 and without the header."""
        checksums, train, columns = self.rows.checksums, self.chosen.train.numpy(), {}
        trained = [trained_on(self.recorded), checksums[train]]
        for role, column in zip(ROLES, self.train.columns, strict=True):
            columns[role] = {"heading": column.heading, "kind": column.kind, "items": len(column)}
            if not self.rows.pairs.side(role)[0].modality.is_identifier:
                trained.append(self.rows.of_rows(role, "checksums")[train])
        facts = {"fingerprint": self.fingerprint, "split_seed": self.split_seed, "columns": columns}
        return facts | make_record(self.source, self.chosen, "pairs", checksums, trained)


def load_pairs(
    table: TableReader,
    *,
    query_kind: str = "auto",
    key_kind: str = "auto",
    test_fraction: float = 0.1,
    validation_fraction: float = 0.05,
    split_seed: int = 0,
    log_q: bool | str = "auto",
    match_copies: bool = True,
    share_towers: bool = False,
    history: bool = False,
    catalogue: Catalogue | None = None,
    max_queries: int | str | None = "auto",
    unknown_labels: Sequence[object] | None = None,
    na_filter: bool | str = "auto",
    min_score: float | None = None,
    corpus: str | os.PathLike[str] | None = None,
    trains: bool = True,
    all_test: bool = False,
    recorded: Record | None = None,
    encoder_for: Callable[[str, Column], Any] = lambda role, column: None,
    **options: Any,
) -> PairData:
    """Understand, number and split a table's pairs, and print what was found.

    Args:
        match_copies: whether items with one content, such as texts with the same tokens, are
            split as one, and are never each other's negatives in a shared tower.
        share_towers: whether two columns of ids name the same things.
        history: whether the queries are users, each of whom is read as their earlier keys.
        catalogue: the features of the keys, which are ids.
        max_queries: beyond this many, a sample of the queries is scored. See `Ranking.of`.
        na_filter: as in `TableItems`.
        min_score: rows with a lower score are no matches, but hard negatives of their query.
        corpus: a table of more keys, against which queries are ranked too.
        trains: whether there must be pairs to train on. With `all_test`, every pair is tested.
        encoder_for: gives a role's encoder, or None if it is not built yet.
        options: as in `load_data`, such as `image_size` and `cache`.
    """
    splitter = Splitter(test_fraction, validation_fraction, split_seed, "pairs", False, MAX_TEST)
    checked, kinds = checked_options(options), (query_kind, key_kind)
    if log_q != "auto" and not isinstance(log_q, bool):
        raise UserError(f"data.log_q is {log_q!r}. Use auto, true or false.")
    if max_queries not in ("auto", None) and (type(max_queries) is not int or max_queries < 2):
        raise UserError(f"data.max_queries is {max_queries!r}. Use auto, null, or 2 or more.")
    if not isinstance(history, bool):
        raise UserError(f"data.history is {history!r}. Use true or false.")

    def load(role: str, column: Column) -> Column:
        by_cell = {} if match_copies else {"contents": column.checksums}
        as_lists = replace(column, modality=list_modality(column)) if history else column
        encoder = encoder_for(role, as_lists if role == "query" else column)
        column = replace(column.loaded(encoder, checked), **by_cell)
        skipped = {column.names[number]: cause for number, cause in sorted(column.skipped.items())}
        report_skipped(skipped, len(column), column.modality.plural, checked["max_unreadable"])
        return column

    def sets_of(splits: Splits) -> list[PairSet]:
        sets = rows.sets(splits)
        return with_histories(sets, times_of(rows.listing)) if history else sets

    table.min_score, table.trains = checked_min_score(table, min_score), trains
    if corpus is not None:
        table.corpus = [*table.corpus, *read_corpus(corpus, table.heading("key"))]
    if not (history or catalogue) and stay_in_shards(table, kinds):
        rows: PairRows = ShardRows.read(table, kinds, load, unknown_labels, na_filter)
    else:
        rows = PairRows.read(table, kinds, load, unknown_labels, na_filter, catalogue)
    if history:  # so the latest are held out
        rows.listing.times = times_of(rows.listing)
    if all_test:
        rows, recorded = replace(rows, given=rows.given.where(rows.given < 0, Split.TEST)), None
    query, key = rows.pairs.columns
    is_shared = (share_towers and match_copies) or not query.modality.is_identifier
    rule = rows.rule(same_items := query.kind == key.kind and is_shared)
    splits, warnings = splitter.split(rows.given, rule), list(rows.listing.warnings)
    sets = sets_of(splits)
    if recorded and recorded["fingerprint"] != _fingerprint(sets):
        checksums = [rows.of_rows(role, "checksums") for role in ROLES]
        parts = [paired(*checksums[::-1])] * same_items
        parts += [] if query.modality.is_identifier else checksums[:1]
        recalled = Recalled(recorded, rows.listing, rows.given, rows.checksums, splitter, rule)
        splits, changes = recalled.splits(splits, *parts)
        sets, warnings = sets_of(splits), warnings + changes
    if trains and len(sets[0]) < 2:
        remedy = "Add more" if table.min_score is None else "Add more, or lower data.min_score"
        raise UserError(f"{table.title} leaves {len(sets[0])} pairs to train on. {remedy}.")

    named = dict(zip(splits.named(), sets, strict=True))
    say(printable("\n".join(description(rows, named, splits))))
    if len(splits.train):
        warnings += [*column_warnings(named), *leaks(rows, splits, same_items)]
    for warning in (warnings := list(map(printable, warnings))):
        warn(warning)
    is_cached = checked["cache"] == "auto" and len(rows.given) >= FEWEST_CACHED
    cache = (
        cache_directory(checked["cache_dir"]) if is_cached or checked["cache"] == "disk" else None
    )
    train, validation, test = sets
    facts = split_seed, warnings, log_q, cache, match_copies, recorded, max_queries
    return PairData(train, validation, test, rows, splits, *facts)


def _fingerprint(sets: Sequence[PairSet]) -> str:
    digest = hashlib.sha256((sets[0].query.digest + sets[0].key.digest).encode())
    for pairs in sets:
        hard = pairs.negatives_of(torch.arange(len(pairs)))
        more = [pairs.corpus, None if pairs.judged is None else pairs.judged.scores]
        for numbers in (pairs.query_ids, pairs.key_ids, hard, *(x for x in more if x is not None)):
            digest.update(len(numbers).to_bytes(8))
            digest.update(numbers.contiguous().numpy().data)
    return digest.hexdigest()[:32]
