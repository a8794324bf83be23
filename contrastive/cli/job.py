"""One configured piece of work: its settings, and the folder and dashboard that record it."""

import re
import secrets
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from importlib import import_module
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from omegaconf import DictConfig, OmegaConf

from contrastive.cli.building.build import build as build
from contrastive.cli.building.build import import_plugins
from contrastive.cli.building.loggers import make_loggers
from contrastive.cli.config.config_errors import plain_errors
from contrastive.cli.config.overrides import key_of
from contrastive.devices import out_of_memory_explained
from contrastive.errors import UserError
from contrastive.runs.outputs import check_run_folder, sealed_afterwards
from contrastive.runs.run_folder import RunFolder
from contrastive.runtime.allocator import without_collection
from contrastive.runtime.signals import Stopped
from contrastive.tracking import Dashboard

RUN_COMMANDS = ("train", "finetune", "probe", "evaluate", "density")  # with a run folder
INPUTS = (
    "data.root",
    "data.image_dir",
    "data.corpus",
    "data.catalogue",
    "checkpoint",
    "init_from",
    "teacher",
    "input",
    "query",
    "model",
    *(f"{tower}encoder.{key}" for tower in ("", "query_", "key_") for key in ("name", "weights")),
)
ELSEWHERE = "Stop other processes that use the device, or set trainer.accelerator=cpu."
LESS_MEMORY = {
    "train": (
        "Set micro_batch_size=32, or halve it if it is set: the batch is then encoded in parts, "
        "and keeps all its negatives. Add resume=true to continue a saved run."
    ),
}
NOT_REPEATED = ("run_dir", "hydra.run.dir", "resume")


@dataclass
class Job:
    name: str  # of the command
    config: DictConfig
    overrides: list[str] = field(default_factory=list)
    program: list[str] = field(default_factory=list)  # what came before them on the command line
    choices: dict[str, str] = field(default_factory=dict)  # config group -> option
    group: str | None = None  # the sweep that it belongs to
    run_name: str | None = None  # for dashboards: what sets it apart in its sweep

    @property
    def command(self) -> str:
        """Shell text that repeats the job in a new folder."""
        kept = [text for text in self.overrides if key_of(text) not in NOT_REPEATED]
        return shlex.join([*self.program, *kept])

    def run(self) -> Any:
        with plain_errors():
            OmegaConf.to_container(self.config, resolve=True, throw_on_missing=True)
        with without_collection():
            command = import_module(f"contrastive.cli.commands.{self.name}")
        import_plugins(self.config)
        with out_of_memory_explained(LESS_MEMORY.get(self.name, ELSEWHERE)):
            return command.run(self)

    def sets(self, key: str) -> bool:
        """Whether the command line gave this very key."""
        return key in map(key_of, self.overrides)

    def settings(self) -> dict[str, Any]:
        """The resolved config, as plain values."""
        settings: Any = OmegaConf.to_container(self.config, resolve=True)
        return settings

    def resolved(self) -> "Job":
        """With every interpolation replaced by its value, and read-only from here on."""
        config = OmegaConf.create(escaped(self.settings()), flags={"struct": True})
        OmegaConf.set_readonly(config, True)
        return replace(self, config=config)

    def inputs(self) -> list[str]:
        """The files and folders that the job reads."""
        values = (OmegaConf.select(self.config, key) for key in INPUTS)
        listed = (value if OmegaConf.is_list(value) else [value] for value in values)
        return [str(path) for paths in listed for path in paths if path]

    def folder(self) -> RunFolder:
        return RunFolder(Path(str(self.config.run_dir)).expanduser())

    @contextmanager
    def claimed(self) -> Iterator[RunFolder]:
        """The run's folder, locked, once it is clear that nothing else in it would be lost."""
        with claim(folder := self.folder()):
            check_run_folder(folder.path, self.name, self.inputs())
            yield folder

    @contextmanager
    def tracked(self) -> Iterator[tuple[RunFolder, Dashboard]]:
        """Claim the folder, record the config and start the dashboard, for work done in one go."""
        with self.claimed() as folder, sealed_afterwards(folder.path, self.name):
            dashboard, _ = make_loggers(self.config.logger, False, self.run_name)
            folder.write_config(self.settings())
            dashboard.start(folder, self.settings(), secrets.token_hex(4), self.group, self.name)
            exit_code = 1
            try:
                yield folder, dashboard
                exit_code = 0
            except Stopped as stop:
                exit_code = stop.exit_code
                raise
            finally:
                dashboard.finish(exit_code)


def escaped(value: Any) -> Any:
    """Plain values in which OmegaConf will find no interpolation."""
    if isinstance(value, dict):
        return {key: escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(escaped, value))
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def new_run_dir() -> Path:
    return Path("runs", f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{secrets.token_hex(2)}")


@contextmanager
def claim(folder: RunFolder) -> Iterator[None]:
    """Hold the folder's lock, which the system frees if the process dies."""
    lock = FileLock(folder.path / ".lock")
    try:
        lock.acquire(timeout=2)  # a killed run's last processes may need a moment to go
    except Timeout:
        raise UserError(
            f"Another process is using {folder.path}. Stop it, or choose another run_dir."
        ) from None
    except OSError as error:
        raise UserError(
            f"Cannot write to {folder.path} ({error.strerror}). Choose another run_dir."
        ) from error
    try:
        yield
    finally:
        if not folder.summary.exists():  # the job was refused
            with suppress(OSError):
                (folder.path / ".lock").unlink()
        lock.release()
