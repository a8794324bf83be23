"""One split's rows, of items or of pairs, ready to be drawn in batches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from contrastive.data.batch import Batch, Features
from contrastive.data.columns import Column
from contrastive.data.table import ROLES
from contrastive.seeds import derive_generator


class Side(NamedTuple):
    """A column, and each row's item in it."""

    column: Column
    numbers: Tensor  # (N,) int64

    def counts(self) -> Tensor:
        """(M,) how many of the rows hold each item of the column."""
        return self.numbers.bincount(minlength=len(self.column))

    def log_q(self) -> Tensor:
        """(M,) log of each item's chance to be drawn, relative to uniform; 0 if it never is.

        log_q = log(count / mean count), over the items that the rows hold.
        """
        counts = self.counts().double()
        return torch.where(counts > 0, (counts / counts[counts > 0].mean()).log(), 0).float()

    def learned(self) -> Tensor:
        """(M,) for a column of ids, whether these rows or its catalogue give each a vector."""
        is_learned = self.counts() > 0
        if self.column.catalogue is None:
            return is_learned
        described = set(self.column.catalogue.ids)
        return is_learned | torch.tensor([name in described for name in self.column.names])


@dataclass(frozen=True, eq=False)
class Relatives:
    """Which of N rows are not independent, such as those of one patient, or copies."""

    units: Tensor | None = None  # (N,) rows with one number count once in an interval
    apart: Sequence[Tensor] = ()  # each (N,); rows with one number are not ranked for each other
    extents: Tensor | None = None  # (N, 2) as in `Table`; nor are rows that overlap

    def __getitem__(self, rows: Tensor) -> "Relatives":
        units, extents = (None if one is None else one[rows] for one in (self.units, self.extents))
        return Relatives(units, [ids[rows] for ids in self.apart], extents)

    def sample_size(self, count: int) -> int:
        """How many independent rows `count` of these are worth."""
        return count if self.units is None else min(count, len(self.units.unique()))

    def of(self, rows: Tensor, count: int) -> Tensor:
        """(B, N) for each of `rows` (B,), itself and the others of all `count` not to rank."""
        mask = rows[:, None] == torch.arange(count)
        for ids in self.apart:
            mask |= ids[rows, None] == ids
        if self.extents is not None:
            starts, ends = self.extents.T
            mask |= (starts[rows, None] < ends) & (starts < ends[rows, None])
        return mask


@dataclass(frozen=True, eq=False)
class Split:
    """N rows of a table. `split[positions]` is their `Batch`."""

    sides: Sequence[Side]  # the items; or the queries and the keys
    rows: Tensor  # (N,) integers, each one's position in its table
    fields: Mapping[str, Tensor]  # "label", and perhaps "group" and "score", of all table rows
    # For a side whose items depend on the row and not only on their number: table rows -> items.
    by_row: Mapping[int, Any] = field(default_factory=dict)
    all_relatives: Relatives = Relatives()  # of all table rows

    # Of one column
    positives: "Positives | None" = None
    draws_partners: bool = False  # whether a batch holds a positive for each row
    neighbours: Tensor | None = None  # (N, k) positions, one of which is each row's positive

    # Of pairs
    negatives: Tensor | None = None  # as in `Table`
    corpus: Tensor | None = None
    same_ids: Tensor | None = None
    qrels: "Split | None" = None  # with scores: these pairs, and those below the minimum
    has_users: bool = False  # whether a query stands for someone, who has pairs in every split

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, positions: Tensor | Sequence[int]) -> Batch:
        ids = torch.as_tensor(positions, dtype=torch.int64)
        batch = self._batch(0, ids)
        if len(self.sides) == 2:
            batch.partners = self._batch(1, ids)
        elif self.positives and self.draws_partners:
            batch.partners = self._batch(0, self.positives.draw(ids))
        elif self.neighbours is not None:
            generator = derive_generator("neighbours", *ids.tolist())
            drawn = torch.randint(self.neighbours.shape[1], ids.shape, generator=generator)
            partners = self._batch(0, self.neighbours[ids, drawn].long())
            batch.partners = replace(partners, tags=batch.tags)  # which make them positives
        return batch

    @property
    def columns(self) -> list[Column]:
        return [side.column for side in self.sides]

    @property
    def column(self) -> Column:
        return self.sides[0].column

    @property
    def numbers(self) -> Tensor:
        return self.sides[0].numbers

    @property
    def query(self) -> Side:
        return self.sides[0]

    @property
    def key(self) -> Side:
        return self.sides[1]

    def side(self, role: str) -> Side:
        """That of "query" or "key"."""
        return self.sides[ROLES.index(role)]

    @cached_property
    def labels(self) -> Tensor:
        """(N,) int64, -1 where unknown."""
        return self.fields["label"][self.rows]

    @property
    def groups(self) -> Tensor | None:
        """(N,) equal for rows that are not independent, if there may be any."""
        return self.relatives.units

    @property
    def targets(self) -> Tensor:
        """What a probe predicts: the table's numbers (N, 1) or tags (N, T), or else `labels`."""
        return self.fields["target"][self.rows] if "target" in self.fields else self.labels

    @property
    def scores(self) -> Tensor | None:
        """(N,), if the table has any."""
        return self.fields["score"][self.rows] if "score" in self.fields else None

    @property
    def sets(self) -> Tensor:
        """(N,) each row's number, in a table of several sets."""
        return self.fields["set"][self.rows]

    @property
    def relatives(self) -> Relatives:
        return self.all_relatives[self.rows]

    def subset(self, positions: Tensor | Sequence[int]) -> Self:
        """The rows at these positions, or under this mask. No item is copied."""
        ids = positions if isinstance(positions, Tensor) else torch.tensor(positions).long()
        sides = [Side(column, numbers[ids]) for column, numbers in self.sides]
        positives = self.positives and self.positives[ids]
        return replace(self, sides=sides, rows=self.rows[ids], positives=positives, neighbours=None)

    def with_features(self, side: int, features: Features) -> Self:
        """With what a frozen encoder made of a column's items, in their place."""
        sides, (column, numbers) = list(self.sides), self.sides[side]
        sides[side] = Side(replace(column, values=features, order=None), numbers)
        by_row = {other: items for other, items in self.by_row.items() if other != side}
        return replace(self, sides=sides, by_row=by_row)

    def negatives_of(self, ids: Tensor) -> Tensor:
        """The numbers of these pairs' hard negatives, one pair's after another's."""
        if self.negatives is None:
            return ids[:0]
        owners, numbers = self.negatives
        first, end = (torch.searchsorted(owners, self.rows[ids] + step) for step in (0, 1))
        counts = end - first
        offsets = (first - counts.cumsum(0) + counts).repeat_interleave(counts)
        return numbers[offsets + torch.arange(len(offsets))]

    def joint_numbers(self) -> tuple[Tensor, Tensor]:
        """For each column (M,) numbers that an item has in common with its copies in both."""
        queries, keys = (column.identities for column in self.columns)
        joint = torch.cat([queries, keys]).unique(return_inverse=True)[1]
        return joint[: len(queries)], joint[len(queries) :]

    def _batch(self, side: int, ids: Tensor) -> Batch:
        column, numbers, rows = self.columns[side], self.sides[side].numbers[ids], self.rows[ids]
        negatives = self.negatives_of(ids) if side and self.negatives is not None else None
        if side in self.by_row:
            items = self.by_row[side][rows]
        else:
            items = column[numbers if negatives is None else torch.cat([numbers, negatives])]
        tags = numbers if len(self.sides) == 2 else None
        tags = self.positives.tags[ids] if self.positives else tags
        extras = {name: values[rows] for name, values in self.fields.items()}
        return Batch(items, extras.pop("label"), ids, extras, tags, negatives=negatives)


@dataclass(frozen=True)
class Positives:
    """N rows. Row j is a positive of row i if `tags[j]` is within the span of `tags[i]`."""

    tags: Tensor  # (N,) int64
    spans: Tensor | None = None  # (T, 2) each tag's first and last; None where that is itself

    @classmethod
    def of(cls, values: Tensor, times: Tensor | None, within: float | None) -> Self:
        """Rows with one of `values` (N,) and, if `within` is set, no further apart in `times`."""
        if within is None or times is None:
            return cls(values)
        # A tag is a place in the order of (value, time), where a row's positives are one stretch.
        moments = times.unique()
        slack = 1e-12 * float(moments.abs().max())  # 0.1 + 0.2 is within 0.2 of 0.1
        first = torch.searchsorted(moments, moments - within - slack)
        last = torch.searchsorted(moments, moments + within + slack, right=True) - 1
        codes = values * len(moments) + torch.searchsorted(moments, times)
        codes, tags = codes.unique(return_inverse=True)
        moment = codes % len(moments)
        low = torch.searchsorted(codes, codes - moment + first[moment])
        high = torch.searchsorted(codes, codes - moment + last[moment], right=True) - 1
        return cls(tags, torch.stack([low, high], dim=1))

    def __getitem__(self, rows: Tensor) -> "Positives":
        return Positives(self.tags[rows], self.spans)

    def counts(self) -> Tensor:
        """(N,) how many other rows are each row's positives."""
        _, _, start, end = self._stretches
        return end - start - 1

    def draw(self, rows: Tensor) -> Tensor:
        """For each of `rows`, another that is its positive, or else itself.

        The choice is derived from `rows`, so a batch has the same partners whenever it is made.
        """
        order, places, start, end = self._stretches
        generator = derive_generator("partners", *rows.tolist())
        others = (end - start - 1)[rows]
        drawn = start[rows] + torch.randint(2**62, rows.shape, generator=generator) % others.clamp(
            1
        )
        return order[drawn + ((drawn >= places[rows]) & (others > 0))]

    def pairs(self, rows: Tensor) -> Tensor:
        """(P, 2) a position in `rows`, and one of that row's positives."""
        order, _, start, end = self._stretches
        sizes = (end - start)[rows]
        anchor = torch.arange(len(rows)).repeat_interleave(sizes)
        other = order[(start[rows] - sizes.cumsum(0) + sizes)[anchor] + torch.arange(len(anchor))]
        return torch.stack([anchor, other], dim=1)[rows[anchor] != other]

    @cached_property
    def _stretches(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The rows by tag; each row's place among them, and where its positives start and end."""
        ascending, order = self.tags.sort(stable=True)
        low, high = (self.tags, self.tags) if self.spans is None else self.spans[self.tags].T
        start = torch.searchsorted(ascending, low.contiguous())
        end = torch.searchsorted(ascending, high.contiguous(), right=True)
        return order, order.argsort(), start, end
