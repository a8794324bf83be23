"""One configured piece of work: its settings, and the folder, files and dashboard that it fills."""

import re
import secrets
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from importlib import import_module
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from omegaconf import DictConfig, OmegaConf, open_dict

from contrastive.cli.building.build import import_plugins
from contrastive.cli.building.loggers import make_loggers
from contrastive.cli.config.overrides import Settings, is_under, key_of
from contrastive.devices import out_of_memory_explained
from contrastive.errors import UserError
from contrastive.recipe import Facts
from contrastive.runs.outputs import (
    COMMON_FILES,
    RUN_FILES,
    Output,
    check_run_folder,
    kind_of_run,
    sealed_afterwards,
)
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
    "input",
    "query",
    "model",
    "teacher",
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
    recipe: str = ""  # its name: the layers that set a value in effect
    facts: Facts = field(default_factory=Facts)  # from which that was chosen
    # These are by dotted key.
    typed: list[str] = field(default_factory=list)  # on the command line
    implied: list[str] = field(default_factory=list)  # by a saved run or a published model
    in_users_files: list[str] = field(default_factory=list)
    allowed: list[str] = field(default_factory=list)  # typed, and let pass when the run began
    origins: dict[str, str] = field(default_factory=dict)  # the layer that set each
    unread: dict[str, str] = field(default_factory=dict)  # with the reason
    asked: Settings = field(default_factory=dict)  # what each was before `settle`
    is_repeated: bool = False  # whether its config is a run's own config.yaml
    start: str | None = None  # a resumed run's own copy of the weights that it started from

    @property
    def command(self) -> str:
        """Shell text that repeats the job in a new folder."""
        kept = [text for text in self.overrides if key_of(text) not in NOT_REPEATED]
        return shlex.join([*self.program, *kept])

    def run(self) -> Any:
        with without_collection():
            command = import_module(f"contrastive.cli.commands.{self.name}")
        import_plugins(self.config)
        with out_of_memory_explained(LESS_MEMORY.get(self.name, ELSEWHERE)):
            return command.run(self)

    def sets(self, key: str) -> bool:
        """Whether the command line gave or implied this very key."""
        return key in self.typed or key in self.implied

    def ignores(self, key: str) -> bool:
        return is_under(key, *self.unread)

    def settle(self, key: str, value: object, reason: str = "") -> None:
        """Give a setting the value that it comes to. Nothing else changes a composed config.

        Args:
            reason: why it can have no other value. Another on the command line is then refused.
        """
        asked = OmegaConf.select(self.config, key)
        asked = OmegaConf.to_container(asked, resolve=True) if OmegaConf.is_config(asked) else asked
        if asked == value and OmegaConf.select(self.config, key, default=...) is not ...:
            return
        if reason and asked != "auto":
            self.refuse_typed(key, reason)
        self.asked.setdefault(key, asked)
        with open_dict(self.config):
            OmegaConf.update(self.config, key, escaped(value), merge=False)

    def ignore(self, key: str, reason: str) -> None:
        """Note that a key or section turns out not to be read, and refuse it if it was typed."""
        self.refuse_typed(key, reason)
        self.unread[key] = reason

    def refuse_typed(self, key: str, reason: str) -> None:
        """Refuse the job if the command line sets this key, or one in this section."""
        for typed in self.typed:
            if is_under(typed, key) and typed not in self.allowed:
                raise UserError(f"{typed} would have no effect: {reason}. Drop it.")

    def settings(self) -> Settings:
        """The resolved config, as plain values."""
        settings: Any = OmegaConf.to_container(self.config, resolve=True)
        return settings

    def settings_read(self) -> Settings:
        """What config.yaml holds: the values in effect, and no key that is not read."""

        def read(node: Settings, at: str) -> Iterator[tuple[str, object]]:
            for name, value in node.items():
                if f"{at}{name}" in self.unread:
                    continue
                if not (isinstance(value, dict) and value):
                    yield name, value
                elif inner := dict(read(value, f"{at}{name}.")):
                    yield name, inner

        # The recipe's values stand in the keys that read them.
        return {name: value for name, value in read(self.settings(), "") if name != "recipe"}

    def start_path(self) -> str | None:
        """The saved run or file that the job starts from."""
        start = self.start or self.config.get("checkpoint")
        return start or (self.config.get("init_from") if self.name == "train" else None)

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
            folder.write_config(settings := self.settings_read())
            dashboard.start(folder, settings, secrets.token_hex(4), self.group, self.name)
            exit_code = 1
            try:
                yield folder, dashboard
                exit_code = 0
            except Stopped as stop:
                exit_code = stop.exit_code
                raise
            finally:
                dashboard.finish(exit_code)


def output_file(job: Job, *endings: str) -> Output:
    """`output=`, once it is clear that writing it loses nothing."""
    path = Path(str(job.config.output)).expanduser()
    if path.suffix not in endings:
        raise UserError(f"output={path} must end in {' or '.join(endings)}.")
    return _checked(job, path)


def table_and_page(job: Job) -> tuple[Output, Output]:
    """The CSV file in `output=`, and the page beside it."""
    table = Path(str(job.config.output)).expanduser()
    if table.suffix.lower() != ".csv":
        raise UserError(f"output={table} must end in .csv. The page is written beside it.")
    return _checked(job, table), _checked(job, table.with_suffix(".html"))


def _checked(job: Job, path: Path) -> Output:
    file = path.resolve()
    is_reserved = any(file.name in names for names in (COMMON_FILES, *RUN_FILES.values()))
    if is_reserved and kind_of_run(file.parent):
        raise UserError(f"{path} belongs to the run in that folder. Choose another output.")
    (output := Output(path, job.name, job.inputs())).check()
    return output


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
