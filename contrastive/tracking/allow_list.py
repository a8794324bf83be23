"""What a logger may be given. Whatever is not named here stays in the run's folder.

Numbers leave freely. A string may be an item, a file's name or a path, so it leaves only from a
place that holds none of these, and only if it looks like the name of an option.
"""

import os
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from contrastive.runs.run_folder import plain

PRIVATE = "<private>"  # in place of a setting's value
PICTURES = ("similarities", "singular_values", "log_density")  # the rest show items or class names

OPTION = re.compile(r"[A-Za-z0-9][\w+-]{0,39}", re.ASCII)
CLASS_PATH = re.compile(r"\w+(\.\w+)*", re.ASCII)
PUBLISHED_MODEL = re.compile(r"([\w-]+/)?\w[\w.-]*", re.ASCII)
LITERAL = re.compile(r"[][\d., eE+-]{1,40}|true|false|null")  # numbers, or a list of them
KEYWORDS = ("auto", "none", "all")  # which may stand anywhere
SETTINGS_WITH_OPTIONS = re.compile(
    r"(head|noise|method|pairing|momentum|module|optimizer|schedule|projector|predictor|augment"
    r"|views|energy|density_noise|experiment|modality)(\..*)?"
    r"|(\w+_)?encoder(\.(freeze|pooling|stem|activation))?|objective|tower|accelerator"
    r"|trainer\.(accelerator|precision)|data(\.(task|cache|kind))?"
)
SETTINGS_WITH_MODELS = re.compile(r"model|teacher|(\w+_)?encoder\.name")
SECTIONS = (  # of the summary, whose keys are ours. Those of `per_class_top1`, say, are not.
    *("validation", "retrieval", "label_free", "baselines", "gains", "objective", "sample_sizes"),
    *(
        "margins",
        "sampled",
        "widths",
        "layers",
        "shots",
        "match_probability",
        "best",
        "weights",
        "choices",
    ),
)
SUMMARY_WORDS = ("status", "kind", "item_kind", "linear_method", "task")
WARNING_KINDS = {  # kind -> words of its message
    "collapse": "collapsed|nearly one point",
    "earlier_weights_chosen": "later commands use",
    "stuck_at_chance": "stuck at chance",
    "too_easy": "too easy",
    "nce_out_of_balance": "out of balance",
    "queue_too_large": "queue is larger",
    "slow_loading": "bottleneck",
    "nothing_learned": "Nothing was learned|no better than|did not improve on",
    "no_clear_gain": "no clear gain|may be luck|cannot show a gain",
    "baseline_ahead": "without any encoder|popularity alone",
    "unreadable_items": "could not be read|unreadable|[Ss]kipped",
}


def public_settings(value: Any, key: str = "") -> Any:
    """A config, or the value of its dotted `key`, with `PRIVATE` for each string that stays.

    >>> public_settings({"data": {"root": "scans", "image_size": 32}, "head": {"log_z": "learned"}})
    {'data': {'root': '<private>', 'image_size': 32}, 'head': {'log_z': 'learned'}}
    """
    if isinstance(value := plain(value), dict):
        if key.startswith("data.") and "_target_" not in value:  # keyed by columns, or by labels
            return PRIVATE
        inner = {name: f"{key}.{name}".lstrip(".") for name in value}
        return {name: public_settings(value[name], inner[name]) for name in value}
    if isinstance(value, list):
        return [public_settings(item, key) for item in value]
    if value is None or isinstance(value, int | float):
        return value
    return value if isinstance(value, str) and _is_public(key, value) else PRIVATE


def public_summary(summary: Mapping[str, Any]) -> dict[str, Any]:
    """The results and counts of summary.json, with its warnings as a count of each kind."""
    public = {
        key: _numbers_and_options(value)
        for key, value in plain(summary).items()
        if key in (*SECTIONS, *SUMMARY_WORDS) or value is None or isinstance(value, int | float)
    }
    if isinstance(versions := summary.get("versions"), Mapping):
        public["versions"] = plain(versions)
    if isinstance(sets := summary.get("sets"), Mapping):  # which are named after their files
        public["sets"] = {str(n): public_summary(scores) for n, scores in enumerate(sets.values())}
    if "warnings" in summary:
        public["warnings"] = dict(Counter(map(_kind_of_warning, summary["warnings"])))
    return public


def public_name(settings: Mapping[str, str], number: object) -> str:
    """Settings as typed, in a name. If a value must stay, the job's `number` tells it apart.

    >>> public_name({"head": "nce", "batch_size": "64", "data.root": "scans"}, 3)
    'head=nce batch_size=64 data.root=#3'
    """
    return " ".join(f"{key}={public_text(key, text, number)}" for key, text in settings.items())


def public_text(key: str, text: str, number: object) -> str:
    return text if LITERAL.fullmatch(text) or _is_public(key, text) else f"#{number}"


def _is_public(key: str, text: str) -> bool:
    if text in KEYWORDS:
        return True
    if key.endswith(("_target_", "_partial_", "_call_", "_own_")):
        return bool(CLASS_PATH.fullmatch(text))
    if SETTINGS_WITH_MODELS.fullmatch(key):
        return bool(PUBLISHED_MODEL.fullmatch(text)) and not os.path.lexists(text)
    is_place = key.endswith(("dir", "path", "file", "key", "token"))
    return bool(SETTINGS_WITH_OPTIONS.fullmatch(key) and OPTION.fullmatch(text)) and not is_place


def _numbers_and_options(value: Any) -> Any:
    if isinstance(value, dict):
        kept = {k: v for k, v in value.items() if k != "confusion" and not k.startswith("per_")}
        return {key: _numbers_and_options(item) for key, item in kept.items()}
    if isinstance(value, list):
        return list(map(_numbers_and_options, value))
    is_option = isinstance(value, str) and OPTION.fullmatch(value)
    return value if is_option or value is None or isinstance(value, int | float) else PRIVATE


def _kind_of_warning(text: object) -> str:
    kinds = (kind for kind, words in WARNING_KINDS.items() if re.search(words, str(text)))
    return next(kinds, "other")
