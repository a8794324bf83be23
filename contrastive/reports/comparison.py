"""What sets runs apart, which are seeds of one setting, and which setting did best."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, stdev
from typing import NamedTuple

from rich import box
from rich.table import Table
from rich.text import Text

from contrastive.reports.record import Column, Record
from contrastive.reports.results import LABEL_FREE, MEASURES, SCORES, sample_size
from contrastive.reports.style import DASH, colour
from contrastive.reports.uncertainty import differ_over_seeds, is_clear_gain

BOOKKEEPING = re.compile(r"(.*\.)?_partial_|run_dir|resume|(logger|recipe)(\..*)?")
OVERLAYS = ("method", "data", "experiment")  # choices that reach into other groups' settings
ALWAYS_RECORDED = {"seed", "micro_batch_size"}  # all that some stored runs from Python have


class Spread(NamedTuple):
    mean: float
    sd: float | None  # the sample's, and so None for one seed


@dataclass(eq=False)
class Setting:
    """Runs that differ only in their seed."""

    runs: list[Record]
    values: dict[str, str]  # what sets it apart from the others
    colour: str
    has_namesake: bool = False

    @property
    def jobs(self) -> str:
        return ",".join(run.name for run in self.scored or self.runs)

    @property
    def name(self) -> str:
        words = " ".join(f"{key}={value}" for key, value in self.values.items())
        return f"{words} ({self.jobs})" if words and self.has_namesake else words or self.jobs

    @property
    def scored(self) -> list[Record]:
        return [run for run in self.runs if run.has_ended]

    def scores(self, column: Column) -> list[float]:
        """One for each run that has ended, or none if any of them lacks it."""
        found = [score for run in self.scored if (score := run.score(column)) is not None]
        return found if len(found) == len(self.scored) else []

    def spread(self, column: Column) -> Spread | None:
        scores = self.scores(column)
        return Spread(fmean(scores), stdev(scores) if scores[1:] else None) if scores else None

    def shown(self, column: Column, sign: str = " ± ") -> str:
        values = [value for value in self.spread(column) or () if value is not None]
        return sign.join(map(MEASURES[column[1]].shown, values)) or DASH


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


@dataclass(eq=False)
class Ranking:
    """Runs that were validated on the same rows. Only those can be ranked against each other."""

    runs: list[Record]
    settings: list[Setting]
    measure: Column | None = field(init=False)

    def __post_init__(self) -> None:
        self.measure = measure = _ranking_measure(self.runs)
        if measure:
            sign = -1 if MEASURES[measure[1]].higher_is_better else 1

            def place(scores: list[float]) -> tuple[bool, float]:
                return not scores, sign * fmean(scores or [0])

            self.settings.sort(key=lambda setting: place(setting.scores(measure)))
            self.runs.sort(key=lambda r: place([] if (x := r.score(measure)) is None else [x]))

    @property
    def contenders(self) -> list[Setting]:
        return [one for one in self.settings if self.measure and one.scores(self.measure)]

    @cached_property
    def leaders(self) -> list[Setting]:
        """The first setting, and all that are not clearly behind it. None leads unopposed."""
        scored, measure = self.contenders, self.measure
        if len(scored) < 2 or measure is None:
            return []
        return [setting for setting in scored if not _is_behind(setting, scored[0], measure)]

    @property
    def verdict(self) -> str:
        """Empty where there is nothing to compare."""
        if not (best := self.leaders):
            return ""
        if len(best) > 1:
            return (
                f"No clear winner: {len(best)} settings are within the sampling error of the "
                "validation split, or the spread over seeds, of the first."
            )
        if any(len(setting.scored) == 1 for setting in self.contenders[:2]):
            remedy = "Sweep over seed=0,1,2 to tell."
            return f"{best[0].name} is first, but one seed may be luck. {remedy}"
        return f"{best[0].name} is clearly ahead."


class Comparison:
    """The runs under a folder, as settings, in one ranking for each validation set."""

    def __init__(self, runs: Sequence[Record]) -> None:
        runs = sorted(runs, key=lambda run: run.name.zfill(9))
        self.shared_choices, self.choices = _split_choices(runs)
        self.keys = _differing_settings(runs)
        cohorts = _by_validation_set(runs)
        groups = [_seeds_together(cohort) for cohort in cohorts]
        # In the order of the folders, so that a live page keeps its colours as results come in.
        firsts = sorted((seeds[0] for group in groups for seeds in group), key=runs.index)
        self.rankings = [
            Ranking(cohort, [self._setting(seeds, firsts.index(seeds[0])) for seeds in group])
            for cohort, group in zip(cohorts, groups, strict=True)
        ]
        self.runs = [run for ranking in self.rankings for run in ranking.runs]
        self.settings = [setting for ranking in self.rankings for setting in ranking.settings]
        self.finished = [s for s in self.settings if any(r.status == "finished" for r in s.runs)]
        names = Counter(setting.name for setting in self.settings)
        for setting in self.settings:
            setting.has_namesake = names[setting.name] > 1

    @property
    def columns(self) -> dict[str, list[str]]:
        """By split, the measures that any run has."""
        columns = {
            split: [key for key in MEASURES if any(key in r.results[split] for r in self.runs)]
            for split in self.runs[0].results
        }
        return {split: keys for split, keys in columns.items() if keys}

    @property
    def warnings(self) -> dict[str, list[str]]:
        """Each warning once, with the names of the runs that raised it."""
        names = defaultdict(list)
        for run in self.runs:
            for warning in run.warnings:
                names[str(warning)].append(run.name)
        return names

    @property
    def verdict(self) -> str:
        if len(self.rankings) == 1:
            return self.rankings[0].verdict
        verdicts = [
            f"Set {number}: {'no clear winner.' if ranking.leaders[1:] else ranking.verdict}"
            for number, ranking in enumerate(self.rankings, 1)
            if ranking.leaders
        ]
        reason = (
            f"These runs have {len(self.rankings)} different validation sets, and scores on one "
            "say nothing of another, so only runs with the same set are ranked."
        )
        return " ".join([reason, *verdicts])

    def setting_of(self, run: Record) -> Setting:
        return next(setting for setting in self.settings if run in setting.runs)

    def ranking_of(self, setting: Setting) -> Ranking:
        return next(ranking for ranking in self.rankings if setting in ranking.settings)

    def rows(self) -> list[Row]:
        """The finished settings and then their baselines, each once if it is the same for all."""
        settings = self.finished
        rows = [Row(setting.name, setting) for setting in settings]
        for baseline in dict.fromkeys(name for s in settings for name in s.scored[0].baselines):
            owners = [s for s in settings if all(baseline in run.baselines for run in s.scored)]
            results = [[run.baselines[baseline] for run in s.scored] for s in owners]
            is_shared = len(owners) == len(settings) and all(one == results[0] for one in results)
            for setting in owners[:1] if is_shared else owners:
                title = setting.scored[0].baseline_title(baseline)
                title = title if is_shared else f"{title} ({setting.name})"
                rows.append(Row(title, setting, baseline))
        return rows

    def terminal_table(self) -> Table:
        is_one = len(self.rankings) == 1
        table = Table(box=box.SIMPLE_HEAD, caption=Text(self.verdict))
        table.title = "Best first" if is_one else "By validation set"
        for heading in ("Job", "Objective", "Mean ± sd", "n", "Settings"):
            table.add_column(heading)
        for number, ranking in enumerate(self.rankings, 1):
            if not is_one:
                table.add_row(f"Set {number}", style="dim")
            for setting in ranking.settings:
                measure, count = ranking.measure, str(len(setting.scored))
                score = setting.shown(measure) if measure else DASH
                words = Text(setting.name if setting.values else "")
                table.add_row(Text(setting.jobs), "/".join(measure or ()), score, count, words)
        return table

    def _setting(self, runs: list[Record], number: int) -> Setting:
        keys = [key for key in self.keys if key != "seed"]
        values = _among(runs[0].choices, self.choices) | _among(runs[0].settings, keys)
        return Setting(runs, values, colour(number))


def _by_validation_set(runs: Sequence[Record]) -> list[list[Record]]:
    cohorts: list[list[Record]] = []
    # A run that has only just begun, or failed at once, is no evidence of another set.
    for run in sorted(runs, key=lambda run: not (run.has_ended or run.validation_set.places)):
        is_open = not (run.has_ended or run.validation_set.places)
        alike = (c for c in cohorts if is_open or c[0].validation_set.matches(run.validation_set))
        if cohort := next(alike, None):
            cohort.append(run)
        else:
            cohorts.append([run])
    return cohorts


def _seeds_together(runs: Sequence[Record]) -> list[list[Record]]:
    """A seed that is repeated starts another group, since it is no new sample."""
    groups: dict[Hashable, list[Record]] = defaultdict(list)
    repeats = Counter[Hashable]()
    for run in runs:
        settings = {k: v for k, v in run.settings.items() if not BOOKKEEPING.fullmatch(k)}
        is_known = bool(settings.keys() - ALWAYS_RECORDED)
        seed, ended_early = settings.pop("seed", None), run.has_ended and run.status != "finished"
        key = run.kind, ended_early, frozenset(run.choices.items()), frozenset(settings.items())
        repeats[key, seed] += run.has_ended
        groups[(key, max(repeats[key, seed], 1)) if is_known else run].append(run)
    return list(groups.values())


def _split_choices(runs: Sequence[Record]) -> tuple[dict[str, str], list[str]]:
    """The choices that all runs share, and the groups in which they differ."""
    shared, differing = {}, []
    for group in dict.fromkeys(group for run in runs for group in run.choices):
        options = {run.choices[group] for run in runs if group in run.choices}
        if len(options) == 1 and all(group in run.choices for run in runs if run.choices):
            shared[group] = options.pop()
        elif not BOOKKEEPING.fullmatch(group):
            differing.append(group)
    return shared, differing


def _differing_settings(runs: Sequence[Record]) -> list[str]:
    """The settings that differ, bar those that follow from a choice, a class or a typed key."""
    commands = " ".join(str(run.summary.get("command")) for run in runs)
    typed = set(re.findall(r"""\s['"+]*([\w.]+)=""", commands))
    keys = dict.fromkeys(key for run in runs for key in run.settings)
    keys = {key: None for key in keys if not BOOKKEEPING.fullmatch(key)}
    swept = [k for k in keys if k in typed and len({run.settings.get(k) for run in runs}) > 1]

    def differs(key: str) -> bool:
        group = key.partition(".")[0]
        causes = {*swept, f"{group}._target_"} - {key, "seed"}
        values = defaultdict(set)
        for run in runs:
            if key in run.settings:
                chosen = [run.choices.get(name) for name in (group, *OVERLAYS)]
                values[*chosen, *map(run.settings.get, causes)].add(run.settings[key])
        return any(len(alike) > 1 for alike in values.values())

    has_seeds = len({run.settings.get("seed") for run in runs}) > 1
    return [key for key in keys if key in swept or (has_seeds if key == "seed" else differs(key))]


def _ranking_measure(runs: Sequence[Record]) -> Column | None:
    """The runs' common objective, or else the first measure that any has. Never a test one."""
    measures = [("validation", key) for key in SCORES]
    measures += [("label_free", key) for key in reversed(LABEL_FREE)]
    if len(objectives := {run.objective for run in runs} - {None}) == 1:
        measures.sort(key=lambda measure: measure[1] not in objectives)
    return next((one for one in measures if any(r.score(one) is not None for r in runs)), None)


def _is_behind(setting: Setting, first: Setting, measure: Column) -> bool:
    ours, theirs = first.scores(measure), setting.scores(measure)
    if min(len(ours), len(theirs)) > 1 and not differ_over_seeds(ours, theirs):
        return False
    counts = [sample_size(run.summary, "validation") for run in (*first.scored, *setting.scored)]
    if MEASURES[measure[1]].is_share and all(counts):
        return is_clear_gain(fmean(ours), fmean(theirs), min(counts))
    return fmean(ours) != fmean(theirs)


def _among(values: Mapping[str, str], keys: Sequence[str]) -> dict[str, str]:
    return {key: values[key] for key in keys if key in values}
