"""What sets runs apart, and which did best."""

import re
from collections import defaultdict
from collections.abc import Sequence

from contrastive.reports.record import Record
from contrastive.reports.results import LABEL_FREE, SHARES, section

NOISE = re.compile(r"(.*\.)?_(target|partial)_|run_dir|resume|(logger|recipe)(\..*)?")
OVERLAYS = ("method", "data", "experiment")  # choices that reach into other groups' settings


def split_choices(runs: Sequence[Record]) -> tuple[dict[str, str], list[str]]:
    """The choices that all runs share, and the groups in which they differ."""
    shared, differing = {}, []
    for group in dict.fromkeys(group for run in runs for group in run.choices):
        options = {run.choices[group] for run in runs if group in run.choices}
        if len(options) == 1 and all(group in run.choices for run in runs if run.choices):
            shared[group] = options.pop()
        elif not NOISE.fullmatch(group):
            differing.append(group)
    return shared, differing


def differing_settings(runs: Sequence[Record]) -> list[str]:
    """The settings that differ, bar those that only follow from a choice."""
    commands = " ".join(str(run.summary.get("command")) for run in runs)
    typed = set(re.findall(r"""\s['"+]*([\w.]+)=""", commands))

    def differs(key: str) -> bool:
        causes = () if key in typed else (key.split(".")[0], *OVERLAYS)
        values = defaultdict(set)
        for run in runs:
            if key in run.settings or key in typed:
                values[tuple(map(run.choices.get, causes))].add(run.settings.get(key))
        return any(len(alike) > 1 for alike in values.values())

    keys = dict.fromkeys(key for run in runs for key in run.settings)
    return [key for key in keys if not NOISE.fullmatch(key) and differs(key)]


def result_columns(runs: Sequence[Record]) -> dict[str, list[str]]:
    """By split, the measures that any run has."""
    columns = {
        split: [key for key in SHARES | LABEL_FREE if any(key in r.results[split] for r in runs)]
        for split in runs[0].results
    }
    return {split: keys for split, keys in columns.items() if keys}


def gathered_warnings(runs: Sequence[Record]) -> dict[str, list[str]]:
    """Each warning once, with the names of the runs that raised it."""
    names = defaultdict(list)
    for run in runs:
        for warning in run.warnings:
            names[str(warning)].append(run.name)
    return names


def ranking_measure(runs: Sequence[Record]) -> tuple[str, str] | None:
    """The runs' common objective, or else the first measure that any has. Never a test one."""
    measures = [("validation", key) for key in SHARES]
    measures += [("label_free", key) for key in reversed(LABEL_FREE)]
    objectives = {str(section(run.summary, "objective").get("name")) for run in runs} - {"None"}
    if len(objectives) == 1:
        objective = objectives.pop()
        measures.sort(key=lambda measure: not objective.endswith(measure[1]))
    return next(((s, key) for s, key in measures if any(key in r.results[s] for r in runs)), None)


def ranked(runs: Sequence[Record], measure: tuple[str, str] | None) -> list[Record]:
    """Best first, and runs without the measure last."""
    if measure is None:
        return list(runs)
    split, key = measure
    sign = -1 if (SHARES | LABEL_FREE)[key].higher_is_better else 1
    return sorted(
        runs, key=lambda r: (key not in r.results[split], sign * r.results[split].get(key, 0))
    )
