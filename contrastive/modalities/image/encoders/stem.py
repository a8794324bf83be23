"""A backbone's first convolution: how many bands it takes, and in which patches."""

import torch
from torch import nn

from contrastive.models.weights import HEADS, File, read_weights, refuse_misfits, without_prefix


def first_convolution(backbone: nn.Module) -> nn.Conv2d | None:
    return next((layer for layer in backbone.modules() if isinstance(layer, nn.Conv2d)), None)


def adapt_stem(backbone: nn.Module, bands: int) -> None:
    """Make the first convolution take `bands` bands, in place and without random draws.

    The bands take the existing filters in turn (red, green, blue, red, ...), and those that share
    a filter share its weight. So a picture that is alike in all bands gives the output it gave
    before, and pretrained layers behind the stem see what they are used to.
    """
    stem = first_convolution(backbone)
    if stem is None or stem.groups != 1 or (before := stem.in_channels) == bands:
        return
    turns = torch.arange(max(before, bands))
    shares = torch.zeros(before, bands)
    shares[turns % before, turns % bands] = 1
    shares /= shares.sum(1, keepdim=True)
    weight = torch.einsum("oihw,ib->obhw", stem.weight.detach(), shares.to(stem.weight))
    layout = torch.contiguous_format if stem.weight.is_contiguous() else torch.channels_last
    stem.weight = nn.Parameter(weight.contiguous(memory_format=layout), stem.weight.requires_grad)
    stem.in_channels = bands
    for layer in backbone.modules():  # Hugging Face's models check their input against this
        if getattr(layer, "num_channels", None) == before and list(layer.children()):
            layer.num_channels = bands  # type: ignore[assignment]


def patch_size(backbone: nn.Module) -> int:
    """The side of a vision transformer's patches, of which views need a whole number; else 1."""
    stem = first_convolution(backbone)
    is_patchwise = stem is not None and stem.kernel_size == stem.stride and stem.stride[0] > 4
    return stem.stride[0] if stem is not None and is_patchwise else 1


def load_weights(backbone: nn.Module, file: File) -> None:
    """Fill all of `backbone` from the file, or refuse. A prefix such as `module.` is dropped."""
    given = without_prefix(read_weights(file), backbone.state_dict())
    stem = first_convolution(backbone)
    for name, weight in backbone.named_parameters():
        if stem and weight is stem.weight and name in given and given[name].ndim == 4:
            adapt_stem(backbone, given[name].shape[1])  # the file may be for other bands
            break
    own = backbone.state_dict()
    counters = {key for key in own if key.endswith("num_batches_tracked")}  # old files lack them
    refuse_misfits(
        file,
        missing=own.keys() - given.keys() - counters,
        unexpected={key for key in given.keys() - own.keys() if key.split(".")[0] not in HEADS},
        misshapen={key for key in own.keys() & given.keys() if own[key].shape != given[key].shape},
    )
    backbone.load_state_dict({key: given.get(key, value) for key, value in own.items()})
