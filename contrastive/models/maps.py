"""Finding the last feature map, or the tokens, of any backbone, by watching one pass."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

POOLING = re.compile(r"(^|\.)(head|classifier|\w*pool\w*)(\.|$)")  # in a layer's dotted name
POOLS = (nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool1d, nn.AdaptiveMaxPool2d)


def with_last_map(backbone: nn.Module, run: Callable[[], Tensor]) -> tuple[Tensor, Tensor | None]:
    """What `run` returns, and the last map (N, positions, C) that a layer of `backbone` gave.

    Positions go row by row. Class and register tokens are left out.
    """
    watcher = _Watcher()
    with ExitStack() as hooks, torch.compiler.set_stance("force_eager"):  # or no hook would run
        for name, layer in backbone.named_modules():
            pools = isinstance(layer, POOLS) or bool(POOLING.search(name))
            hooks.enter_context(layer.register_forward_hook(partial(watcher.see, pools)))
        result = run()
    if (found := watcher.channels_last()) is None:
        return result, None
    return result, found.flatten(1, -2)[:, _prefix_tokens(backbone) if found.ndim == 3 else 0 :]


class _Watcher:
    def __init__(self) -> None:
        self.map: Tensor | None = None
        self.channels = 0  # of the latest convolution or linear layer that gave a map
        self.is_pooled = False

    def see(self, pools: bool, layer: nn.Module, _: object, output: object) -> None:
        if isinstance(output, dict):  # as Hugging Face's models return
            output = output.get("last_hidden_state")
        elif isinstance(output, tuple) and output:
            output = output[0]
        if not isinstance(output, Tensor) or output.ndim < 3:
            return
        has_positions = sum(side > 1 for side in output.shape[1:]) > 1
        self.is_pooled = pools or (self.is_pooled and not has_positions)
        if not self.is_pooled:
            self.map = output
            self.channels = getattr(
                layer, "out_channels", getattr(layer, "out_features", self.channels)
            )

    def channels_last(self) -> Tensor | None:
        if self.map is None:
            return None
        is_first, is_last = (self.map.shape[axis] == self.channels for axis in (1, -1))
        if is_first == is_last:  # by convention, tokens are (N, L, C) and images (N, C, H, W)
            is_last = self.map.ndim == 3
        return self.map if is_last else self.map.movedim(1, -1)


def _prefix_tokens(backbone: nn.Module) -> int:
    """As this package's Hugging Face wrapper, timm and torchvision each tell it."""
    for name in ("prefix_tokens", "num_prefix_tokens"):
        if hasattr(backbone, name):
            return int(getattr(backbone, name))
    return int(hasattr(backbone, "class_token"))
