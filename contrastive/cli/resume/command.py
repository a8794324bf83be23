"""`contrastive resume RUN`, which composes its job from the run's config.yaml."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore

from contrastive.cli.config import running
from contrastive.cli.config.configure import Configurator
from contrastive.cli.config.overrides import Settings, key_of, quote
from contrastive.cli.help import CONF
from contrastive.cli.job import NOT_REPEATED, Job, escaped
from contrastive.cli.resume.places import Places
from contrastive.cli.resume.saved import trained_from_python
from contrastive.cli.resume.settings import FIXED_GROUPS, check_same_parts
from contrastive.cli.resume.trust import foreign_code, refuse_code, targets_in
from contrastive.errors import UserError
from contrastive.runs.checkpoints import read_checkpoint
from contrastive.runs.outputs import kind_of_run
from contrastive.runs.run_folder import RunFolder
from contrastive.runtime.terminal import say


def continue_run(path: Path, overrides: Sequence[str], config_dir: str | None, trust: bool) -> Any:
    """`contrastive resume`. Without `trust`, the run may name only what a known config names."""
    folder = RunFolder(path.expanduser())
    record, summary = _record_in(folder), folder.read_summary()
    known = targets_in([CONF, *([Path(config_dir).expanduser()] if config_dir else [])])
    if not trust:
        refuse_code(folder, foreign_code(record["settings"], known))
    if named := next((key for key in map(key_of, overrides) if key in NOT_REPEATED), None):
        raise UserError(f"A run resumes in its own folder. Drop {named}=, or copy the folder.")
    check_same_parts(record["choices"], dict(word.partition("=")[::2] for word in overrides))
    words = [word for word in overrides if key_of(word) not in FIXED_GROUPS]
    words += _step_limit(record["settings"], summary, words)
    words += [f"run_dir={quote(escaped(str(folder.path)))}", "resume=true"]

    places = Places(folder.path, record)
    chosen = [group for group in ("logger", "callbacks") if group in map(key_of, overrides)]
    settings = _linked(escaped(places.followed(record["settings"])))
    config = {key: value for key, value in settings.items() if key not in chosen}
    defaults = ["_self_", *({group: None} for group in chosen)]
    ConfigStore.instance().store("resumed_run", config | {"defaults": defaults}, provider="user")
    before = list(sys.path)
    configurator = Configurator("train", [], config_dir, config_name="resumed_run")
    configurator.program = shlex.split(str(summary.get("command", "contrastive train")))
    configurator.choices = record["choices"]
    if trust:
        importable = map(str, places.config_folders(configurator.program))
        sys.path += [place for place in importable if place not in sys.path]
    else:  # the working folder may be the stranger's too
        sys.path[:] = [*before, *map(str, configurator.folders)]
    return running.run(configurator, words)


def resume_command(job: Job) -> str:
    """Shell text that continues the job."""
    trust = ["--trust"] if foreign_code(job.settings_read(), targets_in([CONF])) else []
    return shlex.join(["contrastive", "resume", str(job.folder().path.absolute()), *trust])


def _record_in(folder: RunFolder) -> dict[str, Any]:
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
        raise trained_from_python(folder)
    # Hydra's own keys could load more configs, and with them code.
    settings = {key: value for key, value in settings.items() if key not in ("hydra", "defaults")}
    choices = record.get("choices") or folder.read_summary().get("choices", {})
    return record | {"settings": settings, "choices": choices}


def _step_limit(settings: Settings, summary: Settings, overrides: Sequence[str]) -> list[str]:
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


def _linked(settings: Settings) -> Settings:
    """With the source's settings following the data's again, so that `data.root=` reaches it."""
    data = settings["data"]
    for key, value in (source := data.get("source") or {}).items():
        if key in data and data[key] == value:
            source[key] = f"${{data.{key}}}"
    return settings
