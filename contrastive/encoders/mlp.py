"""The projector and the predictor."""

from collections.abc import Sequence
from itertools import pairwise

from torch import nn

from contrastive.errors import UserError


class MLP(nn.Sequential):
    """(N, in_width) -> (N, out_width), with BatchNorm and ReLU after each hidden layer.

    `out_width` is `in_width` unless given. `final_batch_norm` standardises the output as well.
    """

    def __init__(
        self,
        in_width: int,
        hidden: Sequence[int] = (256,),
        out_width: int | None = None,
        batch_norm: bool = True,
        final_batch_norm: bool = False,
    ) -> None:
        widths = [in_width, *hidden, in_width if out_width is None else out_width]
        if not all(isinstance(width, int) and width > 0 for width in widths):
            raise UserError(f"An MLP's widths must be whole numbers above 0, not {widths}.")
        layers: list[nn.Module] = []
        for before, after in pairwise(widths[:-1]):
            layers.append(nn.Linear(before, after, bias=not batch_norm))
            if batch_norm:
                layers.append(nn.BatchNorm1d(after))
            layers.append(nn.ReLU(inplace=True))
        layers.append(nn.Linear(widths[-2], widths[-1], bias=not final_batch_norm))
        if final_batch_norm:
            layers.append(nn.BatchNorm1d(widths[-1], affine=False))
        super().__init__(*layers)
