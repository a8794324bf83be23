"""Overrides as users type them, put so that Hydra reads them as they were meant.

Its grammar chokes on `John's` and reads 2024_01 as 202401, and it would merge a list of loggers.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

PATH_KEYS = {
    "checkpoint",
    "data.cache_dir",
    "data.image_dir",
    "data.key",
    "data.negatives",
    "data.query",
    "data.root",
    *(f"{tower}encoder.{key}" for tower in ("", "query_", "key_") for key in ("name", "weights")),
    "hydra.run.dir",
    "hydra.sweep.dir",
    "init_from",
    "input",
    "model",
    "noise.weights",
    "output",
    "query",
    "run_dir",
}
# Hydra would read these as text, and any text counts as true.
TRUTHS = {"yes": "true", "on": "true", "no": "false", "off": "false"}


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def leaves(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each dotted key, with its value."""
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def for_hydra(overrides: Sequence[str], sweeping: bool = False) -> list[str]:
    keys = set(map(key_of, overrides))
    own_logger = "logger._target_" in keys and "logger" not in keys  # without wandb's settings
    words = ["logger=none"] if own_logger else []
    outdone = [i for i, text in enumerate(overrides) if text.startswith("logger=")][:-1]
    for override in (text for i, text in enumerate(overrides) if i not in outdone):
        words += _objects(override) or [protect(override, sweeping)]
    return words


def _objects(override: str) -> list[str]:
    """`logger` or `callbacks` as a `{_target_: ...}` or a list of them, or a list of loggers."""
    key, value = key_of(override), override.partition("=")[2].strip()
    if key == "callbacks._target_":
        return [f"++{key}={value}"]
    if key in ("logger", "callbacks") and re.match(r"\[?\s*\{", value):
        value = f"{{list:{value}}}" if value.startswith("[") else value
        return [*["~logger"] * (key == "logger"), f"++{key}={value}"]
    if key == "logger" and re.fullmatch(r"\[[\w\s,]+\]", value):
        names = re.findall(r"\w+", value)
        return ["~logger", *(f"+logger@logger.{name}={name}" for name in names)]
    return []


def protect(override: str, sweeping: bool = False) -> str:
    """Quote the value if it is a path. In a sweep, commas part paths unless the whole exists."""
    left, _, value = override.partition("=")
    if key_of(override) not in PATH_KEYS and value in TRUTHS:
        return f"{left}={TRUTHS[value]}"
    if key_of(override) not in PATH_KEYS or value in ("", "null"):
        return override
    is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    if is_quoted or (key_of(override) == "noise.weights" and value.startswith("[")):
        return override
    whole = not sweeping or key_of(override).endswith("dir") or Path(value).expanduser().exists()
    return f"{left}={','.join(map(quote, [value] if whole else value.split(',')))}"


def quote(text: str) -> str:
    """Hydra reads backslashes as escapes only before a quote, the closing one included."""
    escaped = re.sub(r'(\\*)("|$)', lambda m: m[1] * 2 + ('\\"' if m[2] else ""), text)
    return f'"{escaped}"'
