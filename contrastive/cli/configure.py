"""From overrides to a job, by way of Hydra.

`@hydra.main` is not used: it owns the argument parser and the exit status, searches the user's
configs last, and fails on Python 3.14.
"""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from hydra import version
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from contrastive.cli.help import CONF
from contrastive.cli.job import Job
from contrastive.cli.overrides import protect
from contrastive.errors import UserError


class Configurator:
    """Composes the config of one command, from the user's folder and then the built-in one."""

    def __init__(self, command: str, program: Sequence[str], config_dir: str | None = None) -> None:
        self.command, self.program = command, list(program)
        self._search_path = create_config_search_path(str(CONF))
        importable = [Path.cwd()]
        if config_dir is not None:
            folder = Path(config_dir).expanduser().resolve()
            if not folder.is_dir():
                raise UserError(f"There is no folder {config_dir}. Correct --config-dir.")
            self._search_path.prepend("user", f"file://{folder}", SearchPathQuery(provider="main"))
            self.program += ["--config-dir", config_dir]
            importable.append(folder)
        # So that a _target_ can name a module of the user's that is not installed.
        sys.path += [str(path) for path in importable if str(path) not in sys.path]

    @contextmanager
    def hydra(self) -> Iterator[Hydra]:
        """Hydra, with its errors put in a few words."""
        version.setbase("1.3")  # or a sweep's jobs would change the working folder
        try:
            with plain_errors():
                yield Hydra.create_main_hydra2("contrastive", self._search_path)
        finally:
            GlobalHydra.instance().clear()

    def completed(self, overrides: Sequence[str], sweeping: bool = False) -> Sequence[str]:
        """The overrides, with those that a saved run implies."""
        if self.command not in ("probe", "embed"):
            return overrides
        from contrastive.cli.saved import with_data_of_run  # it loads torch

        return with_data_of_run(overrides, sweeping)

    def job(self, overrides: Sequence[str]) -> Job:
        overrides = self.completed(overrides)
        with self.hydra() as hydra:
            config = hydra.compose_config(self.command, list(map(protect, overrides)), RunMode.RUN)
            return self.job_from(config, config.hydra.runtime.choices, overrides)

    def job_from(
        self, config: DictConfig, choices: Mapping[str, Any], overrides: Sequence[str]
    ) -> Job:
        own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
        OmegaConf.set_readonly(own, False)
        OmegaConf.set_struct(own, True)
        chosen = {
            group: option
            for group, option in choices.items()
            if option and not group.startswith("hydra/")
        }
        return Job(own, list(overrides), self.program, chosen)

    def describe(self, overrides: Sequence[str]) -> str:
        with plain_errors():
            return OmegaConf.to_yaml(self.job(overrides).config, resolve=True)

    def run(self, job: Job) -> Any:
        with plain_errors():
            OmegaConf.to_container(job.config, resolve=True, throw_on_missing=True)
        return import_module(f"contrastive.cli.commands.{self.command}").run(job)


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except MissingConfigException as error:
        options = [option for option in error.options or [] if not option.startswith("_")]
        group, _, option = str(error.missing_cfg_file).rpartition("/")
        remedy = f"Choose from {', '.join(options)}." if options else "See --help."
        raise UserError(f"There is no {group or 'config'} named {option!r}. {remedy}") from error
    except OverrideParseException as error:
        raise UserError(
            f"Cannot parse {error.override}. Write KEY=VALUE, and put odd values in quotes."
        ) from error
    except MissingMandatoryValue as error:
        raise UserError(f"{error.full_key} needs a value. Add {error.full_key}=...") from error
    except (HydraException, OmegaConfBaseException) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        remedy = "`--cfg job` lists the settings there are; a new one needs a + before it."
        if "Ambiguous value" in reason:
            remedy = "Add -m to sweep over the values."
        raise UserError(f"{reason}. {remedy}") from error
