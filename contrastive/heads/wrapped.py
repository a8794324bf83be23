"""Any module of two views' embeddings, as a head."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from contrastive.errors import UserError
from contrastive.heads.head import Head
from contrastive.precision import full_precision
from contrastive.runtime import distributed


class Wrapped(Head):
    """Calls `criterion(z1, z2)`, which normalises and finds its negatives itself, if it has any."""

    def __init__(self, criterion: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__(temperature=1.0)
        self.criterion = criterion
        self.name = getattr(criterion, "__name__", type(criterion).__name__)

    def of_views(self, pairs: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
        """The mean loss of pairs of (N, d) embeddings. It sees the rows of all processes."""
        losses = []
        for pair in pairs:
            z1, z2 = (z.to(torch.promote_types(z.dtype, torch.float32)) for z in pair)
            with full_precision(z1):
                loss = self.criterion(distributed.gather(z1), distributed.gather(z2))
            if not isinstance(loss, Tensor) or loss.numel() != 1:
                raise UserError(
                    f"{self.name}(z1, z2) must return one number as a tensor: the mean."
                )
            losses.append(loss.reshape(()))
        return torch.stack(losses).mean()

    def refusal(self, what: str) -> UserError:
        return UserError(
            f"{self.name} is called as forward(z1, z2), so it cannot use {what}. Leave that out, "
            "or subclass Head and write `loss` in place of `forward`."
        )


def as_head(given: Any) -> Head:
    """A `Head` with a `forward` of its own is wrapped too, or that would never be called."""
    if isinstance(given, Head) and type(given).forward is Head.forward:
        return given
    if isinstance(given, type) or not callable(given):
        raise UserError(
            f"head must be a Head or a module of (z1, z2), such as InfoNCE(): {given!r}."
        )
    return Wrapped(given)
