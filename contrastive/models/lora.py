"""LoRA (Hu et al., 2021): a frozen linear layer W trains as W + SCALE * B @ A, where B starts at 0.

peft adds the adapters. Merging them needs only the weights, so a checkpoint opens without it.
"""

import copy
import re
import warnings
from collections.abc import Callable, Mapping
from typing import TypeVar

import torch
from torch import Tensor, nn

from contrastive.errors import UserError, import_extra

M = TypeVar("M", bound=nn.Module)

SCALE = 2  # alpha / rank. Checkpoints do not record it
LR_FACTOR = 10  # on the rate at which the whole model would be tuned
BASE, A, B = "base_layer", "lora_A.default.weight", "lora_B.default.weight"  # peft's names


def add_adapters(backbone: nn.Module, rank: int, run: Callable[[], object]) -> None:
    """Adapt each linear layer that `run` calls. Whether a parameter trains is left as it was."""
    if type(rank) is not int or rank < 1:
        raise UserError(f"lora must be null, or a rank such as 8, not {rank!r}.")
    peft = import_extra("peft", "lora")
    if not (targets := _called_layers(backbone, run)):
        raise UserError("This encoder has no linear layers for LoRA to adapt. Set lora=null.")
    trains = {parameter: parameter.requires_grad for parameter in backbone.parameters()}
    pattern = "|".join(map(re.escape, targets))  # in a list, a name would match as a suffix too
    config = peft.LoraConfig(r=rank, lora_alpha=SCALE * rank, target_modules=pattern)
    with warnings.catch_warnings(action="ignore"):  # it says that it transposes for GPT-2
        peft.inject_adapter_in_model(config, backbone)
    for parameter in backbone.parameters():  # a momentum copy trains nothing
        parameter.requires_grad_(trains.get(parameter, any(trains.values())))


def is_adapter(parameter_name: str) -> bool:
    return parameter_name.endswith((A, B))


def merged_weights(weights: Mapping[str, Tensor], model: nn.Module) -> dict[str, Tensor]:
    """A state dict with adapters -> that of the plain `model`, which computes the same."""
    plain = {f".{key}".replace(f".{BASE}.", ".")[1:]: value for key, value in weights.items()}
    layers = dict(model.named_modules())
    for name in [key.removesuffix(f".{A}") for key in weights if key.endswith(A)]:
        change = SCALE * plain.pop(f"{name}.{B}") @ plain.pop(f"{name}.{A}")
        transposed = _is_conv1d(layers.get(name))
        plain[f"{name}.weight"] = plain[f"{name}.weight"] + (change.T if transposed else change)
    return plain


def merged(model: M) -> M:
    """A copy with the adapters merged into their layers, or `model` itself if it has none."""
    weights = model.state_dict()
    if not (names := [key.removesuffix(f".{A}") for key in weights if key.endswith(A)]):
        return model
    plain = copy.deepcopy(model)
    for name in names:
        plain.set_submodule(name, plain.get_submodule(f"{name}.{BASE}"))
    plain.load_state_dict(merged_weights(weights, plain))
    return plain


def _called_layers(backbone: nn.Module, run: Callable[[], object]) -> list[str]:
    """Some attention modules read a layer's weight directly, and would pass its adapter by."""
    linear = {
        m: name for name, m in backbone.named_modules() if type(m) is nn.Linear or _is_conv1d(m)
    }
    called: set[str] = set()
    hooks = [m.register_forward_pre_hook(lambda m, _: called.add(linear[m])) for m in linear]
    try:
        with torch.no_grad():
            run()
    finally:
        for hook in hooks:
            hook.remove()
    return sorted(called)


def _is_conv1d(layer: object) -> bool:
    """Whether it is GPT-2's linear layer, whose weight is (in, out)."""
    return type(layer).__name__ == "Conv1D"
