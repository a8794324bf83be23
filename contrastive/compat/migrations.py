"""The one place that brings old settings and checkpoints up to date.

A new config key needs a line in `ADDED`, and a class that moves needs one in `MOVED`. A changed
default needs none, because an old run resumes with its own recorded settings.
"""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple


class Added(NamedTuple):
    """A config key, and the value that gives the behaviour from before it existed.

    Under a node with a `_target_` it applies only to `targets`, since a user's own class would not
    take it. A target is named by its last part, as in "small_cnn". With `source`, it applies only
    to runs whose `data.source` has that target.
    """

    key: str
    value: Any
    targets: tuple[str, ...] = ()
    source: str | None = None


TABLE_KEYS = {
    "columns": dict.fromkeys(("path", "label", "split", "group")),
    "image_dir": None,
    "unknown_labels": None,
}
FINE_TUNING = {"freeze": "none", "lr_scale": 1.0}
ENCODERS = ("small_cnn", "from_torchvision", "from_timm")
ADDED = [
    Added("encoder.weights", None, ENCODERS),
    *(Added(f"encoder.{key}", value, ENCODERS) for key, value in FINE_TUNING.items()),
    *(Added(f"encoder.{key}", value) for key, value in FINE_TUNING.items()),  # with init_from
    Added("callbacks", {}),
    Added("compile", False),
    Added("tf32", False),
    Added("encoder.whiten", False, ("small_cnn",)),
    Added("encoder.feature_layers", 1, ("small_cnn",)),
    Added("encoder.pool_for_projector", False, ("small_cnn",)),
    Added("samples_per_class", None),
    Added("recorded_splits", False),
    Added("data.channels", "rgb"),
    Added("data.range", "per_image"),
    *(Added(f"data.{key}", value, source="Table") for key, value in TABLE_KEYS.items()),
    *(Added(f"data.source.{key}", value, ("Table",)) for key, value in TABLE_KEYS.items()),
]
MOVED: dict[str, str] = {}  # old `_target_` -> new


def migrate_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A run's settings as today's code would spell them. Current ones come back equal."""
    migrated = _with_moved_targets(settings)
    for key, value in missing_settings(migrated).items():
        *parents, name = key.split(".")
        node = migrated
        for parent in parents:
            node = node[parent]
        node[name] = value
    return migrated


def missing_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The added keys that `settings` lacks and has a place for, with their old values."""
    missing = {}
    own_source = str((settings.get("data", {}).get("source") or {}).get("_target_"))
    for key, value, targets, source in ADDED:
        if source not in (None, own_source.rpartition(".")[2]):
            continue
        *parents, name = key.split(".")
        node: Any = settings
        for parent in parents:
            node = node.get(parent) if isinstance(node, Mapping) else None
        if isinstance(node, Mapping) and name not in node:
            target = str(node.get("_target_", "")).rpartition(".")[2]
            if target in targets if targets else not target:
                missing[key] = copy.deepcopy(value)
    return missing


def migrate_checkpoint(checkpoint: dict[str, Any]) -> None:
    """Add what later versions of the format hold. `format_version` still says who wrote it."""
    if checkpoint.get("format_version") == 1:
        # Its loop counts are those of a single endless epoch, and are set anew from `epochs_done`.
        checkpoint["epochs_done"] = checkpoint["run"]["epochs_done"]
        settings, state = checkpoint["run"]["settings"], checkpoint["state_dict"]
        is_bank = "learner.noise.z" in state and "learner.noise._extra_state" not in state
        checkpoint["training_items"] = len(state["learner.noise.z"]) if is_bank else 0
        checkpoint["hyper_parameters"] = {k: settings[k] for k in ("seed", "micro_batch_size")}
        checkpoint["fine_tuning"] = {"learner.network.encoder": ["none", 1.0]}


def _with_moved_targets(node: Any) -> Any:
    if isinstance(node, list):
        return list(map(_with_moved_targets, node))
    if not isinstance(node, Mapping):
        return node
    return {
        key: MOVED.get(value, value) if key == "_target_" else _with_moved_targets(value)
        for key, value in node.items()
    }
