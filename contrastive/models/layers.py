"""Projectors and predictors, and their description as plain values, which imports no code."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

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


class Normalize(nn.Module):
    """Rows -> rows of length 1."""

    def forward(self, x: Tensor) -> Tensor:
        return normalize(x, dim=-1)


class Truncate(nn.Module):
    """(N, D) -> (N, width), the leading columns."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = self.channels = width

    def forward(self, x: Tensor) -> Tensor:
        return x[:, : self.width]


class Adapter(nn.Module):
    """(N, width) -> x + W dropout(x). W starts at 0, so at first it changes nothing."""

    def __init__(self, width: int, dropout: float = 0.0) -> None:
        super().__init__()
        if not isinstance(dropout, int | float) or not 0 <= dropout < 1:
            raise UserError(f"An adapter's dropout must be from 0 to below 1, not {dropout!r}.")
        self.width, self.dropout = width, dropout
        self.weight = nn.Parameter(torch.zeros(width, width))

    def forward(self, x: Tensor) -> Tensor:
        return x + nn.functional.dropout(x, self.dropout, self.training) @ self.weight.T

    def matrix(self) -> Tensor:
        """I + W, the weight of the linear layer that it is in eval mode."""
        return torch.eye(self.width).to(self.weight) + self.weight


def identity_mlp(width: int) -> nn.Sequential:
    """An MLP that starts as relu(x) - relu(-x) = x. Unlike a residual one, any format holds it."""
    up, down = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
    both = torch.cat([torch.eye(width), -torch.eye(width)])
    for layer, weight in ((up, both), (down, both.T)):
        layer.load_state_dict({"weight": weight, "bias": torch.zeros(len(weight))})
    return nn.Sequential(up, nn.ReLU(), down)


class MeanOfCells(nn.Module):
    """A flattened map (N, C * cells) -> (N, channels), the mean of each of the last channels."""

    def __init__(self, cells: int, channels: int) -> None:
        super().__init__()
        self.cells, self.channels = cells, channels

    def forward(self, x: Tensor) -> Tensor:
        last = x[:, -self.channels * self.cells :]
        return last if self.cells == 1 else last.unflatten(1, (-1, self.cells)).mean(2)


ACTIVATIONS = (nn.ReLU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid)
# Each layer that can be saved, with the attributes that are also its arguments.
ARGUMENTS: dict[type[nn.Module], tuple[str, ...]] = dict.fromkeys(ACTIVATIONS, ()) | {
    nn.Linear: ("in_features", "out_features", "bias"),
    nn.BatchNorm1d: ("num_features", "eps", "affine", "track_running_stats"),
    nn.LayerNorm: ("normalized_shape", "eps", "elementwise_affine", "bias"),
    nn.GELU: ("approximate",),
    nn.Dropout: ("p",),
    nn.Identity: (),
    Normalize: (),
    Truncate: ("width",),
    Adapter: ("width", "dropout"),
    MeanOfCells: ("cells", "channels"),
}
BY_NAME = {layer.__name__: layer for layer in ARGUMENTS}


def describe_layers(module: nn.Module) -> dict[str, Any] | None:
    """None if `module` is, or holds, anything but known layers in sequence."""
    if type(module).forward is nn.Sequential.forward:
        children = {name: describe_layers(module.get_submodule(name)) for name in module._modules}
        return None if None in children.values() else {"layer": "Sequential", "children": children}
    layer = nn.BatchNorm1d if isinstance(module, nn.SyncBatchNorm) else type(module)
    if layer not in ARGUMENTS:
        return None
    arguments = {name: getattr(module, name) for name in ARGUMENTS[layer]}
    if "bias" in arguments:
        arguments["bias"] = arguments["bias"] is not None
    return {"layer": layer.__name__, "arguments": arguments}


def rebuild_layers(description: dict[str, Any]) -> nn.Module:
    """What `describe_layers` described, with the same state keys and new weights."""
    if description["layer"] != "Sequential":
        return BY_NAME[description["layer"]](**description["arguments"])
    stack = nn.Sequential()
    for name, child in description["children"].items():
        stack.add_module(name, rebuild_layers(child))
    return stack


def flatten_layers(module: nn.Module) -> list[nn.Module]:
    """The layers in the order in which they run."""
    if not isinstance(module, nn.Sequential):
        return [module]
    return [layer for child in module for layer in flatten_layers(child)]
