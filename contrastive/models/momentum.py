"""A slowly moving copy of the network, which encodes keys (He et al. 2020)."""

import copy
import math
from typing import Any

import torch
from torch import nn

from contrastive.errors import UserError
from contrastive.runtime.recorded import built_in


@built_in
class MomentumCopy(nn.Module):
    """The momentum (EMA) encoder: copy = m * copy + (1 - m) * network.

    m rises from `start` to `end` on a cosine schedule. The copy stays in eval mode, and its
    BatchNorm statistics are averaged like its weights (Cai et al. 2021). A key then depends on no
    other image, so it shares no batch statistics with its query, on any number of devices.
    """

    def __init__(self, network: nn.Module, start: float = 0.99, end: float | None = None) -> None:
        super().__init__()
        self.start, self.end = start, start if end is None else end
        if not (0 <= self.start <= 1 and 0 <= self.end <= 1):
            raise UserError(f"Momentum must lie between 0 and 1, not {start} to {self.end}.")
        self.network: Any = copy.deepcopy(network).requires_grad_(False).eval()
        for layer in self.network.modules():
            if prepare := getattr(layer, "serve_as_momentum_copy", None):
                prepare()

    def train(self, mode: bool = True) -> "MomentumCopy":
        return super().train(False)

    def momentum(self, progress: float) -> float:
        """The value of m when a fraction `progress` of training is done."""
        return self.end - (self.end - self.start) * (1 + math.cos(math.pi * progress)) / 2

    @torch.no_grad()
    def follow(self, network: nn.Module, progress: float) -> None:
        averages, weights = (
            [t for t in (*module.parameters(), *module.buffers()) if t.is_floating_point()]
            for module in (self.network, network)
        )
        torch._foreach_lerp_(averages, weights, 1 - self.momentum(progress))
