"""The projector and the predictor."""

from collections.abc import Sequence
from itertools import pairwise

from torch import nn

from contrastive.errors import UserError


class MLP(nn.Sequential):
    """(N, in_width) -> (N, out_width), with BatchNorm and ReLU after each hidden layer.

    `out_width` is `in_width` unless given. `final_batch_norm` standardises the output as well.
    `standardize` does so for the input, and `dropout` acts on the input of each linear layer.
    """

    def __init__(
        self,
        in_width: int,
        hidden: Sequence[int] = (256,),
        out_width: int | None = None,
        batch_norm: bool = True,
        final_batch_norm: bool = False,
        dropout: float = 0.0,
        standardize: bool = False,
    ) -> None:
        widths = [in_width, *hidden, in_width if out_width is None else out_width]
        if not all(isinstance(width, int) and width > 0 for width in widths):
            raise UserError(f"An MLP's widths must be whole numbers above 0, not {widths}.")
        if not isinstance(dropout, int | float) or not 0 <= dropout < 1:
            raise UserError(f"An MLP's dropout must be from 0 to below 1, not {dropout!r}.")
        layers: list[nn.Module] = [nn.BatchNorm1d(in_width, affine=False)] if standardize else []
        if dropout:
            layers.append(nn.Dropout(dropout))
        for before, after in pairwise(widths[:-1]):
            layers.append(nn.Linear(before, after, bias=not batch_norm))
            if batch_norm:
                layers.append(nn.BatchNorm1d(after))
            layers.append(nn.ReLU(inplace=True))
            if dropout:
                layers.append(nn.Dropout(dropout))
        layers.append(nn.Linear(widths[-2], widths[-1], bias=not final_batch_norm))
        if final_batch_norm:
            layers.append(nn.BatchNorm1d(widths[-1], affine=False))
        super().__init__(*layers)
