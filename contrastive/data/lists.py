"""Lists of names as ranges of one long array, so that histories that overlap are stored once."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor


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
