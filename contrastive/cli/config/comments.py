"""The keys of a config file with their comments, which a YAML parser drops."""

from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple, cast

import yaml


class Setting(NamedTuple):
    key: str
    default: str  # as the file spells it
    meaning: str


def settings_in(path: Path, prefix: str = "") -> Iterator[Setting]:
    """Each dotted key, with the comment above it and the one after it."""
    lines = (text := path.read_text()).splitlines()

    def under(mapping: yaml.MappingNode, prefix: str) -> Iterator[Setting]:
        for name, node in mapping.value:
            if isinstance(node, yaml.MappingNode):
                yield from under(node, f"{prefix}{name.value}.")
            elif not name.value.startswith("_"):
                default = text[node.start_mark.index : node.end_mark.index]
                yield Setting(
                    f"{prefix}{name.value}", default, _comment(lines, name.start_mark.line)
                )

    return under(cast(yaml.MappingNode, yaml.compose(text)), prefix)


def _comment(lines: list[str], number: int) -> str:
    above = [*takewhile(lambda line: line.lstrip().startswith("#"), reversed(lines[:number]))]
    return " ".join(line.partition("# ")[2] for line in [*above[::-1], lines[number]]).strip()
