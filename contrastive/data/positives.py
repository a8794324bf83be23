"""Which rows of a table are each other's positives: those with one value, or also near in time."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from contrastive.seeds import derive_generator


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
        own = torch.arange(len(rows)).repeat_interleave(sizes)
        other = order[(start[rows] - sizes.cumsum(0) + sizes)[own] + torch.arange(len(own))]
        return torch.stack([own, other], dim=1)[rows[own] != other]

    @cached_property
    def _stretches(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The rows by tag; each row's place among them, and where its positives start and end."""
        ascending, order = self.tags.sort(stable=True)
        low, high = (self.tags, self.tags) if self.spans is None else self.spans[self.tags].T
        start = torch.searchsorted(ascending, low.contiguous())
        end = torch.searchsorted(ascending, high.contiguous(), right=True)
        return order, order.argsort(), start, end
