"""Read back what wandb logged offline, through wandb's own inspector."""

import json
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from wandb.util import get_core_path


@dataclass
class OfflineRun:
    id: str = ""
    ids: list = field(default_factory=list)  # one for each start or resume
    name: str = ""
    group: str | None = None
    job_type: str = ""
    config: dict = field(default_factory=dict)
    history: list = field(default_factory=list)  # a dict for each logged row
    summary: dict = field(default_factory=dict)
    pictures: set = field(default_factory=set)
    artifacts: list = field(default_factory=list)  # the files that they hold
    x_axis: str | None = None
    finished: bool = False
    exit_code: int | None = None


def read_offline_run(run_folder):
    """The run in a folder (a path or a RunFolder), with its resumes joined in order."""
    logs = Path(getattr(run_folder, "path", run_folder)).glob("wandb/offline-run-*/*.wandb")
    run = OfflineRun()
    for log in sorted(logs, key=lambda log: log.stat().st_mtime_ns):
        for line in _leet("inspect", log, "--json").splitlines():
            _take(run, json.loads(line), log.parent / "files")
        state = json.loads(_leet("summary", log))
        run.ids.append(state["run_id"])
        run.id, run.config, run.exit_code = state["run_id"], state["config"], state.get("exit_code")
        run.summary |= state["summary"]
        run.finished = run.exit_code is not None  # closed properly, whatever its exit code
    assert run.ids, f"no offline wandb run in {run_folder}"
    return run


def _take(run, record, files):
    body = record.get(record["type"], {})
    if record["type"] == "run":
        run.name, run.group = body.get("display_name"), body.get("run_group")
        run.job_type = body.get("job_type")
    elif record["type"] == "metric" and body.get("glob_name") == "*":
        run.x_axis = body["step_metric"]
    elif record["type"] == "artifact":
        run.artifacts += [Path(entry["local_path"]) for entry in body["manifest"]["contents"]]
    elif record["type"] == "history":
        run.history.append(body["item"])
        for key, value in body["item"].items():
            if key.startswith("pictures/") and key.endswith(".path") and (files / value).exists():
                run.pictures.add(key.removeprefix("pictures/").removesuffix(".path"))


def _leet(query, log, *flags):
    """The program behind `wandb leet`, whose start in Python would take a second each time."""
    command = [get_core_path(), "leet", query, "--no-observability", *flags]
    command += ["--run-file", log.resolve(), log.resolve().parents[1]]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
