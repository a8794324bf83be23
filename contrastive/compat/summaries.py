"""The keys that summary.json had for images, before there were other kinds."""

from typing import Any

from contrastive.runs.migrate import FIRST_KIND

RELEASED_KEYS = {
    "item_to_item": "image_to_image",
    "train_items": "train_images",
    "test_items": "test_images",
    "classified_items": "classified_images",
}
TODAYS_KEYS = {old: new for new, old in RELEASED_KEYS.items()}
SECTIONS = ("retrieval", "validation", "baselines", "untrained", "pixels")


def with_released_keys(results: dict[str, Any], kind: str) -> dict[str, Any]:
    """A run on images still writes them, beside the keys that every kind has."""
    return _with_copies(results, RELEASED_KEYS) if kind == FIRST_KIND else results


def with_todays_keys(summary: dict[str, Any]) -> dict[str, Any]:
    return _with_copies(summary, TODAYS_KEYS)


def _with_copies(values: Any, names: dict[str, str]) -> Any:
    if not isinstance(values, dict):
        return values
    copies = {names[key]: value for key, value in values.items() if key in names}
    inner = {key: _with_copies(values[key], names) for key in SECTIONS if key in values}
    return values | inner | {key: value for key, value in copies.items() if key not in values}
