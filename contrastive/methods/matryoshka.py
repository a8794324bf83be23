"""Matryoshka training (Kusupati et al. 2022): an embedding's first columns are an embedding too."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import cast

import torch
from torch import Tensor, nn

from contrastive.heads import Head
from contrastive.heads.rows import Problem, Rows, unit_rows
from contrastive.models.tower import check_widths


class Matryoshka(nn.ModuleDict):
    """A copy of the head for each width below the full one, since each has its own Z or bias.

    loss = the mean over all widths w of the head's loss on the first w columns, at length 1
    """

    def __init__(self, head: Head, widths: Sequence[int] | None, full: int) -> None:
        widths = check_widths(widths, full)
        narrower = sorted(set(widths) - {full}, reverse=True)
        super().__init__({str(width): copy.deepcopy(head) for width in narrower})
        self.widths = [full, *narrower] if widths else []

    def forward(self, loss: Tensor, problems: Sequence[Problem]) -> Tensor:
        """The mean of `loss`, which is that of the full width, and the other widths' losses."""
        losses = [loss]
        for head, cut in self._each(problems):
            if self.training:
                head.prepare(cut)
            losses.append(head.solve_all(cut))
        return torch.stack(losses).mean() if len(self) else loss

    def update_heads(self, problems: Sequence[Problem]) -> None:
        for head, cut in self._each(problems):
            head.update(cut)

    def _each(self, problems: Sequence[Problem]) -> Iterator[tuple[Head, list[Problem]]]:
        return ((cast(Head, head), _cut(problems, int(width))) for width, head in self.items())


def _cut(problems: Sequence[Problem], width: int) -> list[Problem]:
    """Preserves the identity of rows and tensors, which the fused kernel checks."""

    @cache
    def columns(z: Tensor) -> Tensor:
        return unit_rows(z[:, :width])

    @cache
    def rows(whole: Rows) -> Rows:
        return replace(whole, z=columns(whole.z))

    return [
        replace(one, anchors=rows(one.anchors), targets=rows(one.targets), noise=rows(one.noise))
        for one in problems
    ]
