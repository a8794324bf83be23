"""The features of an encoder's inner layers, from the pass that gives its own."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from contrastive.data.batch import Batch, Items
from contrastive.data.notices import some
from contrastive.data.split import Split
from contrastive.errors import UserError
from contrastive.evaluation.features import map_items, pass_size, whole
from contrastive.models.base import ItemEncoder
from contrastive.models.freezing import blocks
from contrastive.models.statistics import evaluating
from contrastive.models.tower import Model, encoder_of


class LayerReader:
    """Reads named modules of a backbone, each as its output's mean over positions or tokens.

    Args:
        names: as `named_modules` has them, or "all" for the blocks that `freeze` counts.
        sample: a few items, on which the layers are tried.
    """

    def __init__(self, model: Model, names: str | Sequence[str], sample: Batch) -> None:
        self.model, backbone = model, encoder_of(model).backbone
        modules = dict(backbone.named_modules())
        listed = set(blocks(backbone))
        usual = [name for name, module in modules.items() if name and module in listed]
        if names == "all":
            self._layers = {name: _with_activation(modules, name) for name in usual}
        else:
            self._layers = {name: [modules[name]] for name in names if name in modules}
        with torch.no_grad(), evaluating(model):
            found = self._read(sample.items)[1]
        self._layers = {name: self._layers[name] for name in self._layers if name in found}
        self.widths = {name: found[name].shape[1] for name in self._layers}
        if (unknown := [] if names == "all" else [n for n in names if n not in found]) or not found:
            raise UserError(
                f"evaluation.layers: the encoder has no layer {some(unknown) or 'with weights'} "
                f"that gives features for each item. Its blocks are: {some(usual, 50) or 'none'}."
            )

    def encode(self, sets: Sequence[Split]) -> tuple[Tensor, dict[str, Tensor]]:
        """The model's (N, D) and each layer's (N, C), on the first process, as `encode` does."""

        def joined(batch: Batch) -> Tensor:
            features, layers = self._read(batch.items)
            return torch.cat([features.float(), *(layers[name] for name in self.widths)], dim=1)

        with evaluating(self.model):
            x = map_items(joined, whole(sets), pass_size(self.model), "Encoding")
        if not len(x):
            return x, {}
        widths = list(self.widths.values())
        features, *layers = x.split([x.shape[1] - sum(widths), *widths], dim=1)
        return features, dict(zip(self.widths, layers, strict=True))

    def _read(self, items: Items) -> tuple[Tensor, dict[str, Tensor]]:
        """Items of one length go together, so that no mean includes padding."""
        encoder = encoder_of(self.model)
        if not (isinstance(encoder, ItemEncoder) and isinstance(items, list)):
            return self._read_unpadded(items)
        rows = defaultdict(list)
        for row, item in enumerate(items):
            rows[getattr(encoder.prepare([item]), "shape", row)].append(row)
        parts = [self._read_unpadded([items[row] for row in part]) for part in rows.values()]
        places = torch.tensor([row for part in rows.values() for row in part]).argsort()
        layers = {
            name: torch.cat([part[1][name] for part in parts])[places] for name in parts[0][1]
        }
        return torch.cat([part[0] for part in parts])[places], layers

    def _read_unpadded(self, items: Items) -> tuple[Tensor, dict[str, Tensor]]:
        seen: dict[str, list[Tensor]] = defaultdict(list)
        share = encoder_of(self.model).filled_share(items)

        def keep(name: str, _: nn.Module, __: object, output: object) -> None:
            output = output[0] if isinstance(output, tuple) else output
            if isinstance(output, Tensor) and output.ndim > 1 and output.is_floating_point():
                seen[name].append(_pooled(output, self._layers[name], share))

        with ExitStack() as hooks, torch.compiler.set_stance("force_eager"):  # or no hook would run
            for name, modules in self._layers.items():
                hooks.enter_context(modules[-1].register_forward_hook(partial(keep, name)))
            features = self.model.encode_batch(items)
        # An encoder may take the items twice, as one that averages over flips does.
        return features, {
            name: torch.cat(calls).unflatten(0, (-1, len(features))).mean(0)
            for name, calls in seen.items()
            if len({call.shape[1] for call in calls}) == 1
            and sum(map(len, calls)) % len(features) == 0
        }


def _with_activation(modules: dict[str, nn.Module], name: str) -> list[nn.Module]:
    """A block; or a bare layer in a stack, and the norm and activation that follow it."""
    layer, stack = modules[name], modules[name.rpartition(".")[0]]
    if list(layer.children()) or not isinstance(stack, nn.Sequential):
        return [layer]
    members = list(stack)
    return [layer, *_until_reshaped(members[members.index(layer) + 1 :])]


def _until_reshaped(layers: Sequence[nn.Module]) -> Iterator[nn.Module]:
    for layer in layers:
        family = type(layer).__module__.rpartition(".")[2]
        if family not in ("activation", "batchnorm", "normalization", "pooling", "dropout"):
            return
        yield layer


def _pooled(output: Tensor, modules: Sequence[nn.Module], share: float) -> Tensor:
    """(N, ...) -> (N, C), over the first `share` of the positions.

    Channels are first after a convolution, and last after a Linear.
    """
    if output.ndim == 2:
        return output.float()
    inner = [part for module in modules for part in module.modules()]
    sizes = [getattr(part, "out_channels", getattr(part, "out_features", 0)) for part in inner]
    channels = next((size for size in reversed(sizes) if size), 0)
    is_first, is_last = (output.shape[axis] == channels for axis in (1, -1))
    if is_first == is_last:  # by convention, tokens are (N, L, C) and images (N, C, H, W)
        is_last = output.ndim == 3 and not any(isinstance(part, nn.Conv1d) for part in inner)
    positions = (output if is_last else output.movedim(1, -1)).float().flatten(1, -2)
    return positions[:, : math.ceil(share * positions.shape[1] - 1e-6)].mean(1)
