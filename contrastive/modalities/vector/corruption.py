"""The augmentation of vectors and of a table's rows."""

from dataclasses import dataclass

import torch
from torch import Tensor

from contrastive.devices import to_device
from contrastive.errors import UserError
from contrastive.recipe import Recipe
from contrastive.runtime.recorded import built_in


@built_in
@dataclass(frozen=True)
class Corruption:
    """Replaces each value, with probability `p`, by its column's in a random row of the batch.

    The replacement is a draw from the column's own distribution, so one setting suits numbers of
    any scale, categories and gaps, as in SCARF (Bahri et al. 2022).
    """

    p: float = Recipe.corruption

    def __post_init__(self) -> None:
        if isinstance(self.p, bool) or not isinstance(self.p, int | float) or not 0 <= self.p <= 1:
            raise UserError(f"Corruption's p must be from 0 to 1, not {self.p!r}.")

    def __call__(self, rows: Tensor, generator: torch.Generator) -> Tensor:
        """(N, F) -> (N, F)."""
        if not self.p:
            return rows
        is_replaced = torch.rand(rows.shape, generator=generator) < self.p
        others = torch.randint(len(rows), rows.shape, generator=generator)
        donors = torch.where(is_replaced, others, torch.arange(len(rows))[:, None])
        return rows.gather(0, to_device(donors, rows.device))
