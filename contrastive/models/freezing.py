"""Which of a backbone's parameters the `freeze` setting names."""

from collections.abc import Iterator
from itertools import takewhile

from torch import nn

from contrastive.errors import UserError

Freeze = str | int
WHOLLY = ("all", "adapter")  # the settings that freeze the whole backbone
LISTS = (nn.Sequential, nn.ModuleList)


def parse_freeze(freeze: object, pretrained: bool) -> Freeze:
    """A user's setting -> "none", "norms", "all", "adapter" or a number of blocks."""
    word = str(freeze).strip().lower()
    word = {"auto": "norms" if pretrained else "none", "true": "all", "false": "none"}.get(
        word, word
    )
    if word.isdecimal():
        return int(word)
    if word not in ("none", "norms", *WHOLLY):
        raise UserError(
            "freeze must be auto, none, norms, all, adapter or a number of leading blocks, not "
            f"{freeze!r}."
        )
    return word


def frozen_parameters(backbone: nn.Module, freeze: Freeze) -> list[str]:
    """The names of the parameters that do not train."""
    parameters = dict(backbone.named_parameters())
    if isinstance(freeze, str) or freeze == 0:
        return list(parameters) if freeze in WHOLLY else []
    found = blocks(backbone)
    if freeze > len(found):
        raise UserError(
            f"freeze={freeze} asks for more blocks than the {len(found)} that this encoder has. "
            "Use a smaller number, or freeze=all."
        )
    last, ordered = found[freeze - 1], list(parameters.values())
    of_last = set(last.parameters())
    end = 1 + max(place for place, parameter in enumerate(ordered) if parameter in of_last)
    if not list(last.children()):  # a bare layer takes its norm along
        end += len(list(takewhile(lambda parameter: parameter.ndim <= 1, ordered[end:])))
    return list(parameters)[:end]


def blocks(backbone: nn.Module) -> list[nn.Module]:
    """A transformer's layers or a ResNet's residual blocks; in a plain stack, each weight layer."""
    layers = [m for m in backbone.modules() if any(p.ndim > 1 for p in m.parameters(recurse=False))]
    return list(_listed_blocks(backbone)) or layers


def _listed_blocks(module: nn.Module) -> Iterator[nn.Module]:
    """The outermost members of lists that are made of several weight layers, stages apart."""
    for child in module.children():
        is_stage = isinstance(child, LISTS) or hasattr(child, "blocks") or hasattr(child, "layers")
        matrices = sum(parameter.ndim > 1 for parameter in child.parameters())
        if isinstance(module, LISTS) and not is_stage and matrices > 1:
            yield child
        else:
            yield from _listed_blocks(child)
