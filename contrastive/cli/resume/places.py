"""Where a run's inputs are, now that it or the user may have moved."""

import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from contrastive.cli.config.overrides import Settings

# The last parts of the keys that name an input, and of those that name an input or a hub's model.
INPUTS = (
    *("root", "image_dir", "cache_dir", "corpus", "catalogue"),
    *("init_from", "checkpoint", "weights", "teacher"),
)
MODELS = ("name", "model")


class Places:
    """Where a run's paths lead, now that it or the user may be somewhere else."""

    def __init__(self, folder: Path, record: Mapping[str, Any]) -> None:
        self.folder, self.was = folder.resolve(), str(record["settings"]["run_dir"])
        self.root = record["settings"]["data"].get("root")
        self.found_root = record.get("data_root")
        # A release that recorded no working folder did record where data.root led.
        guess = str(self.found_root or "").removesuffix(os.path.normpath(str(self.root)))
        self.started_in = Path(record.get("working_dir") or guess)

    def followed(self, node: Any, name: str = "") -> Any:
        """The settings with each input where it is now, and each output in the run's folder."""
        if isinstance(node, Mapping):
            return {key: self.followed(value, key) for key, value in node.items()}
        if isinstance(node, list):
            return [self.followed(value, name) for value in node]
        if not isinstance(node, str):
            return node
        if name in ("dirpath", "save_dir") and Path(node).is_relative_to(self.was):
            is_moved = Path(self.was).expanduser().resolve() != self.folder
            return str(self.folder / Path(node).relative_to(self.was)) if is_moved else node
        if name in INPUTS + MODELS:
            inside = "config.json" if name in MODELS else ""
            found = next((p for p in self.candidates(node) if (p / inside).exists()), None)
            if found and found.resolve() != Path(node).expanduser().resolve():
                return str(found)
        return node

    def candidates(self, text: str) -> Iterator[Path]:
        """Where it was, and where it is if it has moved with the run."""
        path, was = Path(text).expanduser(), self.started_in / Path(self.was).expanduser()
        if self.started_in.is_absolute() or path.is_absolute():
            yield self.started_in / path
        if text == self.root and self.found_root:
            yield Path(self.found_root)
        yield Path(os.path.normpath(self.folder / os.path.relpath(self.started_in / path, was)))

    def config_folders(self, command: Sequence[str]) -> Iterator[Path]:
        """The folders that the run's first command could import from."""
        flags = "--config-dir", "--config-path"
        names = [name for flag, name in pairwise(command) if flag in flags]
        for name in (".", *names):
            yield from (place for place in self.candidates(name) if place.is_dir())


def match_inputs(recorded: Settings, before: Settings, settings: Settings) -> None:
    """Give an input one spelling in `before` and in `settings`, where both mean the same.

    A command may repeat a path that leads nowhere from here, or name the input's new place.
    """
    for name, value in settings.items():
        was = before.get(name)
        if isinstance(value, dict) and isinstance(was, dict):
            match_inputs(recorded[name], was, value)
        elif name in INPUTS + MODELS and isinstance(value, str) and isinstance(was, str):
            old, new = os.path.expanduser(was), os.path.expanduser(value)  # noqa: PTH111
            if value == recorded[name] and not os.path.exists(new):  # noqa: PTH110 (Path's raises)
                settings[name] = was
            elif os.path.exists(new) and (not os.path.exists(old) or Path(new).samefile(old)):  # noqa: PTH110
                before[name] = value
