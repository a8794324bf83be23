"""A run from an earlier release resumes with its own settings, since defaults may have changed."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from omegaconf import OmegaConf

from contrastive.cli.help import CONF
from contrastive.cli.job import Job, escaped
from contrastive.cli.overrides import key_of, leaves
from contrastive.cli.resume import SavedRun, is_free, step_names
from contrastive.runtime.terminal import say


def with_own_settings(job: Job, saved: SavedRun) -> Job:
    """The job with the run's recorded settings, but for those that are free or that it names.

    A job that names other parts is returned as it is, to be refused by the usual comparison.
    """
    now, before, choices = job.settings(), saved.record["settings"], saved.record["choices"]
    named = set(map(key_of, job.overrides)) - {g for g in job.choices if not is_free(g)}
    groups = set(map(key_of, job.overrides)) - named
    steps, were = step_names(now), step_names(before)
    is_reordered = steps != were and sorted(steps) == sorted(were)
    if not saved.is_old or is_reordered or any(job.choices[g] != choices.get(g) for g in groups):
        return job
    settings = _merged(before, now, named)
    # A checkpoint may be a stranger's, so it must not choose what code is run.
    built_in = " ".join(path.read_text() for path in CONF.rglob("*.yaml"))
    known = [*_targets(now), *re.findall(r"_target_: ([\w.]+)", built_in)]
    if any(target not in known for target in _targets(settings)):
        return job
    present = dict(leaves(now))
    kept = [
        f"{key}={value}"
        for key, value in leaves(settings)
        if present.get(key, value) != value and not (present[key] == "auto" and "size" in key)
    ]
    if kept:
        say(f"Notice: this run is from an earlier release, and keeps its own {', '.join(kept)}.")
    own = {group: option for group, option in choices.items() if not is_free(group)}
    config = OmegaConf.create(escaped(settings), flags={"struct": True})
    return replace(job, config=config, choices=job.choices | own)


def _merged(
    before: Mapping[str, Any], now: Mapping[str, Any], named: set[str], prefix: str = ""
) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for name in {**before, **now}:
        key = f"{prefix}{name}"
        if key in named or (is_free(key) and key != "trainer"):
            merged |= {name: now[name]} if name in now else {}
        elif isinstance(before.get(name), Mapping) and isinstance(now.get(name), Mapping):
            merged[name] = _merged(before[name], now[name], named, f"{key}.")
        elif name in before:
            merged[name] = before[name]
    return merged


def _targets(node: Any) -> Iterator[Any]:
    if isinstance(node, Mapping):
        yield from [node["_target_"]] if "_target_" in node else []
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        yield from _targets(child)
