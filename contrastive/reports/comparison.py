"""What sets runs apart, which are seeds of one setting, and which setting did best."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any, NamedTuple

from rich import box
from rich.table import Table
from rich.text import Text

from contrastive.reports.record import Record
from contrastive.reports.results import LABEL_FREE, SHARES, sample_size, section
from contrastive.reports.style import DASH, number, percent
from contrastive.reports.uncertainty import differ_over_seeds, is_clear_gain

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


Column = tuple[str, str]  # a split, or a baseline on the test split; and a measure
ALWAYS_RECORDED = {"seed", "micro_batch_size"}  # even by a run from Python without `settings`


class Spread(NamedTuple):
    mean: float
    sd: float | None  # the sample's, and so None for one seed

    def shown(self, is_share: bool, sign: str = " ± ") -> str:
        return sign.join((percent if is_share else number)(v) for v in self if v is not None)


@dataclass(eq=False)
class Setting:
    runs: list[Record]
    values: dict[str, str]  # what sets it apart from the others

    @property
    def jobs(self) -> str:
        return ",".join(run.name for run in self.runs)

    @property
    def name(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.values.items()) or self.jobs

    def scores(self, column: Column) -> list[float]:
        """One for each run, or none if any run lacks it."""
        source, key = column
        found: list[Any] = [(r.results | r.baselines).get(source, {}).get(key) for r in self.runs]
        return [] if None in found else found

    def spread(self, column: Column) -> Spread | None:
        scores = self.scores(column)
        return Spread(fmean(scores), stdev(scores) if scores[1:] else None) if scores else None

    def shown(self, column: Column, sign: str = " ± ") -> str:
        spread = self.spread(column)
        return spread.shown(column[1] in SHARES, sign) if spread else DASH


class Row(NamedTuple):
    """A line of a table: a setting, or one of its baselines."""

    title: str
    setting: Setting
    baseline: str | None = None

    def shown(self, column: Column, sign: str = " ± ") -> str:
        source, key = column
        if self.baseline and source != "test":
            return DASH
        return self.setting.shown((self.baseline or source, key), sign)


def group_by_setting(runs: Sequence[Record], measure: Column | None) -> list[Setting]:
    """Best mean first. A seed that is repeated starts another group, since it is no new sample."""
    groups, repeats = defaultdict(list), Counter[Any]()
    for run in sorted(runs, key=lambda run: run.name.zfill(9)):
        own = {k: v for k, v in run.settings.items() if not NOISE.fullmatch(k)}
        is_known = run.status == "finished" and own.keys() - ALWAYS_RECORDED
        seed = own.pop("seed", None)
        key = (run.kind, frozenset(run.choices.items()), frozenset(own.items()))
        repeats[key, seed] += bool(is_known)
        groups[(key, repeats[key, seed]) if is_known else run].append(run)
    choices = split_choices(runs)[1]
    keys = [key for key in differing_settings(runs) if key != "seed"]
    settings = [
        Setting(group, _among(group[0].choices, choices) | _among(group[0].settings, keys))
        for group in groups.values()
    ]
    if measure is None:
        return settings
    sign = -1 if (SHARES | LABEL_FREE)[measure[1]].higher_is_better else 1
    return sorted(settings, key=lambda s: (not (x := s.scores(measure)), sign * fmean(x or [0])))


def finished(settings: Sequence[Setting]) -> list[Setting]:
    return [setting for setting in settings if setting.runs[0].status == "finished"]


def rows_of(settings: Sequence[Setting]) -> list[Row]:
    """The settings and then their baselines, each once if it is the same for all."""
    rows = [Row(setting.name, setting) for setting in settings]
    for baseline in dict.fromkeys(name for s in settings for name in s.runs[0].baselines):
        owners = [s for s in settings if all(baseline in run.baselines for run in s.runs)]
        results = [[run.baselines[baseline] for run in s.runs] for s in owners]
        is_shared = len(owners) == len(settings) and all(own == results[0] for own in results)
        for setting in owners[:1] if is_shared else owners:
            title = setting.runs[0].baseline_title(baseline)
            rows.append(Row(title if is_shared else f"{title} ({setting.name})", setting, baseline))
    return rows


def leaders(settings: Sequence[Setting], measure: Column | None) -> list[Setting]:
    """The first of the ranked settings, and all that are not clearly behind it."""
    scored = [setting for setting in settings if measure and setting.scores(measure)]
    return [s for s in scored if measure and not _is_behind(s, scored[0], measure)]


def verdict(settings: Sequence[Setting], measure: Column | None) -> str:
    """Empty where there is nothing to compare."""
    scored = [setting for setting in settings if measure and setting.scores(measure)]
    if len(scored) < 2:
        return ""
    if len(best := leaders(scored, measure)) > 1:
        return (
            f"No clear winner: {len(best)} settings are within the sampling error of the "
            "validation split, or the spread over seeds, of the first."
        )
    if any(len(setting.runs) == 1 for setting in scored[:2]):
        return f"{best[0].name} is first, but one seed may be luck. Sweep over seed=0,1,2 to tell."
    return f"{best[0].name} is clearly ahead."


def ranking_table(settings: Sequence[Setting], measure: Column) -> Table:
    """For the terminal."""
    has_seeds = any(len(setting.runs) > 1 for setting in settings)
    heading = "/".join(measure) + ", mean ± sd" * has_seeds
    table = Table("Job", heading, *["n"] * has_seeds, "Settings", box=box.SIMPLE_HEAD)
    table.title, table.caption = "Best first", Text(verdict(settings, measure))
    for setting in settings:
        spread, count = setting.spread(measure), [str(len(setting.runs))] * has_seeds
        words = Text(setting.name if setting.values else "")
        table.add_row(Text(setting.jobs), spread.shown(False) if spread else DASH, *count, words)
    return table


def _is_behind(setting: Setting, first: Setting, measure: Column) -> bool:
    ours, theirs = first.scores(measure), setting.scores(measure)
    if min(len(ours), len(theirs)) > 1 and not differ_over_seeds(ours, theirs):
        return False
    counts = [sample_size(run.summary, "validation") for run in (*first.runs, *setting.runs)]
    if measure[1] in SHARES and all(counts):
        return is_clear_gain(fmean(ours), fmean(theirs), min(counts))
    return fmean(ours) != fmean(theirs)


def _among(values: Mapping[str, str], keys: Sequence[str]) -> dict[str, str]:
    return {key: values[key] for key in keys if key in values}
