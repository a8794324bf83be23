"""`-m`: Hydra's sweepers choose the jobs, and a report compares them at the end."""

import logging
import traceback
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from contrastive.cli.configure import Configurator
from contrastive.cli.job import new_run_dir
from contrastive.cli.main import complain
from contrastive.cli.overrides import key_of, protect, quote
from contrastive.errors import UserError
from contrastive.reports.report import write_report
from contrastive.terminal import say

NO_HYDRA_FILES = ["hydra.output_subdir=null", "hydra/job_logging=none", "hydra/hydra_logging=none"]


class _JobFailed(Exception):
    """Told to the user already. A sweeper raises it again after the other jobs."""


def sweep(configurator: Configurator, overrides: Sequence[str]) -> None:
    """Run job n in run_dir/n. One that fails does not stop the others."""
    if configurator.command not in ("train", "probe", "density"):
        raise UserError(f"{configurator.command} writes one file, so it cannot sweep. Drop -m.")
    named = [text for text in overrides if key_of(text) == "run_dir"]
    if not named and "resume=true" in overrides:
        raise UserError("resume=true needs the run_dir of the sweep to continue. Add run_dir=DIR.")
    root = Path(configurator.job(named).config.run_dir or new_run_dir()).expanduser()
    failed: list[int] = []

    def run(config: DictConfig) -> Any:
        hydra = HydraConfig.get()
        job = configurator.job_from(config, hydra.runtime.choices, hydra.overrides.task)
        job.config.run_dir, job.group = str(root / str(hydra.job.num)), root.resolve().name
        say(f"\nJob {hydra.job.num}: {job.command}", style="bold")
        try:
            return configurator.run(job)
        except Exception as error:
            failed.append(hydra.job.num)
            if isinstance(error, UserError | OSError):
                complain(error)
            else:
                traceback.print_exc()
            raise _JobFailed from error

    logging.getLogger("optuna").setLevel(logging.WARNING)
    overrides = configurator.completed(overrides, sweeping=True)
    protected = [protect(text, sweeping=True) for text in overrides]
    with configurator.hydra() as hydra, suppress(_JobFailed):
        folders = [f"hydra.sweep.dir={quote(str(root))}", "hydra.sweep.subdir=${hydra.job.num}"]
        hydra.multirun(configurator.command, run, [*NO_HYDRA_FILES, *folders, *protected])
    if configurator.command != "density" and any(root.glob("*/summary.json")):
        say(f"\nComparison: {write_report(root)}")
    if failed:
        raise UserError(f"These jobs failed, for the reasons above: {', '.join(map(str, failed))}.")
