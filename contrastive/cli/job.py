"""One configured piece of work: its settings, and the folder and dashboard that record it."""

import secrets
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf

from contrastive.cli.overrides import key_of
from contrastive.errors import UserError
from contrastive.signals import Stopped
from contrastive.tracking import Dashboard
from contrastive.tracking.run_folder import RunFolder


@dataclass
class Job:
    config: DictConfig
    overrides: list[str] = field(default_factory=list)
    program: list[str] = field(default_factory=list)  # what came before them on the command line
    choices: dict[str, str] = field(default_factory=dict)  # config group -> option
    group: str | None = None  # the sweep that it belongs to

    @property
    def command(self) -> str:
        """Shell text that repeats the job in a new folder."""
        kept = [text for text in self.overrides if key_of(text) not in ("run_dir", "resume")]
        return shlex.join([*self.program, *kept])

    def sets(self, key: str) -> bool:
        """Whether the command line gave this very key."""
        return key in map(key_of, self.overrides)

    def settings(self) -> dict[str, Any]:
        """The resolved config, as plain values."""
        settings: Any = OmegaConf.to_container(self.config, resolve=True)
        return settings

    def folder(self) -> RunFolder:
        """The folder in `run_dir`, which is given a new name under runs/ if it has none."""
        if self.config.run_dir is None:
            self.config.run_dir = str(new_run_dir())
        return RunFolder(Path(str(self.config.run_dir)).expanduser())

    @contextmanager
    def tracked(self, kind: str) -> Iterator[tuple[RunFolder, Dashboard]]:
        """Claim the folder, record the config and start the dashboard, for work done in one go."""
        folder = self.folder()
        with claim(folder):
            if folder.checkpoint.exists():
                raise UserError(f"{folder.path} holds a training run. Choose another run_dir.")
            with self.recorded(folder, kind, new_run_id()) as dashboard:
                yield folder, dashboard

    @contextmanager
    def recorded(self, folder: RunFolder, kind: str, run_id: str) -> Iterator[Dashboard]:
        """Write the config and start the dashboard, which is finished whatever happens."""
        dashboard: Dashboard = build(self.config.logger)
        folder.write_config(self.settings())
        dashboard.start(folder, self.settings(), run_id, self.group, kind)
        exit_code = 1
        try:
            yield dashboard
            exit_code = 0
        except Stopped as stop:
            exit_code = stop.exit_code
            raise
        finally:
            dashboard.finish(exit_code)


def new_run_id() -> str:
    return secrets.token_hex(4)


def new_run_dir() -> Path:
    return Path("runs", f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{secrets.token_hex(2)}")


@contextmanager
def claim(folder: RunFolder) -> Iterator[None]:
    """Make the folder and hold its lock, which the system frees if the process dies."""
    lock = FileLock(folder.path / ".lock")
    try:
        is_new = not folder.path.exists()
        folder.path.mkdir(parents=True, exist_ok=True)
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
        if all(path.name == ".lock" for path in folder.path.glob("*")):  # the job was refused
            with suppress(OSError):
                (folder.path / ".lock").unlink()
                if is_new:
                    folder.path.rmdir()
        lock.release()


def build(node: Any, /, **extra: Any) -> Any:
    """Instantiate a config node. A setting that its class refuses is the user's mistake."""
    try:
        return instantiate(node, _convert_="all", **extra)
    except InstantiationException as error:
        cause = error.__cause__
        if isinstance(cause, UserError):
            raise cause from None
        reason = " ".join(str(error).split())
        raise UserError(f"{reason}. Check that setting's name, type and value.") from error
