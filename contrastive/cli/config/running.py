"""Running one job as Hydra does, or printing its settings instead.

Hydra's output folder and the run's folder are the same.
"""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra._internal.hydra import Hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import JobStatus, run_job
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from contrastive.cli.config.checks import keys_of_first_command, plain_errors, unread_settings
from contrastive.cli.config.configure import Configurator
from contrastive.cli.config.overrides import for_hydra, key_of, leaves, spelled
from contrastive.cli.job import RUN_COMMANDS, Job, new_run_dir
from contrastive.errors import UserError
from contrastive.recipe import BASE
from contrastive.runs.outputs import kind_of_run
from contrastive.runtime.cluster import was_launched

HYDRAS_FOLDERS = ("outputs/${now:%Y-%m-%d}/", "multirun/${now:%Y-%m-%d}/")


def describe(
    configurator: Configurator, overrides: Sequence[str], multirun: bool, part: str, package: str
) -> str:
    """What --cfg prints."""
    job, config = _single_job(configurator, overrides, multirun, "--cfg")
    with plain_errors():
        shown: Any = {} if part == "hydra" else job.settings_read()
    if part != "job":
        shown["hydra"] = OmegaConf.to_container(config.hydra)
    for name in package.split(".") if package else ():
        if not isinstance(shown, dict) or name not in shown:
            raise UserError(f"There is no {package} in the config. Drop --package to see all.")
        shown = shown[name]
    return OmegaConf.to_yaml(shown) if isinstance(shown, dict | list) else f"{shown}\n"


def explain(configurator: Configurator, overrides: Sequence[str], multirun: bool) -> str:
    """What --explain prints: each setting that the job reads, with the layer that set it."""
    job, _ = _single_job(configurator, overrides, multirun, "--explain")
    with plain_errors():
        settings = leaves(job.settings_read())
    shown = {key: f"{key}={spelled(value)}" for key, value in settings if "._partial_" not in key}
    return "".join(f"{text:<59} # {job.origins.get(key, BASE)}\n" for key, text in shown.items())


def _single_job(
    configurator: Configurator, overrides: Sequence[str], multirun: bool, flag: str
) -> tuple[Job, DictConfig]:
    with plain_errors():
        parsed = OverridesParser.create().parse_overrides(for_hydra(overrides, multirun))
    if swept := [one.key_or_group for one in parsed if one.is_sweep_override()]:
        raise UserError(
            f"{flag} shows the settings of one job, and {swept[0]} has several values. Give it one."
        )
    plan = configurator.plan(for_hydra(overrides))
    job = configurator.job_from(composition := configurator.composed(plan), plan, overrides)
    refuse(unread_settings(job))
    return job, composition.config


def run(configurator: Configurator, overrides: Sequence[str]) -> Any:
    plan = configurator.plan(for_hydra(overrides))
    config = (composition := configurator.composed(plan)).config
    with hydra_at_work(configurator) as hydra:
        HydraConfig.instance().set_config(config)
        OmegaConf.set_readonly(config.hydra, None)
        config.hydra.mode = RunMode.RUN
        folder = _choose_folder(configurator, config, overrides)
        if config.hydra.output_subdir == ".hydra" and not sets(overrides, "hydra.output_subdir"):
            config.hydra.output_subdir = None  # the run has a config.yaml of its own
        logs = config.hydra.runtime.choices.get("hydra/job_logging") != "default"
        allowed = keys_of_first_command([folder]) if config.get("resume") else set()

        def task(_: DictConfig) -> Any:
            job = configurator.job_from(composition, plan, overrides)
            refuse(unread_settings(job), allowed)
            return run_checked(job, allowed)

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


def run_checked(job: Job, allowed: Collection[str]) -> Any:
    with plain_errors():
        OmegaConf.to_container(job.config, resolve=True, throw_on_missing=True)
    job.allowed = sorted(allowed)
    return job.run()


def refuse(messages: dict[str, str], allowed: Collection[str] = ()) -> None:
    if message := next((text for key, text in messages.items() if key not in allowed), None):
        raise UserError(message)


@contextmanager
def hydra_at_work(configurator: Configurator) -> Iterator[Hydra]:
    try:
        with plain_errors():
            yield Hydra.create_main_hydra2("contrastive", configurator.search_path())
    finally:
        GlobalHydra.instance().clear()
        HydraConfig.instance().cfg = None


def _choose_folder(
    configurator: Configurator, config: DictConfig, overrides: Sequence[str]
) -> Path:
    """Set `run_dir` and `hydra.run.dir` to one folder, and return it."""
    if not (named := named_folder(config, "hydra.run.dir", overrides)) and config.get("resume"):
        raise UserError("resume=true needs the run_dir of the run to continue. Add run_dir=DIR.")
    if named and not (sets(overrides, "run_dir") or sets(overrides, "hydra.run.dir")):
        named = _folder_of_config(configurator, named, bool(config.get("resume")))
    folder = named or Path()
    if configurator.command in RUN_COMMANDS:
        folder = named or new_run_dir()
        config.run_dir = str(folder.absolute() if config.hydra.job.chdir else folder)
    if not named and was_launched() and os.environ["RANK"] != "0":
        folder = Path()  # the first process names the run
    config.hydra.run.dir = str(folder)
    return folder


def named_folder(config: DictConfig, hydra_key: str, overrides: Sequence[str]) -> Path | None:
    """The folder in `run_dir` or in `hydra_key`, if either is set. The command line wins."""
    written: Any = OmegaConf.to_container(config.hydra)
    hydras = None
    if not str(written[hydra_key.split(".")[1]]["dir"]).startswith(HYDRAS_FOLDERS):
        hydras = Path(str(OmegaConf.select(config, hydra_key))).expanduser()
    if "runtime.output_dir" in str(config._get_node("run_dir", validate_access=False)):
        return hydras
    ours = None if config.get("run_dir") is None else Path(str(config.run_dir)).expanduser()
    if not sets(overrides, hydra_key):
        return ours or hydras
    if ours and sets(overrides, "run_dir") and ours != hydras:
        raise UserError(f"run_dir and {hydra_key} name the same thing, and differ. Give only one.")
    return hydras


def _folder_of_config(configurator: Configurator, named: Path, resuming: bool) -> Path:
    """A run's config.yaml names the folder that the run had, and in a copy that is another's."""
    for folder in configurator.folders:
        file = (folder / configurator.config_name).with_suffix(".yaml")
        if file.name == "config.yaml" and file.is_file() and kind_of_run(file.parent):
            return file.parent if resuming or kind_of_run(named) else named
    return named


def sets(overrides: Sequence[str], key: str) -> bool:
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
