"""Making paths safe for Hydra's grammar, which chokes on `John's` and reads 2024_01 as 202401."""

import re
from pathlib import Path

PATH_KEYS = {
    "checkpoint",
    "data.cache_dir",
    "data.root",
    "init_from",
    "input",
    "model",
    "noise.weights",
    "output",
    "run_dir",
}
# Hydra would read these as text, and any text counts as true.
TRUTHS = {"yes": "true", "on": "true", "no": "false", "off": "false"}


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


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
    whole = not sweeping or key_of(override) == "run_dir" or Path(value).expanduser().exists()
    return f"{left}={','.join(map(quote, [value] if whole else value.split(',')))}"


def quote(text: str) -> str:
    """Hydra reads backslashes as escapes only before a quote, the closing one included."""
    escaped = re.sub(r'(\\*)("|$)', lambda m: m[1] * 2 + ('\\"' if m[2] else ""), text)
    return f'"{escaped}"'
