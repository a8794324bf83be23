"""A run from an earlier release resumes with its own settings, since defaults may have changed."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

HELD_OUT_FILE = re.compile(r"(val|valid|validation|dev|test|testing)\.\w+", re.IGNORECASE)
FIRST_FORMATS = re.compile(
    r"\.(jpe?g|jpe|jfif|png|tiff?|webp|bmp|gif|avif|p[bgp]m)$", re.IGNORECASE
)


def merged(
    before: Mapping[str, Any], now: Mapping[str, Any], is_new: Callable[[str], bool], at: str = ""
) -> dict[str, Any]:
    """The settings `before`, but for the dotted keys that are taken from `now`."""
    settings: dict[str, Any] = {}
    for name in {**before, **now}:
        if is_new(key := f"{at}{name}"):
            settings |= {name: now[name]} if name in now else {}
        elif isinstance(before.get(name), Mapping) and isinstance(now.get(name), Mapping):
            settings[name] = merged(before[name], now[name], is_new, f"{key}.")
        elif name in before:
            settings[name] = before[name]
    return settings


def pin_reading(settings: dict[str, Any], checkpoint: Mapping[str, Any]) -> None:
    """Spell out how a release read a table of pairs, where today's reader would guess otherwise."""
    if checkpoint["format_version"] > 2 or "towers" not in checkpoint:
        return
    data, root = settings["data"], Path(checkpoint["run"].get("data_root") or "")
    for role, tower in checkpoint["towers"].items():
        if tower["kind"] == "vector":  # as any list of numbers was
            data[f"{role}_kind"] = "vector"
    if root.is_dir() and any(HELD_OUT_FILE.fullmatch(file.name) for file in root.iterdir()):
        data["columns"]["split"] = "none"


def corrections(checkpoint: Mapping[str, Any]) -> Iterator[str]:
    """The faults of its release that the rest of a run goes without."""
    if checkpoint["format_version"] > 2 or "towers" not in checkpoint:
        return
    differs = "so the run may not end with the weights that its release would have reached."
    if checkpoint["run"]["settings"]["data"].get("negatives"):
        yield f"A hard negative does not count against a query whose own key it is, {differs}"
    encoders = [tower["encoder"] or {} for tower in checkpoint["towers"].values()]
    if len({str(own["image_size"]) for own in encoders if "image_size" in own}) > 1:
        yield f"Each image tower trains at its own size, {differs}"


def files_left_out(paths: Iterable[str], splits: Mapping[str, Any], is_folder: bool) -> list[str]:
    """Those of `paths` that the first release could not read, given its run's splits.json."""
    skipped = splits.get("skipped", {})
    return [p for p in paths if p in skipped or (is_folder and not FIRST_FORMATS.search(p))]


def released_choices(overrides: Sequence[str]) -> list[str]:
    """What keeps the meaning of a command that adjusts a part whose default has changed since."""
    keys = [text.partition("=")[0].lstrip("+~") for text in overrides]
    adjusts = any(key.startswith(("optimizer.", "recipe.adamw_")) for key in keys)
    is_affected = "experiment=recommender" in overrides and adjusts and "optimizer" not in keys
    return ["optimizer=adamw"] if is_affected else []
