"""Which parameters are spared weight decay, and which train at a share of the learning rate."""

from typing import Any

from torch import nn

from contrastive.models.base import encoders_in


def parameter_groups(model: nn.Module, head: nn.Module) -> list[dict[str, Any]]:
    """Weights; then biases, norms and the head's log Z, temperature and bias, which never decay.

    Those two groups always come first. Encoders whose `lr_scale` is not 1 follow in groups of
    their own, which carry it as "lr_scale" for the caller to apply to the rate.
    """
    of_head = set(head.parameters())
    encoders = encoders_in(model).values()
    scales = {p: encoder.lr_scale for encoder in encoders for p in encoder.parameters()}
    groups: dict[tuple[float, bool], list[nn.Parameter]] = {(1, True): [], (1, False): []}
    for p in model.parameters():
        if p.requires_grad:
            groups.setdefault((scales.get(p, 1), p.ndim > 1 and p not in of_head), []).append(p)
    return [
        {"params": parameters}
        | ({} if decays else {"weight_decay": 0.0, "adapt": False})
        | ({} if scale == 1 else {"lr_scale": scale})
        for (scale, decays), parameters in groups.items()
    ]
