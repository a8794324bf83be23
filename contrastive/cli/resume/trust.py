"""A run may be a stranger's, so its files must not choose what code is run."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from contrastive.errors import UserError
from contrastive.runs.migrate import RETIRED
from contrastive.runs.run_folder import RunFolder


def targets_in(folders: Sequence[Path]) -> set[str]:
    """The classes and functions that the configs in `folders` name."""
    texts = (path.read_text() for folder in folders for path in folder.rglob("*.yaml"))
    return set(re.findall(r"""_target_: ['"]?([\w.]+)""", " ".join(texts))) | RETIRED


def foreign_code(node: object, known: set[str]) -> list[str]:
    """The plugins, the `_target_`s that are not `known`, and any interpolation."""
    if isinstance(node, Mapping):
        found = [str(node["_target_"])] if "_target_" in node else []
        plugins = node.get("plugins") if "run_dir" in node else None  # not the Trainer's
        found += [str(plugins)] if plugins else []
        inner = foreign_code([value for key, value in node.items() if key != "_target_"], known)
        return [*(target for target in found if target not in known), *inner]
    if isinstance(node, list | tuple):
        return [code for child in node for code in foreign_code(child, known)]
    return [node] if isinstance(node, str) and "${" in node else []


def refuse_code(folder: RunFolder, code: Sequence[str]) -> None:
    if code:
        raise UserError(
            f"{folder.path} names code that is not built in: {', '.join(code)}. If you trust "
            "whoever made the run, use `contrastive resume RUN --trust`."
        )
