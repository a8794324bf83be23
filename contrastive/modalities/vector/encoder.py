"""An encoder for rows of numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from contrastive.errors import UserError
from contrastive.models.base import ItemEncoder
from contrastive.models.freezing import Freeze
from contrastive.models.layers import MLP


class VectorEncoder(ItemEncoder):
    """A float matrix (N, in_width) -> (N, width), by an MLP of (x - mean) / std.

    Args:
        hidden: the hidden layers' widths. Empty is one linear layer, and None is no layer at all.
        width: `in_width` unless given.
        mean, std: one value for each column; see `standardizing`.
        freeze, lr_scale: see `BaseEncoder.tune`.
    """

    kind = "vector"
    mean: Tensor
    std: Tensor

    def __init__(
        self,
        in_width: int,
        hidden: Sequence[int] | None = (256,),
        width: int | None = None,
        dropout: float = 0.0,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        freeze: Freeze = "auto",
        lr_scale: float | str = "auto",
    ) -> None:
        super().__init__()
        self.in_width, self.hidden = in_width, None if hidden is None else list(hidden)
        self.width = in_width if width is None or hidden is None else width
        # Without BatchNorm, an item's features depend on no other item of its batch.
        self.backbone = (
            nn.Identity()
            if hidden is None
            else MLP(in_width, hidden, width, batch_norm=False, dropout=dropout)
        )
        self.dropout = dropout
        for name, values, default in (("mean", mean, 0.0), ("std", std, 1.0)):
            column = torch.as_tensor(default if values is None else values, dtype=torch.float32)
            self.register_buffer(name, column.expand(in_width).clone(), persistent=False)
        self.tune("all" if hidden is None else freeze, lr_scale)

    @classmethod
    def standardizing(cls, vectors: Any, **options: Any) -> "VectorEncoder":
        """An encoder that scales each column of these training vectors to mean 0, variance 1."""
        x = _as_matrix(vectors).double()
        std = x.std(0, correction=0)
        return cls(
            x.shape[1], mean=x.mean(0).tolist(), std=std.where(std > 0, 1).tolist(), **options
        )

    def from_loader(self, items: Any) -> Tensor:
        return items.float() if isinstance(items, Tensor) else self.prepare(items)

    def prepare(self, items: Any) -> Tensor:
        x = _as_matrix(items)
        if x.shape[1] != self.in_width:
            raise UserError(
                f"This encoder takes vectors of {self.in_width} numbers, not {x.shape[1]}. "
                "Use vectors like those that it was trained on."
            )
        return x

    def features(self, vectors: Tensor) -> Tensor:
        return self.backbone((vectors - self.mean) / self.std)

    def description(self) -> dict[str, Any]:
        settings = {key: getattr(self, key) for key in ("in_width", "hidden", "width", "dropout")}
        return settings | {"mean": self.mean.tolist(), "std": self.std.tolist()}

    def inputs_of(self, items: Any, device: torch.device) -> Tensor:
        """A column was checked as it was read, and looking again would wait for a GPU."""
        return items.to(device) if isinstance(items, Tensor) else super().inputs_of(items, device)

    def adapt_to(self, column: Any) -> None:
        self.prepare(column[torch.tensor([0])])


def _as_matrix(items: Any) -> Tensor:
    try:
        x = items if isinstance(items, Tensor) else torch.tensor(np.asarray(items, np.float32))
    except (TypeError, ValueError) as error:
        raise UserError(f"Vectors must be rows of numbers, all of one length ({error}).") from error
    if x.ndim != 2 or len(x) == 0:
        raise UserError(f"Pass vectors as a matrix with one in each row, not {tuple(x.shape)}.")
    if bad := (~x.isfinite()).any(1).nonzero()[:1, 0].tolist():
        raise UserError(f"Vector {bad[0]} holds a NaN or an infinity. Fill it in or leave it out.")
    return x.float()
