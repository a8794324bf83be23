"""Counting and marking equal tags by sorting, with no wait for the device."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import torch
from torch import Tensor


class Matches:
    """Where each of N tags stands among M others, once those are sorted."""

    def __init__(self, tags: Tensor, others: Tensor) -> None:
        self.tags, self.others = tags, others
        self.sorted, self.order = others.sort(stable=True)
        self.first = torch.searchsorted(self.sorted, tags)
        self.count = torch.searchsorted(self.sorted, tags, right=True) - self.first

    def renumbered(self) -> tuple[Tensor, Tensor]:
        """The tags and the others as numbers from 0 to M, with the same matches."""
        if self.tags is self.others:
            return self.first, self.first
        tags = torch.where(self.count > 0, self.first, len(self.others))
        return tags, torch.searchsorted(self.sorted, self.others)


def count_any(matches: Sequence[Matches], numbers: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    """(N,) how many others match in at least one tag. `numbers` are the matches, renumbered."""
    count, base = matches[0].count, len(matches[0].others) + 1
    for match in matches[1:]:
        count = count + match.count
    for size in range(2, len(matches) + 1):  # inclusion and exclusion
        for (tags, others), *rest in combinations(numbers, size):
            for more, more_others in rest:
                tags, others = tags * base + more, others * base + more_others
            in_all = Matches(tags, others).count
            count = count + in_all if size % 2 else count - in_all
    return count


@dataclass(frozen=True, eq=False)
class Links:
    """A many-to-many relation, which equal tags cannot express: left[p] goes with right[p]."""

    left: Tensor  # (P,)
    right: Tensor  # (P,)

    def mask(self, rows: Tensor, columns: Tensor) -> Tensor:
        """(N, M) which of these N left ids go with which of these M right ids."""
        left, rows = Matches(self.left, rows).renumbered()
        right, columns = Matches(self.right, columns).renumbered()
        table = rows.new_zeros(len(rows) + 1, len(columns) + 1, dtype=torch.bool)
        table.view(-1).index_fill_(0, left * table.shape[1] + right, True)
        return table.index_select(0, rows).gather(1, columns.expand(len(rows), -1))

    def count(self, rows: Tensor, columns: Tensor) -> Tensor:
        """(N,) the row sums of `mask`, without making it."""
        left, rows = Matches(self.left, rows).renumbered()
        right = Matches(self.right, columns)
        codes, order = (left * (len(columns) + 1) + right.renumbered()[0]).sort()
        is_new = codes.diff(prepend=codes[:1] - 1) > 0  # a link may be listed twice
        counts = rows.new_zeros(len(rows) + 1)
        return counts.index_add_(0, left[order], right.count[order] * is_new)[rows]
