"""How the values in a file become the 8-bit pixels that a run trains on.

The data and the encoder share this one conversion, so that training, `embed`, `load_encoder` and
ONNX agree.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import torch
from torch import Tensor

from contrastive.errors import UserError

Range = tuple[float, float]  # the values of black and of white

FULL_RANGES = ((0, 1), (-1, 1), (0, 255), (0, 65535))


@dataclass(frozen=True)
class PixelFormat:
    """The bands and the intensity range of a data set. It is saved with the encoder.

    Args:
        channels: "auto" keeps every band but one that the file marks as alpha. "rgb" takes a
            second or fourth band for alpha, "all" keeps every band, and a list picks bands,
            counted from 0.
        range: [black, white] for images of more than 8 bits. "auto" is not measured yet, and
            "per_image" scales each image by the full range of its own type.
        bands: how many the encoder takes, or None if not measured yet. Grey counts as 3.
        scale_8_bit: whether `range` is for 8-bit images too.
        use_window: whether a DICOM file's own window comes before `range`.
    """

    channels: str | tuple[int, ...] = "auto"
    range: str | Range = "auto"
    bands: int | None = None
    scale_8_bit: bool = False
    use_window: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "channels", _checked_channels(self.channels))
        object.__setattr__(self, "range", _checked_range(self.range))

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
        return values[..., list(self.channels), :, :]

    def scale(self, values: Tensor, full_range: Range = (0, 255)) -> Tensor:
        """Floats from 0 to 1. `full_range` is the values' own, for where `range` is no pair."""
        is_exempt = values.dtype == torch.uint8 and not self.scale_8_bit
        return to_unit(
            values, full_range if is_exempt or isinstance(self.range, str) else self.range
        )

    def description(self) -> dict[str, Any]:
        """The settings as plain values, leaving out those that are assumed when absent."""
        changed = {
            field.name: list(value) if isinstance(value, tuple) else value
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


def to_unit(values: Tensor, limits: Range) -> Tensor:
    """(values - black) / (white - black) in float32, clipped to [0, 1]. NaN is black."""
    black, white = limits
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


def _checked_range(limits: Any) -> str | Range:
    if isinstance(limits, str) and limits.lower() in ("auto", "per_image"):
        return limits.lower()
    is_pair = isinstance(limits, Sequence) and len(limits) == 2
    is_numeric = is_pair and all(isinstance(x, int | float) and math.isfinite(x) for x in limits)
    if is_numeric and limits[0] < limits[1]:
        return float(limits[0]), float(limits[1])
    raise UserError(
        f"data.range is {limits!r}. Use auto, per_image, or [black,white] with black below white, "
        "such as [0,4095]."
    )


AUTO = PixelFormat()
UNSTATED = PixelFormat(range="per_image")  # what an encoder saved without a range was trained on
