"""A log of users and items as histories: ranges of one array, so overlaps are stored once."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from contrastive.data.columns import checksums_of, digest_of
from contrastive.data.split import Side, Split
from contrastive.data.splits.rules import first_copies
from contrastive.data.table import Table

SPAN = 2**32  # above every moment


@dataclass(frozen=True, eq=False)
class Lists(Sequence[list[str]]):
    """N lists. List n has the names of `numbers[starts[n] : ends[n]]`, the latest last."""

    names: Sequence[str]
    numbers: Tensor  # (T,) int64, places in `names`
    starts: Tensor  # (N,)
    ends: Tensor  # (N,)

    @classmethod
    def of(cls, lists: Iterable[Sequence[str]]) -> Self:
        lists = list(lists)
        places: dict[str, int] = {}
        numbers = [places.setdefault(name, len(places)) for one in lists for name in one]
        lengths = torch.tensor(list(map(len, lists)), dtype=torch.int64)
        ends = lengths.cumsum(0)
        return cls(list(places), torch.tensor(numbers, dtype=torch.int64), ends - lengths, ends)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, at: Any) -> Any:
        """One list or, for a tensor or a slice, some of the lists."""
        if not isinstance(at, int):
            return replace(self, starts=self.starts[at], ends=self.ends[at])
        return [self.names[n] for n in self.numbers[self.starts[at] : self.ends[at]].tolist()]

    def latest(self, count: int) -> Tensor:
        """(N, count at most): each list's last numbers, the latest first, and then -1."""
        lengths = self.ends - self.starts
        back = torch.arange(min(count, int(lengths.max())))
        places = ((self.ends - 1)[:, None] - back).clamp_(min=0)
        return self.numbers.take(places).masked_fill_(back >= lengths[:, None], -1)

    def distinct(self) -> list[str]:
        """The names that are in any of the lists."""
        size = len(self.numbers) + 1
        depth = self.starts.bincount(minlength=size) - self.ends.bincount(minlength=size)
        return [self.names[n] for n in self.numbers[depth.cumsum(0)[:-1] > 0].unique().tolist()]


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


def in_time(times: Tensor) -> Tensor:
    """(N,) each row's place in time. Of equal times, the later row is the later."""
    return times.argsort(stable=True).argsort()


def with_histories(splits: Sequence[Split], table: Table) -> list[Split]:
    """The training, validation and test pairs, whose query in a batch is the user's earlier keys.

    A history holds only rows of the splits before its own, or of training, that are earlier. The
    tags still number the users, so two pairs of one user are not each other's negatives. In the
    column, a user is all their keys for training, and for a held-out split those before it.
    """
    assert table.times is not None
    train, moments = splits[0], in_time(table.times)
    users, names = train.column, list(train.key.column.names)
    everyone, found = torch.arange(len(users)), []
    for place, split in enumerate(splits):
        known = [(one.numbers, one.key.numbers, one.rows) for one in splits[: max(place, 1)]]
        owners, keys, rows = map(torch.cat, zip(*known, strict=True))
        log, until = Log(owners, keys, moments[rows], names), torch.full_like(everyone, SPAN)
        if split is train:  # a repeat must not find its own key, so it counts as the first time
            cuts = moments.index_put((rows,), log.first_moments)
        else:
            until.scatter_reduce_(0, split.numbers, moments[split.rows], "amin")
        by_row = Lists(names, log.items, torch.zeros_like(moments), torch.zeros_like(moments))
        for each in splits:  # for all rows, since `predict` joins the splits
            ends = cuts[each.rows] if split is train else until[each.numbers]
            before = log.before(each.numbers, ends)
            by_row.starts[each.rows], by_row.ends[each.rows] = before.starts, before.ends
        column = replace(
            users,
            modality=table.history_modality,
            values=log.before(everyone, until),
            order=None,
            checksums=checksums_of(users.names),
            contents=None,
            digest=digest_of(users.digest.encode() + log.items.numpy().tobytes()),
        )
        sides = [Side(column, split.numbers), split.key]
        found.append(replace(split, sides=sides, by_row={0: by_row}))
    return found
