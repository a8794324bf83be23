"""The variables below are those that SLURM 22.05 sets; slurm/check.py runs the real thing."""

import os
import pty
import signal
import subprocess

import pytest
from pytorch_lightning import Trainer
from pytorch_lightning.plugins.environments import TorchElasticEnvironment

from contrastive.runtime import cluster
from tests.runs import assert_same_state, checkpoint, fault, npz_data, train

SECOND_OF_THREE = {  # srun -N 2 -n 3
    "SLURM_JOB_ID": "41",
    "SLURM_STEP_ID": "0",
    "SLURM_NTASKS": "3",
    "SLURM_STEP_NUM_TASKS": "3",
    "SLURM_STEP_NODELIST": "node[1-2]",
    "SLURM_PROCID": "1",
    "SLURM_LOCALID": "1",
    "SLURM_GTIDS": "0,1",
    "SLURM_CPUS_ON_NODE": "12",
}


@pytest.fixture
def env(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(SECOND_OF_THREE))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    return os.environ


def test_srun_needs_no_tasks_per_node_and_no_equal_nodes(env):
    assert cluster.was_launched()
    trainer = Trainer(
        accelerator="cpu",
        strategy="ddp",
        plugins=[TorchElasticEnvironment()],
        logger=False,
        **cluster.trainer_layout("auto", gpus=0),
    )
    assert (trainer.global_rank, trainer.world_size) == (1, 3)
    assert trainer.strategy.root_device.type == "cpu"
    assert (env["MASTER_ADDR"], env["LOCAL_WORLD_SIZE"]) == ("node1", "2")


@pytest.mark.parametrize(
    ("devices", "gpus", "own"),
    [(1, 1, [0]), (1, 8, [1]), ("auto", 2, [1]), ([4, 6], 8, [6]), ("4,6", 8, [6])],
)
def test_a_task_takes_its_own_gpu_whether_it_sees_one_or_all(env, devices, gpus, own):
    assert cluster.was_launched()
    assert cluster.trainer_layout(devices, gpus) == {"devices": own, "num_nodes": 3}
    assert env["LOCAL_RANK"] == "0"  # Lightning's index into `devices`


@pytest.mark.parametrize(
    ("hosts", "first"),
    [("a", "a"), ("gpu[07-09,12],b", "gpu07"), ("b,gpu[1-2]", "b"), ("r[1-2]n[3,5]x", "r1n3x")],
)
def test_ranks_meet_on_the_first_host(env, hosts, first):
    env["SLURM_STEP_NODELIST"] = hosts
    assert cluster.was_launched()
    assert env["MASTER_ADDR"] == first


def test_steps_and_jobs_that_share_a_node_get_ports_of_their_own(env):
    ports = set()
    for job, step in [("41", "0"), ("41", "1"), ("42", "0"), ("99999999", "0")]:
        env.update(SLURM_JOB_ID=job, SLURM_STEP_ID=step)
        cluster.was_launched()
        ports.add(int(env.pop("MASTER_PORT")))
    assert len(ports) == 4
    assert max(ports) < 32768


def test_a_batch_script_without_srun_is_one_process(env):
    del env["SLURM_STEP_NUM_TASKS"]
    assert not cluster.was_launched()
    assert cluster.cores_for_each_process() == 12


def test_torchrun_under_srun_decides(env):
    env.update(RANK="5", LOCAL_RANK="1", WORLD_SIZE="12", LOCAL_WORLD_SIZE="4")
    assert cluster.was_launched()
    assert (env["RANK"], env["LOCAL_RANK"]) == ("5", "1")
    assert cluster.trainer_layout(1, gpus=4) == {"devices": 4, "num_nodes": 3}
    assert cluster.cores_for_each_process() == 3


def test_cores_are_shared_out_once(env):
    assert cluster.cores_for_each_process() == 6
    env["SLURM_CPUS_PER_TASK"] = "4"
    assert cluster.was_launched()
    assert cluster.cores_for_each_process() == 4


@pytest.mark.skipif(not os.path.exists("/proc/self/fd"), reason="SLURM runs on Linux")  # noqa: PTH110
@pytest.mark.parametrize("has_terminal", [True, False])
def test_a_shell_in_srun_pty_waits_for_nobody_but_a_further_srun_does(env, has_terminal):
    ends = pty.openpty()
    stdin = ends[1] if has_terminal else subprocess.DEVNULL
    with subprocess.Popen(["sleep", "60"], stdin=stdin) as task:
        env.update(SLURM_PTY_PORT="43145", SLURM_TASK_PID=str(task.pid))
        launched = cluster.was_launched()
        task.kill()
    for end in ends:
        os.close(end)
    assert launched != has_terminal


def test_submitit_requeues_only_after_the_run_has_saved_and_then_it_resumes(tmp_path, monkeypatch):
    def requeue(*_):  # as submitit's handler does
        saved.append(checkpoint(tmp_path / "sweep/0")["global_step"])
        raise SystemExit(-1)

    saved, data = [], npz_data(tmp_path, labels=False)
    warning = fault("Signal", 3, number=int(signal.SIGUSR2))
    before = signal.signal(signal.SIGUSR2, requeue)
    try:
        with pytest.raises(SystemExit):
            train(tmp_path / "sweep", *data, warning, "-m")
    finally:
        signal.signal(signal.SIGUSR2, before)
    assert saved == [3]
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert train(tmp_path / "sweep", *data, "-m") == train(tmp_path / "unbroken", *data) == 0
    assert_same_state(tmp_path / "sweep/0", tmp_path / "unbroken")
