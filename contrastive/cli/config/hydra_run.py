"""One job, run as Hydra runs it. Hydra's output folder and the run's folder are the same."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra.core.utils import JobStatus, run_job
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from contrastive.cli.config.configure import Configurator
from contrastive.cli.config.overrides import key_of
from contrastive.cli.job import RUN_COMMANDS, new_run_dir
from contrastive.errors import UserError
from contrastive.runs.outputs import kind_of_run
from contrastive.runtime.cluster import was_launched

HYDRAS_OWN = ("outputs/${now:%Y-%m-%d}/", "multirun/${now:%Y-%m-%d}/")


def asks_for_sweep(configurator: Configurator, overrides: Sequence[str]) -> bool:
    """Whether `hydra.mode` is MULTIRUN, on the command line or in a config of the user's."""
    if "hydra.mode=MULTIRUN" in overrides:
        return True
    if not configurator.folders:
        return False
    overrides = configurator.completed(overrides, True)
    with configurator.hydra() as hydra:
        config = configurator.compose(hydra, overrides, True)
        return config.hydra.mode == RunMode.MULTIRUN


def run_once(configurator: Configurator, overrides: Sequence[str]) -> Any:
    overrides = configurator.completed(overrides)
    with configurator.hydra() as hydra:
        config = configurator.compose(hydra, overrides)
        config.hydra.mode = RunMode.RUN
        if not (named := named_folder(config, "hydra.run.dir", overrides)) and config.get("resume"):
            raise UserError(
                "resume=true needs the run_dir of the run to continue. Add run_dir=DIR."
            )
        if named and not (_sets(overrides, "run_dir") or _sets(overrides, "hydra.run.dir")):
            named = _folder_of_config(configurator, named, bool(config.get("resume")))
        folder = named or Path()
        if configurator.command in RUN_COMMANDS:
            folder = named or new_run_dir()
            config.run_dir = str(folder.absolute() if config.hydra.job.chdir else folder)
        if not named and was_launched() and os.environ["RANK"] != "0":
            folder = Path()  # the first process names the run
        config.hydra.run.dir = str(folder)
        if config.hydra.output_subdir == ".hydra" and not _sets(overrides, "hydra.output_subdir"):
            config.hydra.output_subdir = None  # the run has a config.yaml of its own
        logs = config.hydra.runtime.choices.get("hydra/job_logging") != "default"

        def task(_: DictConfig) -> Any:
            return configurator.job_from(config, overrides).run()

        callbacks = Callbacks(config)
        callbacks.on_run_start(config=config, config_name=configurator.config_name)
        with _made(folder):
            context = HydraContext(hydra.config_loader, callbacks)
            outcome = run_job(task, config, "hydra.run.dir", None, context, logs)
        callbacks.on_run_end(
            config=config, config_name=configurator.config_name, job_return=outcome
        )
    if outcome.status == JobStatus.FAILED:
        raise outcome._return_value
    return outcome.return_value


def named_folder(config: DictConfig, hydra_key: str, overrides: Sequence[str]) -> Path | None:
    """The folder in `run_dir` or in `hydra_key`, if either is set. The command line wins."""
    written: Any = OmegaConf.to_container(config.hydra)
    hydras = None
    if not str(written[hydra_key.split(".")[1]]["dir"]).startswith(HYDRAS_OWN):
        hydras = Path(str(OmegaConf.select(config, hydra_key))).expanduser()
    if "runtime.output_dir" in str(config._get_node("run_dir", validate_access=False)):
        return hydras
    ours = None if config.get("run_dir") is None else Path(str(config.run_dir)).expanduser()
    if not _sets(overrides, hydra_key):
        return ours or hydras
    if ours and _sets(overrides, "run_dir") and ours != hydras:
        raise UserError(f"run_dir and {hydra_key} name the same thing, and differ. Give only one.")
    return hydras


def _folder_of_config(configurator: Configurator, named: Path, resuming: bool) -> Path:
    """A run's config.yaml names the folder that the run had, and in a copy that is another's."""
    for folder in configurator.folders:
        file = (folder / configurator.config_name).with_suffix(".yaml")
        if file.name == "config.yaml" and file.is_file() and kind_of_run(file.parent):
            return file.parent if resuming or kind_of_run(named) else named
    return named


def _sets(overrides: Sequence[str], key: str) -> bool:
    return key in map(key_of, overrides)


@contextmanager
def _made(folder: Path) -> Iterator[None]:
    """Make the folder, and take it away again if the job is refused before it writes anything."""
    try:
        new = [path for path in (folder, *folder.parents) if not path.exists()]
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(
            f"Cannot write to {folder} ({error.strerror}). Choose another run_dir."
        ) from error
    try:
        yield
    finally:
        with suppress(OSError):
            for path in new:
                path.rmdir()
