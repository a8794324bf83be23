"""Overrides as users type them, put so that Hydra reads them as they were meant.

Its grammar chokes on `John's` and reads 2024_01 as 202401, and it would merge a list of loggers.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser

Settings = dict[str, Any]  # a config as plain values

PATH_KEYS = {
    "checkpoint",
    "data.cache_dir",
    "data.catalogue",
    "data.corpus",
    "data.image_dir",
    "data.key",
    "data.negatives",
    "data.query",
    "data.root",
    *(f"{tower}encoder.{key}" for tower in ("", "query_", "key_") for key in ("name", "weights")),
    "hydra.run.dir",
    "hydra.sweep.dir",
    "init_from",
    "teacher",
    "input",
    "model",
    "noise.weights",
    "output",
    "run_dir",
}
# The user's own words, in which ${...} is no interpolation. A query may even be null.
TEXT_KEYS = {"query", "template", "prompts.query", "prompts.key"}
# Headings and cells of a table, one or a list: `no` is no truth value there, and 007 no number.
NAME_KEYS = re.compile(r"classes|data\.(columns\.\w+|encoding|input|positives|unknown_labels)")
QUOTED = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""", re.DOTALL)
# A list in one of these has a value for each of several sets of pairs.
PER_SET_KEYS = {
    f"data.{key}" for key in ("root", "query", "key", "negatives", "corpus", "image_dir")
}
LIST = rf"\[(?:{QUOTED.pattern}|[^\[\]])*+\]"
LISTS = re.compile(rf"{LIST}(?:,{LIST})*+")
PLAIN_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,14}")  # Hydra gives it back as it was typed
# Hydra would read these as text, and any text counts as true.
TRUTHS = {"yes": "true", "on": "true", "no": "false", "off": "false"}


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def values_of(words: Sequence[str]) -> Settings:
    """The value of each key, in overrides that are ready for Hydra."""
    parsed = OverridesParser.create().parse_overrides(list(words))
    return {override.key_or_group: override.value() for override in parsed}


def value_of(key: str, words: Sequence[str]) -> Any:
    """That of one key, or None. Hydra's parser is slow, so it is spared the other words."""
    return values_of([word for word in words if key_of(word) == key]).get(key)


def is_under(key: str, *sections: str) -> bool:
    """Whether a dotted key is one of these, or lies within one."""
    if not key.startswith(sections):  # as in most of the many thousands of calls for a job
        return False
    return any(key == section or key.startswith(f"{section}.") for section in sections)


def spelled(value: object) -> str:
    """A setting's value on one line."""
    is_plain = isinstance(value, str) and value.isprintable() and value.strip() == value != ""
    return str(value) if is_plain else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def leaves(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each dotted key, with its value. An empty mapping is a value too."""
    for key, value in settings.items():
        if isinstance(value, Mapping) and value:
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def for_hydra(overrides: Sequence[str], sweeping: bool = False) -> list[str]:
    keys = set(map(key_of, overrides))
    if keys & {"data.query", "data.key"}:  # data=pairs reads shards too
        overrides = ["data=pairs" if text == "data=shards" else text for text in overrides]
    # The recipe has every key already, so a + before one is not needed, and does no harm.
    overrides = [re.sub(r"^\+*(?=recipe\.)", "++", text) for text in overrides]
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
        return ["~logger", f"++logger={value}"] if key == "logger" else [f"++callbacks={value}"]
    if key == "logger" and re.fullmatch(r"\[[\w\s,]+\]", value):
        names = re.findall(r"\w+", value)
        return ["~logger", *(f"+logger@logger.{name}={name}" for name in names)]
    return []


def protect(override: str, sweeping: bool = False) -> str:
    """Quote a path, a name or a text. In a sweep commas part them, but not a path that exists."""
    key, (left, _, value) = key_of(override), override.partition("=")
    if not value:
        return override
    if key in TEXT_KEYS and (key == "query" or value != "null"):
        return f"{left}={','.join(_literal(text) for text in _parts(value, sweeping))}"
    is_name = NAME_KEYS.fullmatch(key)
    if not is_name and key not in PATH_KEYS:
        return f"{left}={TRUTHS.get(value, value)}"
    if value == "null" or QUOTED.fullmatch(value) or (key == "noise.weights" and value[0] == "["):
        return override
    is_list = key in PER_SET_KEYS and LISTS.fullmatch(value) and not os.path.exists(value)  # noqa: PTH110
    if is_list and (key == "data.root" or "," in value):  # or it may be a heading in brackets
        return f"{left}={','.join(map(_listed, re.findall(LIST, value)))}"
    if not is_name:
        is_whole = key.endswith("dir") or os.path.exists(os.path.expanduser(value))  # noqa: PTH110, PTH111 (Path's raise)
        return f"{left}={','.join(map(_quoted, _parts(value, sweeping and not is_whole)))}"
    if re.fullmatch(r"\[[^\[\]]*+\]", value) and value[1:-1].strip():
        return f"{left}=[{','.join(_name(name.strip()) for name in _parts(value[1:-1], True))}]"
    if value.startswith(("[", "choice(", "range(")):
        return override
    names = (name if name == "null" else _name(name) for name in _parts(value, sweeping))
    return f"{left}={','.join(names)}"


def quote(text: str) -> str:
    """Hydra reads backslashes as escapes only before a quote, the closing one included."""
    escaped = re.sub(r'(?<!\\)(\\*+)("|\Z)', lambda m: m[1] * 2 + ('\\"' if m[2] else ""), text)
    return f'"{escaped}"'


def _parts(value: str, is_several: bool) -> list[str]:
    """The value cut at its commas, but for those inside a quoted part."""
    if not is_several:
        return [value]
    return re.findall(rf",(\s*+(?:{QUOTED.pattern})\s*+(?=,|\Z)|[^,]*+)", f",{value}", re.DOTALL)


def _listed(text: str) -> str:
    parts = (part.strip() for part in _parts(text[1:-1], True))
    return f"[{','.join(part if part == 'null' else _quoted(part) for part in parts if part)}]"


def _quoted(text: str) -> str:
    return text if QUOTED.fullmatch(text) else quote(text)


def _name(text: str) -> str:
    return text if PLAIN_NUMBER.fullmatch(text) else _quoted(text)


def _literal(text: str) -> str:
    """OmegaConf reads backslashes as escapes only before ${."""
    return _quoted(re.sub(r"(?<!\\)(\\*+)\$\{", r"\1\1\\${", text))
