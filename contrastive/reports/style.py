"""How pages, tables and figures show numbers, and the colours that they share."""

import math
from typing import TypeGuard

INK, MUTED, FAINT, GREY = "#1d2430", "#667080", "#eeefec", "#b9c0ca"
BLUE, ORANGE = "#2f62c9", "#e5883a"
COLOURS = (
    *(BLUE, ORANGE, "#2a9d78", "#d1495b", "#8a63c9"),
    *("#45b3d6", "#8c6a4f", "#e07fb8", "#a8ad35", "#4b5668"),
)


DASH = "\N{EN DASH}"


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
