"""A table's rows as pairs of numbered items, before they are split."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from contrastive.data.columns import Column
from contrastive.data.listing import Listing, Split
from contrastive.data.pairs.catalogue import Catalogue
from contrastive.data.pairs.pair_set import ROLES, PairSet
from contrastive.data.pairs.scores import matches_of
from contrastive.data.splits.choosing import Splits
from contrastive.data.splits.leaks import literal
from contrastive.data.splits.rules import (
    Latest,
    Rule,
    SomeOfEach,
    WholeUnits,
    first_copies,
    joined,
    mask_of,
)
from contrastive.data.tables.header import heading_key
from contrastive.data.tables.listing import TableListing
from contrastive.data.tables.numbering import Numbering, empty_rows, spread_lists
from contrastive.data.tables.table import TableReader
from contrastive.errors import UserError
from contrastive.runtime.terminal import warn

Load = Callable[[str, Column], Column]  # a role and its column -> the column, loaded
MIXER = np.int64(-0x61C8864680B583EB)  # odd, so that multiplying by it loses nothing
SCORE_HEADING = re.compile(
    r".*(score|label|similarity|relevance)s?|sim|rel|quality|is(dup|match).*"
)
SCORE = re.compile(r"[-+.,\de]++|true|false|yes|no|entailment|neutral|contradiction", re.IGNORECASE)


@dataclass(frozen=True)
class PairRows:
    """All N rows of a table, usable or not."""

    listing: Listing
    pairs: PairSet
    given: Tensor  # (N,) each row's `Split` in the table, or -1 if it cannot be used
    table: TableReader | None = None

    @classmethod
    def read(
        cls,
        table: TableReader,
        kinds: Sequence[str],
        load: Load,
        unknown_labels: Any = None,
        na_filter: bool | str = "auto",
        catalogue: Catalogue | None = None,
    ) -> Self:
        for role, kind in zip(ROLES, kinds, strict=True):
            spread_lists(table, role, kind)
        listing = TableListing(table, unknown_labels)
        queries, keys = (
            Numbering(table, *side, na_filter) for side in zip(ROLES, kinds, strict=True)
        )
        negatives = keys.negatives() if table.has("negatives") else None
        corpus = keys.corpus() if table.corpus else None
        is_empty = (queries.ids < 0) | (keys.ids < 0)
        given = listing.splits.masked_fill(is_empty, -1)
        check_size(table, given)
        listing.warnings += empty_rows(table, is_empty, *ROLES)
        unused = table.unused()
        listing.warnings += [] if table.has("score") else _ignored_scores(unused)
        if not queries.modality.is_identifier:  # a user's rows are in every split, by design
            listing.look_for_groups(unused)
        query, key = load("query", queries.column()), load("key", _key_column(keys, catalogue))
        bad_query, bad_key = (
            mask_of(len(c), torch.tensor([*c.skipped]).long()) for c in (query, key)
        )
        given = given.masked_fill(bad_query[queries.ids] | bad_key[keys.ids], -1)
        check_size(table, given)
        negatives = None if negatives is None else negatives[:, ~bad_key[negatives[1]]]
        rows = torch.arange(len(given))
        extras = listing.extras(rows) | ({"label": listing.labels} if listing.classes else {})
        corpus = None if corpus is None else corpus[~bad_key[corpus]]
        pairs = PairSet(query, key, queries.ids, keys.ids, rows, negatives, extras, corpus)
        return cls(listing, pairs, given, table)

    @property
    def checksums(self) -> np.ndarray:
        """(N,) of each pair, whatever encoder reads it."""
        return paired(*(self.of_rows(role, "checksums") for role in ROLES))

    def of_rows(self, role: str, what: str = "identities") -> Any:
        """(N,) the `identities` or `checksums` of each row's query or key."""
        column, numbers = self.pairs.side(role)
        return getattr(column, what)[numbers.numpy()]

    def rule(self, same_items: bool) -> Rule:
        """What is held out together. `same_items` says that a key may also be a query."""
        pairs, groups, times = self.pairs, self.listing.groups, self.listing.times
        if not pairs.query.modality.is_identifier:
            queries = first_copies(pairs.query.identities)[pairs.query_ids]
            mirrors = (self.of_rows("key"), self.of_rows("query")) if same_items else None
            if groups is None and times is not None:
                return Latest(units=queries, mirrors=mirrors, times=times, how="the latest queries")
            how = f"whole {'queries' if groups is None else 'groups'}, held out with {{seed}}"
            return WholeUnits(units=joined(queries, groups), mirrors=mirrors, how=how)  # type: ignore[arg-type]

        owners, others, width = pairs.query_ids, pairs.key_ids, len(pairs.key)
        if same_items:  # an edge is one unit, whichever way round it is listed
            as_query, as_key = pairs.joint_numbers()
            ends = torch.stack([as_query[owners], as_key[others]])
            owners, others, width = *ends.sort(0).values, len(pairs.query) + width
        units, each = owners * width + others, literal(pairs.query.heading)
        if groups is not None:
            return WholeUnits(units=joined(units, groups), how="whole groups, held out with {seed}")  # type: ignore[arg-type]
        if times is not None:
            return Latest(units=units, times=times, owners=owners, how=f"the latest of each {each}")
        how = f"some pairs of each {each}, held out with {{seed}}"
        return SomeOfEach(units=units, owners=owners, how=how)

    def sets(self, splits: Splits) -> list[PairSet]:
        """The splits' pairs, numbered again so that training's items are 0, 1, 2 and so on.

        A bank then has a row for each of them, and for no other.
        """
        pairs, least = self.pairs, self.table.min_score if self.table is not None else None
        train = matches_of(pairs.subset(splits.train), least)
        orders = [(train.counts(role) == 0).byte().argsort(stable=True) for role in ROLES]
        query, key = pairs.query.selected(orders[0]), pairs.key.selected(orders[1])
        new_query, new_key = (order.argsort() for order in orders)
        hard = pairs.negatives
        hard = None if hard is None else torch.stack([hard[0], new_key[hard[1]]])
        numbers = new_query[pairs.query_ids], new_key[pairs.key_ids]
        corpus = None if pairs.corpus is None else new_key[pairs.corpus]
        whole = PairSet(query, key, *numbers, pairs.rows, hard, pairs.extras, corpus)
        return [matches_of(whole.subset(rows), least) for rows in splits.named().values()]


def _key_column(keys: Numbering, catalogue: Catalogue | None) -> Column:
    """With a catalogue, it also has the ids that no pair holds."""
    if catalogue is None:
        return keys.column()
    if not keys.modality.is_identifier:
        raise UserError(
            f"data.features describes ids, but {keys.heading} holds {keys.modality.plural}. Set "
            "data.key_kind=id, or drop data.features."
        )
    if 2 * (lacking := len(keys.numbers.keys() - set(catalogue.ids))) > len(keys.numbers):
        warn(
            f"{lacking:,} of the {len(keys.numbers):,} ids under {keys.heading} have no features. "
            "Check that the catalogue spells ids alike (7, 007 and 7.0 differ)."
        )
    keys.add(catalogue.ids)
    column = keys.column()
    return replace(column, catalogue=catalogue, digest=column.digest + catalogue.digest)


def paired(first: Any, second: Any) -> np.ndarray:
    """(N,) int64 hashes of ordered pairs of hashes, each (N,)."""
    return np.asarray(first).astype(np.int64) * MIXER + np.asarray(second).astype(np.int64)


def _ignored_scores(unused: Mapping[str, list[str]]) -> list[str]:
    """A warning for each column that seems to say how well a pair matches."""
    warnings = []
    for heading in filter(lambda name: SCORE_HEADING.fullmatch(heading_key(name)), unused):
        values = sorted(set(unused[heading]) - {""})
        if len(values) > 1 and all(map(SCORE.fullmatch, values)):
            warnings.append(
                f"The column {heading} is ignored, so the pairs that have {values[0]} in it train "
                f"as positives, as those with {values[-1]} do. If it says how well they match, "
                f"set data.columns.score={heading}, and perhaps data.min_score."
            )
    return warnings


def check_size(table: TableReader, given: Tensor) -> None:
    if (count := int((given == Split.TRAIN if table.trains else given >= 0).sum())) < 2:
        raise UserError(
            f"{table.title} has {count} usable training pairs in {len(given):,} rows. Add "
            f"two or more with both {table.heading('query')} and {table.heading('key')}."
        )
