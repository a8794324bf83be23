"""`contrastive resume RUN`: `train`, with the settings that the run's folder holds."""

import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig

from contrastive.cli.config.configure import Configurator
from contrastive.cli.config.hydra_run import run_once
from contrastive.cli.config.overrides import key_of, leaves, quote
from contrastive.cli.help import CONF
from contrastive.cli.job import NOT_REPEATED, Job, escaped
from contrastive.errors import UserError
from contrastive.runs.checkpoints import read_checkpoint
from contrastive.runs.migrate import RETIRED
from contrastive.runs.outputs import kind_of_run
from contrastive.runs.run_folder import RunFolder
from contrastive.runtime.terminal import say

FIXED_GROUPS = ("method", "head", "noise", "data", "encoder", "augment", "optimizer", "experiment")
FREE_GROUPS = ("logger", "callbacks")
# The last parts of the keys that name an input, and of those that name an input or a hub's model.
PLACES = ("root", "image_dir", "cache_dir", "corpus", "init_from", "weights")
MODELS = ("name", "model")


def continue_run(path: Path, overrides: Sequence[str], config_dir: str | None, trust: bool) -> Any:
    """Without `trust`, the run may name only what a built-in config, or the user's, names."""
    folder = RunFolder(path.expanduser())
    record, summary = _read(folder), folder.read_summary()
    settings = record["settings"]
    _check(overrides)
    known = targets_in([CONF, *([Path(config_dir).expanduser()] if config_dir else [])])
    if not trust and (code := foreign_code(settings, known)):
        raise UserError(
            f"{folder.path} names code that is not built in: {', '.join(code)}. If you trust "
            "whoever made the run, add --trust."
        )
    places = _Places(folder.path, record)
    program = shlex.split(str(summary.get("command", "contrastive train")))
    importable = list(places.config_folders(program)) if trust else []
    words = [*places.moved_inputs(settings), *_step_limit(settings, summary, overrides)]
    words = [text for text in words if key_of(text) not in map(key_of, overrides)]
    words += [*overrides, f"run_dir={quote(escaped(str(folder.path)))}", "resume=true"]

    chosen = [group for group in FREE_GROUPS if group in map(key_of, overrides)]
    config = escaped(places.with_moved_outputs(settings))
    config = {key: value for key, value in _linked(config).items() if key not in chosen}
    defaults = ["_self_", *({group: None} for group in chosen)]
    ConfigStore.instance().store("resumed_run", config | {"defaults": defaults})
    before = list(sys.path)
    configurator = _FromRun("train", [], config_dir, config_name="resumed_run")
    configurator.program, configurator.choices = program, record["choices"]
    if not trust:  # the working folder may be the stranger's too
        sys.path[:] = [*before, *map(str, configurator.folders)]
    sys.path += [place for place in map(str, importable) if place not in sys.path]
    return run_once(configurator, words)


def resume_command(job: Job) -> str:
    """Shell text that continues the job."""
    trust = ["--trust"] if foreign_code(job.settings(), targets_in([CONF])) else []
    return shlex.join(["contrastive", "resume", str(job.folder().path.absolute()), *trust])


def targets_in(folders: Sequence[Path]) -> set[str]:
    """The classes and functions that the configs in `folders` name."""
    texts = (path.read_text() for folder in folders for path in folder.rglob("*.yaml"))
    return set(re.findall(r"""_target_: ['"]?([\w.]+)""", " ".join(texts))) | RETIRED


def foreign_code(node: Any, known: set[str]) -> list[str]:
    """The plugins, the `_target_`s that are not `known`, and any interpolation."""
    if isinstance(node, Mapping):
        found = [str(node["_target_"])] if "_target_" in node else []
        plugins = node.get("plugins") if "run_dir" in node else None  # not the Trainer's
        found += [str(plugins)] if plugins else []
        inner = foreign_code([value for key, value in node.items() if key != "_target_"], known)
        return [*(target for target in found if target not in known), *inner]
    if isinstance(node, list | tuple):
        return [code for child in node for code in foreign_code(child, known)]
    return [node] if isinstance(node, str) and "${" in node else []


class _FromRun(Configurator):
    choices: dict[str, str]

    def job_from(self, config: DictConfig, overrides: Sequence[str]) -> Job:
        job = super().job_from(config, overrides)
        return replace(job, choices=self.choices | job.choices)


def _read(folder: RunFolder) -> dict[str, Any]:
    """The checkpoint's record, with config.yaml's settings, which are as new or newer."""
    if (kind := kind_of_run(folder.path)) != "train":
        holds = f"a {kind} run, which cannot be resumed" if kind else "no run"
        raise UserError(
            f"{folder.path} holds {holds}. Name the folder of one training run, which has its "
            "config.yaml and checkpoints."
        )
    record = read_checkpoint(folder.checkpoint).get("run", {}) if folder.checkpoint.exists() else {}
    settings = folder.read_settings() or record.get("settings", {})
    if not (isinstance(settings.get("data"), dict) and {"run_dir", "resume"} <= settings.keys()):
        raise UserError(
            f"{folder.path} does not hold the settings of `contrastive train`. If it was trained "
            "from Python, resume it there with trainer.fit(..., ckpt_path=...)."
        )
    # Hydra's own keys could load more configs, and with them code.
    own = {key: value for key, value in settings.items() if key not in ("hydra", "defaults")}
    choices = record.get("choices") or folder.read_summary().get("choices", {})
    return record | {"settings": own, "choices": choices}


def _check(overrides: Sequence[str]) -> None:
    for key in map(key_of, overrides):
        if key in NOT_REPEATED:
            raise UserError(f"A run resumes in its own folder. Drop {key}=, or copy the folder.")
        if key in FIXED_GROUPS:
            raise UserError(
                f"A run resumes with its own {key}. Drop {key}=, or start a new run from this one "
                "with `contrastive train init_from=RUN`."
            )


def _step_limit(
    settings: Mapping[str, Any], summary: Mapping[str, Any], overrides: Sequence[str]
) -> list[str]:
    """A run that has reached `trainer.max_steps` would not train the epochs that are asked for."""
    limit, keys = settings.get("trainer", {}).get("max_steps") or -1, set(map(key_of, overrides))
    if "trainer.max_steps" in keys or not 0 < limit <= summary.get("steps", 0):
        return []
    reached = f"Notice: this run has reached its trainer.max_steps={limit}"
    if "epochs" in keys:
        say(f"{reached}, which is lifted.")
        return ["trainer.max_steps=-1"]
    say(f"{reached}. To train on, add trainer.max_steps=-1.")
    return []


def _linked(settings: dict[str, Any]) -> dict[str, Any]:
    """With the source's settings following the data's again, so that `data.root=` reaches it."""
    data = settings["data"]
    for key, value in (source := data.get("source") or {}).items():
        if key in data and data[key] == value:
            source[key] = f"${{data.{key}}}"
    return settings


class _Places:
    """Where a run's paths lead, now that it or the user may be somewhere else."""

    def __init__(self, folder: Path, record: Mapping[str, Any]) -> None:
        self.folder, self.was = folder.resolve(), str(record["settings"]["run_dir"])
        self.root = record["settings"]["data"].get("root")
        self.found_root = record.get("data_root")
        # A release that recorded no working folder did record where data.root led.
        guess = (self.found_root or "").removesuffix(os.path.normpath(str(self.root)))
        self.started_in = Path(record.get("working_dir") or guess)

    def candidates(self, text: str) -> Iterator[Path]:
        """Where it was, and where it is if it has moved with the run."""
        path, was = Path(text).expanduser(), self.started_in / Path(self.was).expanduser()
        if self.started_in.is_absolute() or path.is_absolute():
            yield self.started_in / path
        if text == self.root and self.found_root:
            yield Path(self.found_root)
        yield Path(os.path.normpath(self.folder / os.path.relpath(self.started_in / path, was)))

    def moved_inputs(self, settings: Mapping[str, Any]) -> Iterator[str]:
        """An override for each input that its setting no longer leads to."""
        for key, value in leaves(settings):
            name = key.rpartition(".")[2]
            is_followed = key.startswith("data.source.") and name in settings["data"]
            if name not in PLACES + MODELS or not isinstance(value, str) or is_followed:
                continue
            inside = "config.json" if name in MODELS else ""
            found = next((p for p in self.candidates(value) if (p / inside).exists()), None)
            if found and found.resolve() != Path(value).expanduser().resolve():
                yield f"{key}={quote(escaped(str(found)))}"

    def with_moved_outputs(self, node: Any, key: str = "") -> Any:
        """What a logger or a callback wrote in the run's folder goes in this one."""
        if isinstance(node, Mapping):
            return {name: self.with_moved_outputs(value, name) for name, value in node.items()}
        if isinstance(node, list):
            return [self.with_moved_outputs(value) for value in node]
        is_output = key in ("dirpath", "save_dir") and isinstance(node, str)
        if is_output and Path(node).is_relative_to(self.was):
            return str(self.folder / Path(node).relative_to(self.was))
        return node

    def config_folders(self, command: Sequence[str]) -> Iterator[Path]:
        """The folders that the run's first command could import from."""
        flags = "--config-dir", "--config-path"
        names = [name for flag, name in pairwise(command) if flag in flags]
        for name in (".", *names):
            yield from (place for place in self.candidates(name) if place.is_dir())
