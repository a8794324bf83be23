"""Image sizes: one side for a square, or a height and a width."""

from collections.abc import Sequence
from typing import Any

from contrastive.errors import UserError

Size = int | tuple[int, int]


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
