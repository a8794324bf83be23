"""A matplotlib figure in the project's style, drawn without pyplot."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

from contrastive.reports.palette import FAINT, GREY, INK, MUTED

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_NAME = 18
WIDER_FONTS = ("Noto Sans CJK JP", "Noto Sans", "Arial Unicode MS", "Microsoft YaHei")
STYLE: dict[Any, Any] = {
    "font.size": 8.5,
    "text.color": INK,
    "text.parse_math": False,  # a class may be called "$5 to $10"
    "text.usetex": False,
    "axes.axisbelow": True,
    "axes.edgecolor": GREY,
    "axes.labelcolor": MUTED,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": FAINT,
    "legend.frameon": False,
    "xtick.color": GREY,
    "xtick.labelcolor": MUTED,
    "ytick.left": False,
    "ytick.labelcolor": MUTED,
}


@contextmanager
def canvas(height: float) -> Iterator["Axes"]:
    """Axes to draw on, and to pass to `png` before the block ends."""
    from matplotlib import style
    from matplotlib.figure import Figure

    with warnings.catch_warnings(), style.context(["default", STYLE | {"font.family": _fonts()}]):
        warnings.simplefilter("ignore")
        yield Figure(figsize=(5.6, height), dpi=180, layout="constrained").add_subplot()


def png(axes: "Axes") -> bytes:
    file = io.BytesIO()
    figure: Any = axes.figure
    figure.savefig(file, format="png", metadata={"Software": None})
    return file.getvalue()


def legible(classes: Sequence[str], index: int) -> str:
    """A class's name, shortened, or its number if no installed font can draw it."""
    from matplotlib.font_manager import findfont, get_font

    name = " ".join(str(classes[index]).split()) if index < len(classes) else ""
    if len(name) > MAX_NAME:  # long names tend to differ at one end or the other
        name = f"{name[: MAX_NAME - 8]}\N{HORIZONTAL ELLIPSIS}{name[-7:]}"
    fonts = [get_font(findfont(family)) for family in _fonts()]
    drawable = all(any(font.get_char_index(ord(letter)) for font in fonts) for letter in name)
    return name if name and drawable else f"class {index}"


@cache
def _fonts() -> list[str]:
    from matplotlib.font_manager import fontManager

    installed = fontManager.get_font_names()
    return ["DejaVu Sans", *(name for name in WIDER_FONTS if name in installed)]
