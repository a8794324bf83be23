"""Muon: momentum whose matrix is made orthogonal before each step (Jordan et al. 2024)."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.optimizer import ParamsT

from contrastive.errors import UserError
from contrastive.precision import full_precision, has_native_bfloat16
from contrastive.recipe import Recipe
from contrastive.runtime.recorded import built_in

QUINTIC = 3.4445, -4.7750, 2.0315  # Jordan's: steep at 0, and near 1 from there to 1


@built_in
class Muon(torch.optim.Optimizer):
    """Orthogonal steps for weight matrices and convolution filters, and Adam for all else.

    For a weight W, flattened to (outputs, inputs), of rank r and with the starting norm R:

        O = orthogonalize(Nesterov momentum of the gradient)
        W = W - lr * R / sqrt(r) * O, then shrunk to the norm R if it is longer

    So a step moves each layer by a share `lr` of its size, and no weight decay is needed. Unlike
    `torch.optim.Muon`, this takes a whole network. A group with `adapt=False` takes Adam steps.

    Args:
        iterations: Newton-Schulz iterations in `orthogonalize`.
        adam_lr_scale: Adam's learning rate, as a share of `lr`.
        weight_decay: decoupled, as in AdamW.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = Recipe.muon_lr,
        momentum: float = 0.9,
        iterations: int = 3,
        adam_lr_scale: float = 0.1,
        weight_decay: float = 0.0,
    ) -> None:
        if not (lr >= 0 and adam_lr_scale >= 0):
            raise UserError(
                f"Muon's lr and adam_lr_scale must not be negative, but are {lr}, {adam_lr_scale}."
            )
        if not 0 <= momentum < 1:
            raise UserError(f"Muon's momentum must be at least 0 and below 1, not {momentum}.")
        if not isinstance(iterations, int) or iterations < 1:
            raise UserError(
                f"Muon's iterations must be a whole number above 0, not {iterations!r}."
            )
        settings = {"lr": lr, "momentum": momentum, "iterations": iterations}
        settings |= {"adam_lr_scale": adam_lr_scale, "weight_decay": weight_decay, "adapt": True}
        super().__init__(params, settings)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            others = []
            for weight in group["params"]:
                if weight.grad is not None and weight.ndim > 1 and group["adapt"]:
                    self._muon_step(weight, group)
                elif weight.grad is not None:
                    others.append(weight)
            if others:
                adam_step(others, self.state, group)
        return loss

    @torch.no_grad()
    def _muon_step(self, weight: Any, group: dict[str, Any]) -> None:
        state, rank = self.state[weight], min(len(weight), weight[0].numel())
        if not state:
            state["velocity"] = torch.zeros_like(weight)
            state["radius"] = torch.where(weight.any(), weight.norm(), 1)  # zeros must grow too
        velocity = state["velocity"].lerp_(weight.grad, 1 - group["momentum"])
        nesterov = weight.grad.lerp(velocity, group["momentum"])
        # The order of the columns does not matter, and channels-last filters need no copy this way.
        filters = nesterov.movedim(1, -1)
        change = orthogonalize(filters.flatten(1), group["iterations"]).reshape(filters.shape)
        if group["weight_decay"]:
            weight.mul_(1 - group["lr"] * group["weight_decay"])
        weight.addcmul_(
            change.movedim(-1, 1), state["radius"], value=-group["lr"] / math.sqrt(rank)
        )
        weight.mul_((state["radius"] / weight.norm()).clamp_(max=1))


@torch.no_grad()
def adam_step(weights: list[Any], state: Any, group: dict[str, Any]) -> None:
    """An AdamW step at `adam_lr_scale` times the group's rate. `state` is an optimiser's."""
    for weight in weights:
        if not state[weight]:
            mean, square = torch.zeros_like(weight), torch.zeros_like(weight)
            step = torch.zeros((), device=weight.device if group.get("fused") else None)
            state[weight].update(mean=mean, square=square, step=step)
    means, squares, steps = (
        [state[weight][name] for weight in weights] for name in ("mean", "square", "step")
    )
    adam(
        weights,
        [weight.grad for weight in weights],
        means,
        squares,
        [],
        steps,
        fused=group.get("fused"),
        amsgrad=False,
        beta1=0.9,
        beta2=0.999,
        lr=group["lr"] * group["adam_lr_scale"],
        weight_decay=group["weight_decay"],
        decoupled_weight_decay=True,
        eps=1e-8,
        maximize=False,
    )


def orthogonalize(matrix: Tensor, iterations: int) -> Tensor:
    """U S V^T -> about U V^T: each iteration takes the singular values nearer to 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalize(matrix.T, iterations).T
    x = matrix / matrix.norm().clamp(min=1e-20)
    if x.dtype == torch.float32 and has_native_bfloat16(x.device):
        x = x.bfloat16()  # the result is rough in any case
    a, b, c = QUINTIC
    with full_precision(x):
        for _ in range(iterations):
            gram = x @ x.T
            x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.to(matrix.dtype)
