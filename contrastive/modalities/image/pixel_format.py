"""The size, bands and intensity range of the 8-bit pixels that a run trains on.

The data and the encoder share this one conversion, so that training, `embed`, `load_encoder` and
ONNX agree.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from contrastive.errors import UserError

Size = int | tuple[int, int]
Range = tuple[float, float]  # the values of black and of white

FULL_RANGES = ((0, 1), (-1, 1), (0, 255), (0, 65535))


def as_size(size: object, name: str = "data.image_size") -> Size:
    """Check a size such as 224 or [32, 160]. A square always comes back as one number."""
    sides: list[Any] = list(size) if isinstance(size, Sequence) else [size, size]
    if len(sides) != 2 or not all(type(side) is int and side >= 1 for side in sides):
        raise UserError(
            f"{name} must be a whole number of pixels, such as 224, or [height,width], "
            f"not {size!r}."
        )
    height, width = sides
    return height if height == width else (height, width)


def height_width(size: int | Sequence[int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def plain_size(size: Size) -> int | list[int]:
    """The size as a config or a checkpoint holds it."""
    return size if isinstance(size, int) else list(size)


def scale_size(size: Size, factor: float, step: int = 1) -> Size:
    """`size` times `factor`, with each side rounded to a multiple of `step`."""
    return as_size([step * max(1, round(side * factor / step)) for side in height_width(size)])


@dataclass(frozen=True)
class PixelFormat:
    """The bands and the intensity range of a data set. It is saved with the encoder.

    Args:
        channels: "auto" keeps every band but one that the file marks as alpha. "rgb" takes a
            second or fourth band for alpha, "all" keeps every band, and a list picks bands,
            counted from 0.
        range: [black, white] for images of more than 8 bits. "auto" is not measured yet, and
            "per_image" scales each image by the full range of its own type. A list of such pairs
            has one for each band that is kept.
        bands: how many the encoder takes, or None if not measured yet. Grey counts as 3.
        scale_8_bit: whether `range` is for 8-bit images too.
        use_window: whether a DICOM file's own window comes before `range`.
        page: which page or frame to read, counted from 0. With None, a file must have only one.
    """

    channels: str | tuple[int, ...] = "auto"
    range: str | Range | tuple[Range, ...] = "auto"
    bands: int | None = None
    scale_8_bit: bool = False
    use_window: bool = True
    page: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "channels", _checked_channels(self.channels))
        object.__setattr__(self, "range", _checked_range(self.range))
        if self.page is not None and (type(self.page) is not int or self.page < 0):
            raise UserError(f"data.page is {self.page!r}. Use null, or a number counted from 0.")

    @property
    def ranges(self) -> list[Range]:
        """One for all bands, one for each, or none if `range` is a word."""
        if isinstance(self.range, str):
            return []
        return [(black, white) for black, white in np.reshape(self.range, (-1, 2)).tolist()]

    @property
    def keeps_alpha(self) -> bool:
        """Whether a band that is marked as alpha is a band like any other."""
        return self.channels not in ("auto", "rgb")

    @property
    def is_ordinary(self) -> bool:
        """Whether these are grey or colour pictures that use the full range of their type."""
        has_full_range = isinstance(self.range, str) or self.range in FULL_RANGES
        has_full_range = has_full_range and not self.scale_8_bit
        return has_full_range and not self.keeps_alpha and self.bands in (None, 3)

    def select(self, values: Tensor) -> Tensor:
        """The listed bands of (..., C, H, W), in the list's order."""
        if isinstance(self.channels, str):
            return values
        if (count := values.shape[-3]) == 1 and max(self.channels) < 3:  # grey among colour
            return values
        if max(self.channels) >= count:
            raise ValueError(
                f"it has {count} bands, counted from 0, and data.channels asks for band "
                f"{max(self.channels)}"
            )
        # In torch 2.9, uint16 cannot be indexed by a list.
        return torch.stack([values.select(-3, band) for band in self.channels], -3)

    def scale(self, values: Tensor, full_range: Range = (0, 255)) -> Tensor:
        """Floats from 0 to 1. `full_range` is the values' own, for where `range` is no pair."""
        is_exempt = values.dtype == torch.uint8 and not self.scale_8_bit
        return to_unit(values, *([] if is_exempt else self.ranges) or [full_range])

    def description(self) -> dict[str, Any]:
        """The settings as plain values, leaving out those that are assumed when absent."""
        changed = {
            field.name: np.array(value).tolist() if isinstance(value, tuple) else value
            for field in fields(self)
            if (value := getattr(self, field.name)) != getattr(UNSTATED, field.name)
        }
        changed.pop("bands", None)  # it is the length of the encoder's `mean`
        return changed

    @classmethod
    def from_description(cls, saved: Mapping[str, Any], bands: int) -> Self:
        values = {f.name: saved.get(f.name, getattr(UNSTATED, f.name)) for f in fields(cls)}
        values["bands"] = bands
        return cls(**values)


def to_unit(values: Tensor, *limits: Range) -> Tensor:
    """(values - black) / (white - black) in float32, clipped to [0, 1]. NaN is black.

    Several `limits` are those of the bands of (..., C, H, W).
    """
    if len(limits) > 1:
        bands = values.expand(*values.shape[:-3], len(limits), -1, -1).split(1, -3)
        return torch.cat([to_unit(*band) for band in zip(bands, limits, strict=True)], -3)
    ((black, white),) = limits
    # A tensor, because GPUs divide by a number less exactly, which could change the rounding.
    span = torch.full((1,), white - black, device=values.device)
    scaled = ((values.float() - black) / span).clamp(0, 1)
    return torch.where(scaled.isnan(), 0, scaled)


def on_white(colour: Tensor, alpha: Tensor) -> Tensor:
    """Floats from 0 to 1, laid over a white ground."""
    return 1 - (1 - colour) * alpha


def to_uint8(unit: Tensor) -> Tensor:
    return (255 * unit).round().to(torch.uint8)


def as_rgb(pixels: Tensor) -> Tensor:
    """(..., C, H, W) to be shown: the first three bands, repeated if there are fewer."""
    return pixels[..., [band % pixels.shape[-3] for band in range(3)], :, :]


def _checked_channels(channels: Any) -> str | tuple[int, ...]:
    if isinstance(channels, str) and channels.lower() in ("auto", "rgb", "all"):
        return channels.lower()
    is_list = isinstance(channels, Sequence) and len(channels) > 0
    if is_list and all(type(band) is int and band >= 0 for band in channels):
        return tuple(channels)
    raise UserError(
        f"data.channels is {channels!r}. Use auto, rgb, all, or a list of band numbers counted "
        "from 0, such as [3,2,1]."
    )


def _checked_range(limits: Any) -> str | Range | tuple[Range, ...]:
    if isinstance(limits, str) and limits.lower() in ("auto", "per_image"):
        return limits.lower()
    if _is_range(limits):
        return float(limits[0]), float(limits[1])
    if isinstance(limits, Sequence) and limits and all(map(_is_range, limits)):
        pairs = tuple((float(black), float(white)) for black, white in limits)
        return pairs if len(pairs) > 1 else pairs[0]
    raise UserError(
        f"data.range is {limits!r}. Use auto, per_image, [black,white] with black below white, "
        "such as [0,4095], or a list of those with one for each band."
    )


def _is_range(limits: object) -> bool:
    return (
        isinstance(limits, Sequence)
        and len(limits) == 2
        and all(isinstance(x, int | float) and math.isfinite(x) for x in limits)
        and limits[0] < limits[1]
    )


AUTO = PixelFormat()
UNSTATED = PixelFormat(range="per_image")  # what an encoder saved without a range was trained on
