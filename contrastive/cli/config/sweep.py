"""`-m`: Hydra's sweepers choose the jobs, its launchers run them, and a report compares them."""

import logging
import secrets
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from contrastive.cli.building.loggers import build_all
from contrastive.cli.config.config_errors import plain_errors
from contrastive.cli.config.configure import Configurator
from contrastive.cli.config.hydra_run import named_folder
from contrastive.cli.config.overrides import for_hydra, key_of, quote
from contrastive.cli.job import RUN_COMMANDS, new_run_dir
from contrastive.cli.status import explain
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
WANDB = "contrastive.tracking.Wandb"


class JobFailed(Exception):
    """Its reason is on file. A sweeper raises it again after the other jobs."""


@dataclass
class SweepTask:
    """One job. A launcher may send this to another process, so a failure comes back as a file."""

    configurator: Configurator
    root: Path
    failures: Path
    swept: Sequence[str]  # the keys in which the jobs differ

    def __call__(self, config: DictConfig) -> Any:
        hydra = HydraConfig.get()
        try:
            self.configurator.prepare_process()
            with plain_errors(), stop_before_requeue():
                job = self.configurator.job_from(config, hydra.overrides.task)
                root = self.failures.parent if hydra.job.chdir else self.root
                job.config.run_dir, job.group = str(root / str(hydra.sweep.subdir)), root.name
                typed = {key_of(text): text.partition("=")[2] for text in hydra.overrides.task}
                values = {key: typed[key].strip("'\"") for key in self.swept if key in typed}
                job.run_name = public_name(values, hydra.job.num) or None
                if was_requeued() and "resume" in job.config:
                    job.config.resume = True
                say(f"\nJob {hydra.job.num}: {job.command}", style="bold")
                return job.run()
        except Exception as error:
            is_plain = isinstance(error, UserError | OSError)
            reason = explain(error) if is_plain else traceback.format_exc()  # type: ignore[arg-type]
            write_text(self.failures / str(hydra.job.num), reason)
            say(f"Job {hydra.job.num} failed.")
            raise JobFailed(reason) from None


def sweep(configurator: Configurator, overrides: Sequence[str]) -> None:
    """Run job n in run_dir/n. One that fails does not stop the others."""
    from contrastive.reports.report import check_report, write_comparison  # it loads matplotlib

    if configurator.command not in RUN_COMMANDS:
        raise UserError(f"{configurator.command} writes one file, so it cannot sweep. Drop -m.")
    logging.getLogger("optuna").setLevel(logging.WARNING)
    overrides = configurator.completed(overrides, sweeping=True)
    with configurator.hydra() as hydra:
        config = configurator.compose(hydra, overrides, sweeping=True)
        if not (root := named_folder(config, "hydra.sweep.dir", overrides)) and config.get(
            "resume"
        ):
            raise UserError(
                "resume=true needs the run_dir of the sweep to continue. Add run_dir=DIR."
            )
        root = root or new_run_dir()
        root.mkdir(parents=True, exist_ok=True)
        check_report(root)
        logger = None
        with suppress(OmegaConfBaseException):  # as when it refers to a swept value
            logger = OmegaConf.to_container(config.logger, resolve=True)
        quiet = [text for text in NO_HYDRA_FILES if key_of(text) not in map(key_of, overrides)]
        words = [*quiet, *for_hydra(overrides, True), f"hydra.sweep.dir={quote(str(root))}"]
        with TemporaryDirectory(prefix=".failures-", dir=root.absolute()) as folder:
            with suppress(JobFailed):
                try:
                    task = SweepTask(configurator, root, Path(folder), _swept_keys(config, words))
                    hydra.multirun(configurator.config_name, task, words)
                except RuntimeError as error:  # a launcher's report of a job that died
                    write_text(Path(folder, "of the launcher"), str(error))
            reasons = {path.name: path.read_text() for path in Path(folder).glob("[!.]*")}
    if configurator.command != "density" and any(root.glob("*/summary.json")):
        comparison = write_comparison(root)
        say(comparison.terminal_table())
        say(f"Comparison: {root / REPORT_FILE}")
        _log_results(comparison, root, logger)
    failed = sorted(reasons, key=lambda name: (len(name), name))
    for name in failed:
        print(f"Job {name}: {reasons[name].rstrip()}", file=sys.stderr)
    if failed:
        raise UserError(f"These jobs failed, for the reasons above: {', '.join(failed)}.")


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
