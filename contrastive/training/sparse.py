"""Training embedding tables by the rows that a step touched, so that their size costs no time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import ParamsT

from contrastive.errors import UserError
from contrastive.models.embedding_table import EmbeddingTable, sparse_rows, tables_in
from contrastive.recipe import Recipe
from contrastive.runtime import distributed
from contrastive.runtime.recorded import built_in
from contrastive.runtime.terminal import say
from contrastive.training.muon import adam_step

LARGE = 5_000_000  # weights, whose update would be most of a step


@built_in
class RowAdagrad(torch.optim.Optimizer):
    """Adagrad (Duchi et al. 2011) with one sum for each row of a table, and Adam for all else.

    For each row w of a sparse gradient g:  s = s + mean(g^2);  w = w - lr * g / sqrt(s)

    No other row is read or written, and the state is one number a row. With this optimiser,
    `ContrastiveModule` makes the gradients of id tables and static text towers sparse.

    Args:
        adam_lr_scale: Adam's learning rate, as a share of `lr`.
        weight_decay: decoupled, as in AdamW. Tables have none.
        fused: whether Adam runs as one kernel.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = Recipe.row_lr,
        adam_lr_scale: float = 0.03,
        weight_decay: float = 0.0,
        fused: bool = True,
    ) -> None:
        if not (lr >= 0 and adam_lr_scale >= 0):
            raise UserError(
                f"RowAdagrad's lr and adam_lr_scale must not be negative, but are {lr}, "
                f"{adam_lr_scale}."
            )
        settings = {"lr": lr, "adam_lr_scale": adam_lr_scale, "weight_decay": weight_decay}
        super().__init__(params, settings | {"fused": fused})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            for table in (weight for weight in weights if weight.grad.is_sparse):
                self._move_rows(table, group["lr"])
            if others := [weight for weight in weights if not weight.grad.is_sparse]:
                adam_step(others, self.state, group)
        return loss

    @torch.no_grad()
    def _move_rows(self, table: Any, lr: float) -> None:
        state, gradient = self.state[table], table.grad.coalesce()
        if not state:
            state["sum"] = table.new_zeros(len(table))
        rows, values = gradient.indices()[0], gradient.values()
        state["sum"][rows] = sums = state["sum"][rows] + values.norm(dim=1) ** 2 / table.shape[1]
        table.index_add_(0, rows, values * (-lr / (sums.sqrt() + 1e-10))[:, None])


class SparseTables(nn.Module):
    """Gives a module's tables sparse gradients while `RowAdagrad` trains them.

    It also does for those what torch does only for dense ones: averaging over ranks, and clipping.
    """

    def __init__(self) -> None:
        super().__init__()
        self.tables: list[EmbeddingTable] = []

    def start(self, module: Any) -> list[str]:
        """Call it before DDP wraps `module`. Returns the weights that DDP must skip, by name."""
        self.stop()
        tables = tables_in(module)
        if not tables or not isinstance(module.configure_optimizers(), RowAdagrad):
            if (size := sum(table.weight.numel() for table in tables.values())) > LARGE:
                say(
                    f"Notice: each step updates all {size:,} weights of the embedding tables. "
                    "optimizer=row_adagrad updates only the rows that it read."
                )
            return []
        self.tables = list(tables.values())
        for table in self.tables:
            table.sparse = True
        if distributed.world_size() > 1:  # DDP refuses a model that leaves it nothing to average
            self.placeholder = nn.Parameter(torch.zeros(1))
        return [f"{name}.weight" for name in tables]

    def stop(self) -> None:
        for table in self.tables:
            table.sparse, table.weight.grad = False, None
        self.tables = []

    def broadcast(self) -> None:
        distributed.broadcast_([table.weight.data for table in self.tables])

    def average_gradients(self) -> None:
        """Only the touched rows are sent. A part that was averaged before stays as it is."""
        ranks = distributed.world_size()
        for weight in (table.weight for table in self.tables if ranks > 1):
            nothing = sparse_rows(weight[:0, 0].detach(), weight[:0].detach(), weight.shape)
            local = (nothing if weight.grad is None else weight.grad).coalesce()
            rows, values = map(distributed.gather_uneven, (local.indices()[0], local.values()))
            weight.grad = sparse_rows(rows, values / ranks, weight.shape).coalesce()

    @contextmanager
    def as_dense_rows(self, optimizer: torch.optim.Optimizer) -> Iterator[None]:
        """Within it, a table in the optimiser is only the rows of its gradient, to be changed."""
        originals = [group["params"] for group in optimizer.param_groups]
        try:
            for group in optimizer.param_groups:
                group["params"] = list(map(_touched_rows, group["params"]))
            yield
        finally:
            for group, weights in zip(optimizer.param_groups, originals, strict=True):
                group["params"] = weights

    def _save_to_state_dict(self, *_: Any, **__: Any) -> None:
        """A checkpoint is the same for any number of ranks."""

    def _load_from_state_dict(self, *_: Any, **__: Any) -> None:
        pass


def _touched_rows(weight: Tensor) -> Tensor:
    if weight.grad is None or not weight.grad.is_sparse:
        return weight
    weight.grad = weight.grad.coalesce()
    rows = torch.empty_like(weight.grad.values())
    rows.grad = weight.grad.values()
    return rows
