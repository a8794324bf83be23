"""`-m`: Hydra's sweepers choose the jobs, its launchers run them, and a report compares them."""

import itertools
import logging
import secrets
import sys
import traceback
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep
from hydra.types import RunMode
from omegaconf import DictConfig

from contrastive.cli.building.loggers import build_all
from contrastive.cli.config.checks import keys_of_first_command, plain_errors, unread_settings
from contrastive.cli.config.configure import FROM_RUN, Configurator, Plan, store_recipe
from contrastive.cli.config.overrides import for_hydra, key_of, quote
from contrastive.cli.config.running import hydra_at_work, named_folder, refuse, run_checked, sets
from contrastive.cli.job import RUN_COMMANDS, Job, new_run_dir
from contrastive.cli.status import message_of
from contrastive.errors import UserError
from contrastive.runs.outputs import REPORT_FILE
from contrastive.runs.run_folder import RunFolder
from contrastive.runtime.cluster import was_requeued
from contrastive.runtime.files import write_text
from contrastive.runtime.signals import stop_before_requeue
from contrastive.runtime.terminal import say
from contrastive.tracking.allow_list import public_name
from contrastive.tracking.dashboard import Dashboards

if TYPE_CHECKING:
    from contrastive.reports.comparison import Comparison

NO_HYDRA_FILES = ["hydra.output_subdir=null", "hydra/job_logging=none", "hydra/hydra_logging=none"]
SPLIT_KEYS = (
    *("data", "data.root", "data.corpus", "data.max_queries"),
    *("data.split_seed", "data.test_fraction", "data.validation_fraction"),
)
WANDB = "contrastive.tracking.Wandb"


class JobFailed(Exception):
    """Its reason is on file. A sweeper raises it again after the other jobs."""


@dataclass
class SweepTask:
    """One job. A launcher may send this to another process, so a failure comes back as a file."""

    configurator: Configurator
    first: Plan
    allowed: set[str]
    root: Path
    failures: Path
    swept: Sequence[str]  # the keys in which the jobs differ

    def __call__(self, _: DictConfig) -> Any:
        hydra, configurator = HydraConfig.get(), self.configurator
        try:
            configurator.prepare_process()
            with stop_before_requeue():
                # The recipe's parts may differ from those of the first job, so it is composed anew.
                implied = set(map(key_of, self.first.words)) - set(map(key_of, self.first.typed))
                typed = [word for word in hydra.overrides.task if key_of(word) not in implied]
                plan = configurator.plan(typed, self.first.implied.get(FROM_RUN))
                job = configurator.job_from(configurator.composed(plan), plan, typed)
                root = self.failures.parent if hydra.job.chdir else self.root
                job.config.run_dir, job.group = str(root / str(hydra.sweep.subdir)), root.name
                given = {key_of(word): word.partition("=")[2] for word in typed}
                values = {key: given[key].strip("'\"") for key in self.swept if key in given}
                job.run_name = public_name(values, hydra.job.num) or None
                if was_requeued() and "resume" in job.config:
                    job.config.resume = True
                say(f"\nJob {hydra.job.num}: {job.command}", style="bold")
                return run_checked(job, self.allowed)
        except Exception as error:
            reason = traceback.format_exc()
            if isinstance(error, UserError | OSError):
                reason = message_of(error)
            write_text(self.failures / str(hydra.job.num), reason)
            say(f"Job {hydra.job.num} failed.")
            raise JobFailed(reason) from None
        finally:
            store_recipe(self.first.recipe)  # with which the launcher composes the next job


def sweep(configurator: Configurator, overrides: Sequence[str]) -> None:
    """Run job n in run_dir/n. One that fails does not stop the others."""
    from contrastive.reports.report import check_report, write_comparison  # it loads matplotlib

    if configurator.command not in RUN_COMMANDS:
        raise UserError(f"{configurator.command} writes one file, so it cannot sweep. Drop -m.")
    logging.getLogger("optuna").setLevel(logging.WARNING)
    typed = for_hydra(overrides, sweeping=True)
    variants = _variants(configurator, typed)
    first = configurator.plan(next(variants))
    config = (composition := configurator.composed(first)).config
    with hydra_at_work(configurator) as hydra:
        HydraConfig.instance().set_config(config)
        root = named_folder(config, "hydra.sweep.dir", overrides)
        if config.get("resume") and not root:
            raise UserError(
                "resume=true needs the run_dir of the sweep to continue. Add run_dir=DIR."
            )
        root = root or new_run_dir()
        allowed = keys_of_first_command(root.glob("*/")) if config.get("resume") else set()
        job = configurator.job_from(composition, first, overrides)
        _refuse_unread_by_all(configurator, job, variants, first, allowed)

        swept = _swept_keys(config, typed)
        if "direction" in config.hydra.sweeper and (keys := [k for k in swept if k in SPLIT_KEYS]):
            raise UserError(
                f"{keys[0]} changes the validation rows, so a search would only find the easiest. "
                "Give it one value, or sweep over it without hydra/sweeper."
            )
        root.mkdir(parents=True, exist_ok=True)
        check_report(root)
        quiet = [word for word in NO_HYDRA_FILES if not sets(overrides, key_of(word))]
        implied = [word for words in first.implied.values() for word in words]
        words = [*quiet, *_direction(job, config), *implied, *typed]
        words.append(f"hydra.sweep.dir={quote(str(root))}")
        store_recipe(first.recipe)
        with TemporaryDirectory(prefix=".failures-", dir=root.absolute()) as folder:
            with suppress(JobFailed):
                try:
                    task = SweepTask(configurator, first, allowed, root, Path(folder), swept)
                    hydra.multirun(configurator.config_name, task, words)
                except RuntimeError as error:  # a launcher's report of a job that died
                    write_text(Path(folder, "of the launcher"), str(error))
            reasons = {path.name: path.read_text() for path in Path(folder).glob("[!.]*")}
    if configurator.command != "density" and any(root.glob("*/summary.json")):
        comparison = write_comparison(root)
        say(comparison.terminal_table())
        say(f"Comparison: {root / REPORT_FILE}")
        _log_results(comparison, root, job.config.get("logger"))
    failed = sorted(reasons, key=lambda name: (len(name), name))
    for name in failed:
        print(f"Job {name}: {reasons[name].rstrip()}", file=sys.stderr)
    if failed:
        raise UserError(f"These jobs failed, for the reasons above: {', '.join(failed)}.")


def asks_for_sweep(configurator: Configurator, overrides: Sequence[str]) -> bool:
    """Whether `hydra.mode` is MULTIRUN, on the command line or in a config of the user's."""
    if "hydra.mode=MULTIRUN" in overrides:
        return True
    files = (file for folder in configurator.folders for file in folder.rglob("*.yaml"))
    if not any(b"MULTIRUN" in file.read_bytes() for file in files):
        return False
    first = next(_variants(configurator, for_hydra(overrides, sweeping=True)))
    config = configurator.composed(configurator.plan(first)).config
    return bool(config.hydra.mode == RunMode.MULTIRUN)


def _variants(configurator: Configurator, words: Sequence[str]) -> Iterator[list[str]]:
    """The overrides of those jobs of a sweep that differ in more than a number."""
    parser = OverridesParser.create(ConfigLoaderImpl(configurator.search_path()))
    options = []
    with plain_errors():
        for word, override in zip(words, parser.parse_overrides(list(words)), strict=True):
            if not override.is_sweep_override():
                options.append([word])
                continue
            if isinstance(swept := override.value(), IntervalSweep):
                values = [str(swept.start)]
            else:
                values = list(override.sweep_string_iterator())
                are_numbers = all(isinstance(one, int | float) for one in override.sweep_iterator())
                values = values[:1] if are_numbers else values
            options.append([f"{override.get_key_element()}={value}" for value in values])
    return map(list, itertools.product(*options))


def _refuse_unread_by_all(
    configurator: Configurator,
    job: Job,
    others: Iterator[list[str]],
    first: Plan,
    allowed: Collection[str],
) -> None:
    """Refuse a key that neither `job` nor any of the `others` reads."""
    unread = {key: text for key, text in unread_settings(job).items() if key not in allowed}
    while unread and (words := next(others, None)) is not None:
        plan = configurator.plan(words, first.implied.get(FROM_RUN))
        also = unread_settings(configurator.job_from(configurator.composed(plan), plan, words))
        unread = {key: text for key, text in unread.items() if key in also}
    refuse(unread)


def _direction(job: Job, config: DictConfig) -> list[str]:
    """Optuna minimises by default, whatever the objective."""
    from contrastive.reports.results import MEASURES

    key = "hydra.sweeper.direction"
    is_set = key in (*job.typed, *job.in_users_files)
    if "direction" not in config.hydra.sweeper or "objective" not in job.config or is_set:
        return []
    measure = MEASURES.get(str(job.config.objective).replace("/", ".").rpartition(".")[2])
    return [f"{key}={'minimize' if measure and not measure.higher_is_better else 'maximize'}"]


def _swept_keys(config: DictConfig, words: Sequence[str]) -> list[str]:
    parsed = OverridesParser.create().parse_overrides(list(words))
    keys = [override.key_or_group for override in parsed if override.is_sweep_override()]
    return [*keys, *map(key_of, config.hydra.sweeper.get("params") or ())]


def _log_results(comparison: "Comparison", root: Path, logger: Any) -> None:
    """The sweep's table, as one more run of its group, if the jobs logged to wandb."""
    from contrastive.reports.paper import public_rows

    if not comparison.finished:
        return
    first = min(comparison.runs, key=lambda run: run.name.zfill(9))
    dashboards = Dashboards(build_all(logger, only=WANDB), run_name="results")
    # With an id that follows from the first job's, so that a resumed sweep renews its table.
    run_id = f"{first.summary.get('run_id') or secrets.token_hex(4)}-sweep"
    dashboards.start(RunFolder(root), {}, run_id, root.name, "sweep")
    dashboards.table("results", public_rows(comparison))
    dashboards.finish(0)
