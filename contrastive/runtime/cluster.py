"""What a launcher (ours, torchrun or SLURM's srun) has told this process about its place."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

FIRST_PORT, PORTS = 15_000, 15_000  # below the range that Linux hands out by itself


def was_launched() -> bool:
    """Whether a launcher started this process as one of several.

    Under srun this also sets torchrun's variables, which torch and Lightning read.
    """
    env = os.environ
    if _is_srun_rank():
        step = int(env["SLURM_JOB_ID"]) + 997 * int(env.get("SLURM_STEP_ID", 0))
        env.setdefault("RANK", env["SLURM_PROCID"])
        env.setdefault("WORLD_SIZE", env["SLURM_STEP_NUM_TASKS"])
        env.setdefault("LOCAL_WORLD_SIZE", str(_tasks_on_node()))
        env.setdefault("MASTER_ADDR", _first_host(env["SLURM_STEP_NODELIST"]))
        env.setdefault("MASTER_PORT", str(FIRST_PORT + step % PORTS))
        env.update(LOCAL_RANK="0", GROUP_RANK=env["RANK"])  # see `trainer_layout`
    return "RANK" in env and int(env.get("WORLD_SIZE", 1)) > 1


def was_requeued() -> bool:
    """Whether SLURM has started this job before."""
    return int(os.environ.get("SLURM_RESTART_COUNT", 0)) > 0


def trainer_layout(devices: Any, gpus: int) -> dict[str, Any]:
    """The Trainer's `devices` and `num_nodes` in a launched process, with TorchElasticEnvironment.

    `devices` is the user's setting, which counts only if it lists devices. `gpus` is how many this
    process sees, or 0 to train on the CPU.

    Lightning wants equal nodes whose processes all see all their GPUs. srun promises neither, so
    each of its tasks is described as a node with one device.
    """
    ranks = int(os.environ["WORLD_SIZE"])
    if isinstance(devices, str) and "," in devices:
        devices = [int(number) for number in devices.split(",") if number.strip()]
    listed = devices if isinstance(devices, list) else []
    if _is_srun_rank():
        choices = listed or range(gpus)
        device = [choices[int(os.environ["SLURM_LOCALID"]) % len(choices)]] if gpus else 1
        return {"devices": device, "num_nodes": ranks}
    local = int(os.environ.get("LOCAL_WORLD_SIZE", ranks))
    return {"devices": listed or local, "num_nodes": ranks // local}


def cores_for_each_process() -> int:
    """This process's share of the cores that it may use."""
    env = os.environ
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cores = cores or 1
    allotted = int(env.get("SLURM_CPUS_ON_NODE", cores))
    if _is_srun_rank():  # its affinity may be its own share already
        share = int(env.get("SLURM_CPUS_PER_TASK", allotted // _tasks_on_node()))
        return max(1, min(cores, share))
    return max(1, min(cores, allotted) // int(env.get("LOCAL_WORLD_SIZE", 1)))


def _is_srun_rank() -> bool:
    """Whether srun runs this command in several tasks, with no other launcher in between."""
    tasks = os.environ.get("SLURM_STEP_NUM_TASKS", "1")  # not set in a batch script itself
    return int(tasks) > 1 and os.environ.get("WORLD_SIZE", tasks) == tasks and not _is_typed()


def _is_typed() -> bool:
    """Whether this command comes from a shell in `srun --pty`, whose other tasks do not run it.

    A further srun from that shell inherits SLURM_PTY_PORT, but its tasks have no terminal.
    """
    task = os.environ.get("SLURM_TASK_PID")
    if "SLURM_PTY_PORT" in os.environ and task != str(os.getpid()):
        with suppress(OSError):
            return Path(f"/proc/{task}/fd/0").readlink().is_relative_to("/dev/pts")
    return False


def _tasks_on_node() -> int:
    return len(os.environ.get("SLURM_GTIDS", "0").split(","))


def _first_host(hosts: str) -> str:
    """The first name in SLURM's short form: "gpu[07-09,12],login1" gives "gpu07"."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", hosts).split(",")[0]
