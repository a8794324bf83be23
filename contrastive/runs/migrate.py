"""The one place that brings stored files up to date. Their readers call it.

A new config key needs a line in `ADDED`, and a class that moves needs one in `MOVED`. A changed
default needs none, because an old run resumes with its own recorded settings.
"""

import copy
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple


class Added(NamedTuple):
    """A config key, and the value that gives the behaviour from before it existed.

    Under a node with a `_target_` it applies only to `targets`, since a user's own class would not
    take it. A target is named by its last parts, as in "small_cnn". With `source`, it applies only
    to runs whose `data.source` has that target, or with "pairs" to runs on pairs.
    """

    key: str
    value: Any
    targets: tuple[str, ...] = ()
    source: str | None = None


TABLE_KEYS = {
    "columns": dict.fromkeys(("path", "label", "split", "group")),
    "image_dir": None,
    "unknown_labels": None,
    "encoding": None,
}
ROWS_AS_STEPS = {"interval": "none", "min_steps": None}
FINE_TUNING = {"freeze": "none", "lr_scale": 1.0}
FIRST_KIND = "image"  # that of the files from before there were others
LATER_ROLES = dict.fromkeys(("time", "score", "id"))
RECOMMENDING = dict.fromkeys(("features", "catalogue", "catalogue_id", "max_queries"))
RECOMMENDING |= {"history": False, "features_kind": "auto"}
TOWER_CNN = {
    "weights": None,
    "kernels": None,
    "whiten": False,
    "feature_layers": 1,
    "pool_for_projector": False,
    "average_flips": False,
}
ENCODERS = ("small_cnn", "from_torchvision", "from_timm")
GROUPS = ("encoder", "query_encoder", "key_encoder")
OWN = ("standardizing", "IdEncoder")
ZOOS = ("from_torchvision", "from_timm", "from_transformers", "transformers_encoder")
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
    Added("encoder.average_flips", False, ("small_cnn",)),
    *(Added(f"{group}.centre", False, ("small_cnn",)) for group in GROUPS),
    Added("evaluation.answers_removed", 0.5),
    *(Added(f"evaluation.{key}", None) for key in ("layers", "shots", "probe")),
    Added("evaluation.knn", 20),
    Added("data.task", "classification"),
    Added("head.noise_ratio", None, ("NCE",)),
    Added("head.z_start", "estimate", ("NCE",)),
    Added("head.z_rate", None, ("NCE",)),
    Added("head.z_steps", 0, ("NCE",)),
    Added("data.subset", None),
    Added("data.positives", None),
    Added("module", {"_target_": "contrastive.ContrastiveModule"}),
    *(Added(f"{group}.patch_size", None, ("from_timm",)) for group in GROUPS),
    *(Added(f"{group}.zero_init_residual", False, ("from_torchvision",)) for group in GROUPS),
    Added("samples_per_class", None),
    Added("recorded_splits", True),
    Added("data.channels", "rgb"),
    Added("data.range", "per_image"),
    *(Added(f"data.{key}", value, source="ImageTable") for key, value in TABLE_KEYS.items()),
    *(Added(f"data.source.{key}", value, ("ImageTable",)) for key, value in TABLE_KEYS.items()),
    Added("data.page", 0),
    Added("recipe.photo_zoom", 1.0),
    Added("data.passage", "none"),
    Added("data.encoding", None, source="Folder"),
    Added("data.source.encoding", None, ("Folder",)),
    Added("data.channel_axis", 0),
    *(Added(f"data.{key}", value, source="SeriesItems") for key, value in ROWS_AS_STEPS.items()),
    *(Added(f"data.source.{key}", v, ("SeriesItems",)) for key, v in ROWS_AS_STEPS.items()),
    *(Added(f"{group}.fixed", 0, ("SeriesEncoder.fitted",)) for group in GROUPS),
    Added("plugins", []),
    Added("data.leaks", "keep"),
    Added("data.kind", FIRST_KIND),
    Added("data.source.kind", FIRST_KIND, ("Folder",)),
    *(Added(f"data.columns.{role}", None, source="ImageTable") for role in LATER_ROLES),
    *(Added(f"data.source.columns.{role}", None, source="ImageTable") for role in LATER_ROLES),
    Added("data.columns", dict.fromkeys(("label", "split", "group")) | LATER_ROLES, source="pairs"),
    Added("data.unknown_labels", None, source="pairs"),
    Added("data.encoding", None, source="pairs"),
    Added("data.na_filter", True, source="pairs"),
    *(Added(f"data.{key}", value, source="pairs") for key, value in RECOMMENDING.items()),
    Added("data.match_copies", False, source="pairs"),
    *(
        Added(f"{side}_encoder.{key}", value, ("small_cnn",))
        for side in ("query", "key")
        for key, value in TOWER_CNN.items()
    ),
    Added("data.latest_features", True, source="pairs"),
    *(Added(f"{group}.skip", 0.0, ("RowEncoder.fitted",)) for group in GROUPS),
    *(Added(f"{group}.bins", "auto", ("RowEncoder.fitted",)) for group in GROUPS),
    Added("model", None),
    Added("prompts", dict.fromkeys(("query", "key"), "auto")),
    Added("widths", None),
    Added("teacher", None),
    Added("neighbours", 0),
    *(Added(f"data.{key}", None, source="pairs") for key in ("min_score", "corpus")),
    Added("data.below_min_score", "negatives", source="pairs"),
    *(Added(f"{group}.lora", None, targets) for group in GROUPS for targets in ((), ZOOS, OWN)),
    *(Added(f"{group}.resize", "crop", ZOOS[1:]) for group in GROUPS),
]

MOVED = {  # old `_target_` -> new
    "contrastive.data.folder_items": "contrastive.data.Folder",
    "contrastive.data.Table": "contrastive.data.ImageTable",
    "contrastive.cli.towers.transformers_encoder": "contrastive.encoders.transformers_encoder",
}
RETIRED = {"contrastive.encoders.from_transformers"}  # which only a released config names
RENAMED_RESULTS = {
    "image_to_image": "item_to_item",
    "train_images": "train_items",
    "test_images": "test_items",
    "classified_images": "classified_items",
}
RESULT_SECTIONS = ("retrieval", "validation", "baselines", "untrained", "pixels")
RENAMED_WEIGHTS = {
    r"^learner\.narrower\.": "learner.matryoshka.",
    r"\.log_warming$": ".log_temperature_ratio",
}
HELD_OUT_FILE = re.compile(r"(val|valid|validation|dev|test|testing)\.\w+", re.IGNORECASE)
FIRST_FORMATS = re.compile(
    r"\.(jpe?g|jpe|jfif|png|tiff?|webp|bmp|gif|avif|p[bgp]m)$", re.IGNORECASE
)


def migrate_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A run's settings as today's code would spell them. Current ones come back equal."""
    migrated = _with_moved_targets(settings)
    data = migrated.get("data", {})
    own_source = "pairs" if "query" in data else _target_of(data.get("source") or {})
    for key, value, targets, source in ADDED:
        *parents, name = key.split(".")
        node = migrated
        for parent in parents:
            node = node.get(parent) if isinstance(node, dict) else None
        has_place = isinstance(node, dict) and _has_target(node, targets)
        if has_place and source in (None, own_source):
            node.setdefault(name, copy.deepcopy(value))
    return migrated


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
    state = checkpoint.get("state_dict", {})
    for old, new in RENAMED_WEIGHTS.items():
        for key in [key for key in state if re.search(old, key)]:
            state[re.sub(old, new, key)] = state.pop(key)
    checkpoint.setdefault("batch_size", 256)  # which was Python's default for all data
    for key, value in {"z_steps": 0, "no_weight_decay": [], "keeps_maps": False}.items():
        checkpoint.setdefault(key, value)
    if (head := checkpoint.get("parts", {}).get("head", {})).get("_call_") == "NCE":
        head.setdefault("z_steps", 0)
    if "settings" in (record := checkpoint.get("run", {})):
        if "asked" not in record:  # its settings may still say `auto`
            record |= {"asked": {}, "is_old": True}
            _pin_decoding(record, checkpoint)
        record["settings"] = settings = migrate_settings(record["settings"])
        _pin_reading(settings, checkpoint)


def migrate_optimizer(checkpoint: dict[str, Any], groups: Sequence[dict[str, Any]]) -> None:
    """Give a place to a subclass's own weights, which the first two releases did not train.

    `groups` are today's parameter groups, in which such weights come last.
    """
    if checkpoint.get("format_version") not in (1, 2) and not checkpoint.get("trains_learner_only"):
        return
    for state in checkpoint.get("optimizer_states", ()):
        saved = state["param_groups"]
        unused = count(sum(len(group["params"]) for group in saved))
        saved += [saved[0] | group | {"params": []} for group in groups[len(saved) :]]
        for old, new in zip(saved, groups, strict=False):
            old["params"] += [next(unused) for _ in new["params"][len(old["params"]) :]]


def migrate_summary(summary: dict[str, Any]) -> dict[str, Any]:
    """With the keys that every kind has, in place of those that only images had."""
    migrated = {}
    for key, value in summary.items():
        is_section = key in RESULT_SECTIONS and isinstance(value, dict)
        migrated[RENAMED_RESULTS.get(key, key)] = migrate_summary(value) if is_section else value
    return migrated


def corrections(checkpoint: Mapping[str, Any]) -> Iterator[str]:
    """The faults of its release that the rest of a run goes without."""
    if checkpoint["format_version"] > 2 or "towers" not in checkpoint:
        return
    differs = "so the run may not end with the weights that its release would have reached."
    if checkpoint["run"]["settings"]["data"].get("negatives"):
        yield f"A hard negative does not count against a query whose own key it is, {differs}"
    encoders = [tower["encoder"] or {} for tower in checkpoint["towers"].values()]
    if len({str(encoder["image_size"]) for encoder in encoders if "image_size" in encoder}) > 1:
        yield f"Each image tower trains at its own size, {differs}"


def supervision_of(run: Mapping[str, Any]) -> str | None:
    """What later releases write in splits.json, from what a checkpoint says of its run."""
    settings = run["settings"]
    if "labels_per_class" in settings or settings.get("method", {}).get("use_labels"):
        return "labels"
    return "positives" if any(map(settings["data"].get, ("positives", "within"))) else None


def files_left_out(paths: Iterable[str], splits: Mapping[str, Any], is_folder: bool) -> list[str]:
    """Those of `paths` that the first release could not read, given its run's splits.json."""
    skipped = splits.get("skipped", {})
    return [p for p in paths if p in skipped or (is_folder and not FIRST_FORMATS.search(p))]


def _pin_decoding(record: dict[str, Any], checkpoint: Mapping[str, Any]) -> None:
    """Spell out the channels and the range that a release chose, where today's may differ."""
    data = record["settings"].get("data", {})
    towers = list(checkpoint.get("towers", {}).values()) or [checkpoint]
    encoders = [tower.get("encoder") or {} for tower in towers]
    if data.get("window") and data.get("input") is None and encoders[0].get("channels"):
        data["input"] = data["source"]["input"] = encoders[0]["channels"]
    has_bands = len(encoders) == 1 and len(encoders[0].get("mean", ())) not in (1, 3)
    if data.get("range") == "auto" and has_bands and isinstance(encoders[0].get("range"), list):
        data["range"] = encoders[0]["range"]
    # libsndfile gave other samples of a lossy file, and those of a long one beyond what is heard.
    record["has_other_checksums"] = any("highest" in encoder for encoder in encoders)


def _pin_reading(settings: dict[str, Any], checkpoint: Mapping[str, Any]) -> None:
    """Spell out how a release read a table of pairs, where today's reader would guess otherwise."""
    if checkpoint["format_version"] > 2 or "towers" not in checkpoint:
        return
    data, root = settings["data"], Path(checkpoint["run"].get("data_root") or "")
    for role, tower in checkpoint["towers"].items():
        data[f"{role}_kind"] = tower["kind"]
    if root.is_dir() and any(HELD_OUT_FILE.fullmatch(file.name) for file in root.iterdir()):
        data["columns"]["split"] = "none"


def _with_moved_targets(node: Any) -> Any:
    if isinstance(node, list):
        return list(map(_with_moved_targets, node))
    if not isinstance(node, Mapping):
        return node
    return {
        key: MOVED.get(value, value) if key == "_target_" else _with_moved_targets(value)
        for key, value in node.items()
    }


def _has_target(node: Mapping[str, Any], targets: Sequence[str]) -> bool:
    """With no `targets`, whether it has none."""
    target = str(node.get("_target_", ""))
    return any(f".{target}".endswith(f".{name}") for name in targets) if targets else not target


def _target_of(node: Mapping[str, Any]) -> str:
    return str(node.get("_target_", "")).rpartition(".")[2]
