"""A table of vectors whose gradient can be kept to the rows that a step read."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import embedding_bag

from contrastive.errors import UserError

ABSENT = -1  # in place of a row's number: padding, or an item that has no row


class EmbeddingTable(nn.Embedding):
    """`nn.Embedding`, with weighted means of rows. The module sets `sparse` for `RowAdagrad`."""

    def __init__(self, rows: int, width: int, init_std: float) -> None:
        if type(width) is not int or width < 1:
            raise UserError(f"A table's width must be a whole number above 0, not {width!r}.")
        super().__init__(rows, width)
        nn.init.normal_(self.weight, std=init_std)

    def means(self, rows: Tensor, weights: Tensor | None = None) -> Tensor:
        """Row numbers (N, L) and a weight for each place (L,) -> (N, width).

        mean_n = sum_l weights_l * table[rows_nl] / sum_l weights_l, over the places that are not
        `ABSENT`. It is zero if all are.
        """
        bags, places = (rows != ABSENT).nonzero().T
        shares = self.weight.new_ones(len(bags)) if weights is None else weights[places]
        ends = bags.bincount(minlength=len(rows)).cumsum(0)
        totals = rows != ABSENT if weights is None else (rows != ABSENT) * weights
        shares = (shares / totals.sum(1)[bags]).to(self.weight.dtype)
        return _Bags.apply(self.weight, rows[bags, places].int(), bags, ends, shares, self.sparse)


def tables_in(model: nn.Module) -> dict[str, EmbeddingTable]:
    """The tables of a model that train, by their names in it."""
    return {
        name: part
        for name, part in model.named_modules()
        if isinstance(part, EmbeddingTable) and part.weight.requires_grad
    }


def with_dropout(rows: Tensor, is_dropped: Tensor) -> Tensor:
    """Row numbers (N, L) without those under a mask (N, L). A list that would be empty is kept."""
    kept = rows.masked_fill(is_dropped, ABSENT)
    return kept.where((kept != ABSENT).any(1, keepdim=True), rows)


def sparse_rows(rows: Tensor, values: Tensor, shape: torch.Size) -> Tensor:
    """The matrix of this `shape` that is zero except for `values` (R, D) in `rows` (R,)."""
    return torch.sparse_coo_tensor(rows[None].long(), values, shape, check_invariants=False)


class _Bags(torch.autograd.Function):
    """S @ table for a sparse matrix S, whose gradient S^T @ g is the same kernel on sorted entries.

    torch's own sparse gradient has a row for every entry of S, and this one for every distinct row.
    """

    @staticmethod
    def forward(
        ctx: Any,
        table: Tensor,
        rows: Tensor,
        bags: Tensor,
        ends: Tensor,
        shares: Tensor,
        sparse: bool,
    ) -> Tensor:
        ctx.save_for_backward(rows, bags, shares)
        ctx.shape, ctx.sparse = table.shape, sparse
        return _sums(table.detach(), rows, ends, shares)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, bags, shares = ctx.saved_tensors
        ascending, order = rows.sort(stable=True)
        touched, counts = ascending.unique_consecutive(return_counts=True)
        values = _sums(gradient.contiguous(), bags[order], counts.cumsum(0), shares[order])
        found = sparse_rows(touched, values, ctx.shape)
        return found if ctx.sparse else found.to_dense(), *[None] * 5


def _sums(matrix: Tensor, rows: Tensor, ends: Tensor, shares: Tensor) -> Tensor:
    """Sums of `shares * matrix[rows]` over consecutive runs, which stop at `ends`."""
    offsets = torch.cat([ends.new_zeros(1), ends]).to(rows.dtype)
    return embedding_bag(
        rows, matrix, offsets, mode="sum", per_sample_weights=shares, include_last_offset=True
    )
