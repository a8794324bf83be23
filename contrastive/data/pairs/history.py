"""A log of users and items as pairs of a user's earlier items and the next one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from contrastive.data.batch import PairBatch
from contrastive.data.columns import Column, checksums_of, digest_of
from contrastive.data.listing import Listing
from contrastive.data.lists import Lists
from contrastive.data.pairs.pair_set import PairSet
from contrastive.data.splits.rules import first_copies
from contrastive.errors import UserError
from contrastive.modalities.modality import Modality, modality_of

SPAN = 2**32  # above every moment


@dataclass(frozen=True, eq=False, kw_only=True)
class HistorySet(PairSet):
    """Pairs whose query, in a batch, is what the user had before the key.

    `query_ids` still number the users, so two pairs of one user are not each other's negatives.
    In `query`, a user is all their items for training, and for a held-out split those before it.
    """

    ends: Tensor  # for each row of the table, where its history ends in `query.values`

    @property
    def has_users(self) -> bool:
        return True

    def __getitem__(self, indices: Tensor | Sequence[int]) -> PairBatch:
        batch = super().__getitem__(indices)
        return replace(batch, query=replace(batch.query, ends=self.ends[self.rows[batch.ids]]))


class Log:
    """Each user's distinct items, in the order in which they first came.

    Args:
        users, items, moments: (N,) each row's numbers, and its place in time from `in_time`.
        names: those of the items.
    """

    def __init__(self, users: Tensor, items: Tensor, moments: Tensor, names: Sequence[str]) -> None:
        self.names, codes = names, users * SPAN + moments
        order = codes.argsort()
        firsts = order[first_copies((users * len(names) + items)[order])]
        self.first_moments = torch.empty_like(moments).index_put_((order,), moments[firsts])
        self.codes, self.items = (part[order[firsts == order]] for part in (codes, items))

    def before(self, users: Tensor, moments: Tensor | int = SPAN) -> Lists:
        """What each of these users had before their moment; by default all."""
        starts, ends = (torch.searchsorted(self.codes, users * SPAN + m) for m in (0, moments))
        return Lists(self.names, self.items, starts, ends)


def times_of(listing: Listing) -> Tensor:
    """(N,) those of `data.columns.time`, or else the rows' order."""
    return torch.arange(len(listing)).double() if listing.times is None else listing.times


def in_time(times: Tensor) -> Tensor:
    """(N,) each row's place in time. Of equal times, the later row is the later."""
    return times.argsort(stable=True).argsort()


def list_modality(column: Column) -> Modality:
    """The kind of the histories, given either column of the log."""
    if not column.modality.list_kind:
        raise UserError(
            f"data.history needs the ids of users and of items, but {column.heading} holds "
            f"{column.modality.plural}. Use experiment=next_item. A column that describes the "
            "items goes in data.features."
        )
    return modality_of(column.modality.list_kind)


def with_histories(sets: Sequence[PairSet], times: Tensor) -> list[PairSet]:
    """The training, validation and test pairs, each with histories for its users.

    A history holds only rows of the splits before its own, or of training, that are earlier.
    """
    train, moments = sets[0], in_time(times)
    modality, names = list_modality(train.key), list(train.key.names)
    everyone = torch.arange(len(train.query))
    found: list[PairSet] = []
    for place, pairs in enumerate(sets):
        users, items, rows = (
            torch.cat([getattr(known, part) for known in sets[: max(place, 1)]])
            for part in ("query_ids", "key_ids", "rows")
        )
        log, until = Log(users, items, moments[rows], names), torch.full_like(everyone, SPAN)
        if pairs is train:  # a repeat must not find its own key, so it counts as the first time
            cuts = moments.index_put((rows,), log.first_moments)
        else:
            until.scatter_reduce_(0, pairs.query_ids, moments[pairs.rows], "amin")
        lists, ends = log.before(everyone, until), torch.zeros_like(moments)
        for each in sets:  # for all rows, since `predict` joins the splits
            own = cuts[each.rows] if pairs is train else until[each.query_ids]
            ends[each.rows] = log.before(each.query_ids, own).ends
        column = replace(
            train.query,
            modality=modality,
            values=lists,
            order=None,
            checksums=checksums_of(train.query.names),
            contents=None,
            digest=digest_of(train.query.digest.encode() + log.items.numpy().tobytes()),
        )
        found.append(HistorySet(**vars(replace(pairs, query=column)), ends=ends))
    return found
