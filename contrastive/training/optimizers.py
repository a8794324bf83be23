"""Parameter groups, LARS and the learning-rate schedule."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from fnmatch import fnmatch
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import ParamsT

from contrastive.errors import UserError
from contrastive.models.base import encoders_in
from contrastive.recipe import Recipe
from contrastive.runtime.recorded import built_in

# The same in torchvision's and Hugging Face's vision transformers, which list none.
LEARNED_TOKENS = (
    *("class_token", "cls_token", "register_tokens"),
    *("pos_embedding", "position_embeddings"),
)


@built_in
@dataclass(frozen=True)
class WarmupCosine:
    """A learning-rate schedule: linear warm-up, then cosine decay.

    `warmup` is a fraction of the training steps, and `final` a fraction of the peak rate.
    """

    warmup: float = Recipe.warmup
    final: float = 0.0

    def __post_init__(self) -> None:
        if not (0 <= self.warmup < 1 and 0 <= self.final <= 1):
            raise UserError(
                "schedule.warmup and schedule.final are fractions, and must lie between 0 and 1."
            )

    def __call__(self, progress: float) -> float:
        """The factor on the learning rate when a fraction `progress` of training is done."""
        if progress < self.warmup:
            return progress / self.warmup
        cosine = math.cos(math.pi * (progress - self.warmup) / (1 - self.warmup))
        return self.final + (1 - self.final) * (1 + cosine) / 2


@built_in
class LARS(torch.optim.Optimizer):
    """SGD with each layer's step scaled to its weights (You et al. 2017).

    g = gradient + weight_decay * w;  v = momentum * v + trust * |w| / |g| * g;  w = w - lr * v

    A group with `adapt=False` takes plain momentum steps.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = Recipe.lars_lr,
        momentum: float = 0.9,
        weight_decay: float = 1e-6,
        trust: float = 0.001,
    ) -> None:
        if lr < 0:
            raise UserError(f"optimizer.lr must not be negative, but is {lr}.")
        settings = {"lr": lr, "momentum": momentum, "weight_decay": weight_decay, "trust": trust}
        super().__init__(params, settings | {"adapt": True})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            if weights := [weight for weight in group["params"] if weight.grad is not None]:
                self._update(weights, group)
        return loss

    @torch.no_grad()
    def _update(self, weights: list[Any], group: dict[str, Any]) -> None:
        """All layers in each operation: on a GPU, launching one costs more than running it."""
        gradients = [weight.grad for weight in weights]
        updates = torch._foreach_add(gradients, weights, alpha=group["weight_decay"])
        if group["adapt"]:
            weight_norm, update_norm = (
                torch.stack(torch._foreach_norm(x)) for x in (weights, updates)
            )
            ratios = torch.where(
                (weight_norm > 0) & (update_norm > 0), group["trust"] * weight_norm / update_norm, 1
            )
            torch._foreach_mul_(updates, ratios.unbind())
        for weight in weights:
            if "velocity" not in self.state[weight]:
                self.state[weight]["velocity"] = torch.zeros_like(weight)
        velocities = [self.state[weight]["velocity"] for weight in weights]
        torch._foreach_mul_(velocities, group["momentum"])
        torch._foreach_add_(velocities, updates)
        torch._foreach_sub_(weights, velocities, alpha=group["lr"])


def no_weight_decay(model: nn.Module) -> list[str]:
    """The names of a transformer's position tables and class tokens, as timm's models list them."""
    listed = [
        f"{prefix}.{name}".strip(".")
        for prefix, part in model.named_modules()
        if hasattr(part, "no_weight_decay")
        for name in part.no_weight_decay()
    ]
    return [
        name
        for name, _ in model.named_parameters()
        if name.rpartition(".")[2] in LEARNED_TOKENS or any(fnmatch(name, one) for one in listed)
    ]


def parameter_groups(
    model: nn.Module, head: nn.Module, spared: Collection[str] = ()
) -> list[dict[str, Any]]:
    """Weights; then biases, norms and the head's log Z, temperature and bias, which never decay.

    Nor do the weights named in `spared`.
    Those two groups always come first. Encoders whose `lr_scale` is not 1 follow in groups of
    their own, which carry it as "lr_scale" for the caller to apply to the rate.
    """
    exempt = {*head.parameters(), *(p for name, p in model.named_parameters() if name in spared)}
    encoders = encoders_in(model).values()
    scales = {p: encoder.lr_scale for encoder in encoders for p in encoder.parameters()}
    groups: dict[tuple[float, bool], list[nn.Parameter]] = {(1, True): [], (1, False): []}
    for p in model.parameters():
        if p.requires_grad:
            groups.setdefault((scales.get(p, 1), p.ndim > 1 and p not in exempt), []).append(p)
    return [
        {"params": parameters}
        | ({} if decays else {"weight_decay": 0.0, "adapt": False})
        | ({} if scale == 1 else {"lr_scale": scale})
        for (scale, decays), parameters in groups.items()
    ]
