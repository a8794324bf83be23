"""Fitting pictures and an encoder to each other: resizing, cropping, and the bands of its stem."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from contrastive.modalities.image.pixel_format import Size, height_width
from contrastive.models.weights import HEADS, File, read_weights, refuse_misfits, without_prefix

FILTERS: dict[str, dict[str, Any]] = {
    "bilinear": {"mode": "bilinear", "antialias": True},
    "bicubic": {"mode": "bicubic", "antialias": True},
    "nearest": {"mode": "nearest-exact"},
}


@dataclass(frozen=True)
class Resizing:
    """How a picture of any shape is brought to a size. A published model has its own way.

    Args:
        squash: whether its proportions are given up, so that none of its longer side is lost.
        zoom: it is resized to so many times the size, and the margin is cut off.
        rounds_down: where an odd margin's crop starts. Otherwise it starts at the even pixel.
    """

    squash: bool = False
    zoom: float = 1.0
    filter: str = "bilinear"
    rounds_down: bool = False

    def covered(self, size: Size) -> tuple[int, int]:
        """The height and width that the resized picture just covers."""
        height, width = height_width(size)
        return round(height * self.zoom), round(width * self.zoom)

    def start(self, margin: Any) -> Any:
        half, is_odd = margin // 2, margin % 2
        return half if self.rounds_down else half + is_odd * (half % 2)


CROP = Resizing()


def centre_crop(
    images: Tensor, size: Size, aspect: float | None = None, how: Resizing = CROP
) -> Tensor:
    """Resize uint8 (N, C, H, W) until it just covers `size`, and cut out the middle.

    For a square this is by default torchvision's v2 Resize(size) and CenterCrop(size). `aspect` is
    the pictures' true width / height, where they are stored stretched.
    """
    rows, columns = shape = how.covered(size)
    if not how.squash:
        aspect = aspect or images.shape[3] / images.shape[2]
        shape = max(rows, int(columns / aspect + 1e-4)), max(columns, int(rows * aspect + 1e-4))
    if images.shape[2:] != shape:
        exact = images if images.is_cpu else images.float()  # only the CPU resizes uint8
        exact = interpolate(exact, shape, **FILTERS[how.filter])
        images = exact if images.is_cpu else exact.round().clamp_(0, 255).to(torch.uint8)
    height, width = height_width(size)
    top, left = how.start(shape[0] - height), how.start(shape[1] - width)
    return images[:, :, top : top + height, left : left + width]


def portable_centre_crop(images: Tensor, size: Size, how: Resizing = CROP) -> Tensor:
    """`centre_crop` as two matrix products, which give the same levels as floats.

    ONNX's own Resize rounds differently, by enough to move an embedding.
    """
    height, width = height_width(size)
    given_height, given_width = images.shape[2:]
    rows: Any
    columns: Any
    rows, columns = how.covered(size)
    if not how.squash:
        rows, columns = (
            torch.sym_max(rows, columns * given_height // given_width),
            torch.sym_max(columns, rows * given_width // given_height),
        )
    across = (images.float() @ _weights(given_width, columns, width, how).T + 0.5).floor()
    down = _weights(given_height, rows, height, how) @ across.clamp(0, 255)
    return (down + 0.5).floor().clamp(0, 255)


def _weights(before: int, after: Any, kept: int, how: Resizing) -> Tensor:
    """(kept, before): the middle rows of the matrix that resizes one axis.

    Each row is the filter's curve and sums to 1, rounded as the CPU's uint8 kernel rounds it: to
    as many binary places as leave the largest weight within 15 bits.
    """
    inputs, outputs = (torch.arange(count).double() + 0.5 for count in (before, after))
    scale = (inputs[-1:] + 0.5) / (outputs[-1:] + 0.5)
    x = (inputs - scale * outputs[:, None]).abs() / scale.clamp(min=1)
    if how.filter == "nearest":
        weights = (inputs.floor() == (scale.float() * outputs[:, None]).float().floor()).double()
    elif how.filter == "bicubic":  # Keys's cubic, with a = -0.5
        far = (((x - 5) * x + 8) * x - 4) * -0.5 * (x < 2)
        weights = torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, far)
    else:
        weights = (1 - x).clamp(min=0)
    weights = weights / weights.sum(1, keepdim=True)
    units = torch.tensor([2.0**places for places in range(23)], dtype=torch.float64)
    unit = (units * (weights.max() * units + 0.5 < 2**15)).max()
    weights = weights[torch.arange(kept) + how.start(after - kept)]
    return (weights.sign() * (weights.abs() * unit + 0.5).floor() / unit).float()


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
    expected = backbone.state_dict()
    counters = {
        key for key in expected if key.endswith("num_batches_tracked")
    }  # old files lack them
    refuse_misfits(
        file,
        missing=expected.keys() - given.keys() - counters,
        unexpected={
            key for key in given.keys() - expected.keys() if key.split(".")[0] not in HEADS
        },
        misshapen={
            key for key in expected.keys() & given.keys() if expected[key].shape != given[key].shape
        },
    )
    backbone.load_state_dict({key: given.get(key, value) for key, value in expected.items()})
