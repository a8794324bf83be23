"""The settings under `data` that say how items are read and kept."""

from collections.abc import Mapping
from typing import Any

from contrastive.data.columns import Options
from contrastive.errors import UserError
from contrastive.modality import modalities

CACHES = ("auto", "memory", "disk", "none")
COMMON = {"cache": "auto", "cache_dir": None, "max_unreadable": 0.1, "workers": None}
COMMON["as_trained"] = False  # whether files are read as in the encoder's training, or measured


def default_options() -> dict[str, Any]:
    """Those of all kinds, and each kind's own."""
    return COMMON | {key: value for kind in modalities() for key, value in kind.options.items()}


def checked_options(given: Mapping[str, Any]) -> Options:
    """`given`, with the defaults for what it leaves out."""
    options = default_options()
    if unknown := given.keys() - options.keys():
        raise UserError(f"The data has no setting {min(unknown)!r}. Check its spelling.")
    options |= given
    if not isinstance(most := options["max_unreadable"], int | float) or not 0 <= most <= 1:
        raise UserError(f"data.max_unreadable is {most!r}. Use a fraction from 0 to 1.")
    if options["cache"] not in CACHES:
        raise UserError(f"data.cache is {options['cache']!r}. Use one of {', '.join(CACHES)}.")
    return options
