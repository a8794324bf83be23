"""How pages, tables and figures show numbers, and the colours that they share."""

import colorsys
import math
from typing import TypeGuard

INK, MUTED, FAINT, GREY = "#1d2430", "#667080", "#eeefec", "#b9c0ca"
BLUE, ORANGE = "#2f62c9", "#e5883a"
COLOURS = (
    *(BLUE, ORANGE, "#2a9d78", "#d1495b", "#8a63c9"),
    *("#45b3d6", "#8c6a4f", "#e07fb8", "#a8ad35", "#4b5668"),
)


DASH = "\N{EN DASH}"


def colour(number: int) -> str:
    """The palette's colours, and after them as many more as are asked for."""
    if number < len(COLOURS):
        return COLOURS[number]
    hue = number * 0.381966 % 1  # the golden angle, which never comes back to a hue
    channels = colorsys.hls_to_rgb(hue, 0.38 + 0.1 * (number % 3), 0.6)
    return "#" + bytes(round(255 * channel) for channel in channels).hex()


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and math.isfinite(value)


def number(value: object) -> str:
    """Three significant digits, or the whole number with its thousands marked."""
    if not is_number(value):
        return DASH
    if isinstance(value, int) or 99.95 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value:#.3g}" if value else "0"


def percent(fraction: object) -> str:
    """In per cent, without the sign."""
    return f"{100 * fraction:.1f}" if is_number(fraction) else DASH


def duration(seconds: object) -> str:
    if not is_number(seconds):
        return DASH
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
