"""Run the documented SLURM jobs, interrupt them, and compare their weights with an unbroken run's.

    slurm/local.sh start
    slurm/local.sh run python slurm/check.py [CHECK...]
    slurm/local.sh stop

The jobs are tiny, train on the CPU from three uneven shards, and take a few minutes in all.
"""

import os
import pty
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from tests.runs import QUIET, TINY, assert_same_state, checkpoint  # noqa: E402

STEPS, SECONDS_TO_WAIT = 90, 600
WORK = Path(os.environ.get("SLURM_CHECK_DIR") or mkdtemp(prefix="slurm-check-"))
SETTINGS = [
    *(setting for setting in TINY if not setting.startswith("epochs=")),
    *QUIET,
    *("data=shards", f"data.root={WORK / 'shards'}", "data.cache=none", "data.workers=1"),
    *("data.labels=none", "method=moco", "monitor.every_n_steps=0", "data.shuffle_window=12"),
    *(f"epochs={STEPS // 3}", "+callbacks.pace._target_=slurm.check.Pace"),
]
TRAIN = ["contrastive", "train", *SETTINGS]


class Pace(Callback):
    """While the file `slow` exists, reports each step in it and leaves time to interrupt."""

    def on_before_backward(self, trainer: Trainer, *_: Any) -> None:
        if trainer.is_global_zero and (WORK / "slow").exists():
            (WORK / "step").write_text(str(trainer.global_step))
            time.sleep(1)


def srun() -> None:
    """The unbroken run: `srun -n 2`, without --ntasks-per-node."""
    run("srun", "-n", "2", *TRAIN, f"run_dir={WORK / 'unbroken'}")
    assert checkpoint(WORK / "unbroken")["global_step"] == STEPS


def sbatch() -> None:
    """The documented script with a task on each of two nodes, pre-empted and then out of time."""
    log, folder = WORK / "sbatch.log", WORK / "sbatch"
    options = ["--parsable", "--ntasks-per-node=1", "--time=60", f"--output={log}"]
    (WORK / "slow").touch()
    job = run("sbatch", *options, ROOT / "slurm/train.sbatch", *SETTINGS, f"run_dir={folder}")
    interrupt(job, preempt)
    interrupt(job, run_out_of_time)
    finish(job, folder, log, resumes=2)


def submitit() -> None:
    """A sweep's job with two tasks, out of time and then pre-empted."""
    launcher = {"tasks_per_node": 2, "timeout_min": 60, "max_num_timeout": 3}
    options = [f"hydra.launcher.{key}={value}" for key, value in launcher.items()]
    folder = WORK / "sweep"
    (WORK / "slow").touch()
    sweep = [*TRAIN, "-m", "hydra/launcher=submitit_slurm", *options, f"run_dir={folder}"]
    with subprocess.Popen(sweep, stdout=subprocess.DEVNULL) as process:
        job = wait_for(lambda: run("squeue", "--noheader", "--format=%i"))
        interrupt(job, run_out_of_time)
        interrupt(job, preempt)
        finish(job, folder / "0", next(folder.glob(".submitit/*/*_0_log.out")), resumes=2)
    assert process.returncode == 0


def uneven_nodes() -> None:
    """Two tasks on one node and one on another, each shown only its own GPU."""
    options = ["-N", "2", "-n", "3", "--gpus-per-task=1"]
    run("srun", *options, *TRAIN, "trainer.max_steps=2", f"run_dir={WORK / 'uneven'}")
    assert checkpoint(WORK / "uneven")["run"]["ranks"] == 3


def shell() -> None:
    """A command that is typed into `srun -n 4 --pty bash` trains alone."""
    typed = shlex.join([*TRAIN, "trainer.max_steps=2", f"run_dir={WORK / 'shell'}"])
    keyboard, terminal = pty.openpty()
    streams: Any = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    with subprocess.Popen(["srun", "-n", "4", "--pty", "bash", "--norc"], **streams):
        os.close(terminal)
        os.write(keyboard, f"{typed} >{WORK / 'shell.log'} 2>&1; exit\n".encode())
        with suppress(OSError):  # which is how a terminal ends
            while os.read(keyboard, 4096):
                pass
    assert checkpoint(WORK / "shell")["run"]["ranks"] == 1


def own_trainer() -> None:
    """A user's script, where Lightning itself reads SLURM's variables."""
    run("srun", "--ntasks-per-node=2", sys.executable, "-c", "import slurm.check as c; c.fit()")
    first, second = (torch.load(WORK / f"rank{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first["weights"], second["weights"], rtol=0, atol=0)
    assert sorted(first["seen"] + second["seen"]) == list(range(24))


def fit() -> None:
    from contrastive import ContrastiveModule, ImageDataModule
    from contrastive.encoders import small_cnn

    seen = []

    class Watch(Callback):
        def on_train_batch_start(self, trainer: Trainer, module: Any, batch: Any, _: int) -> None:
            seen.extend(batch.ids.tolist())

    module = ContrastiveModule(small_cnn(8, channels=[4, 8], strides=[2, 2]))
    trainer = Trainer(
        accelerator="cpu", devices=2, max_epochs=1, callbacks=[Watch()], default_root_dir=WORK
    )
    trainer.fit(module, ImageDataModule(WORK / "shards", batch_size=4, test_fraction=0))
    weights = [weight.data for weight in module.parameters()]
    torch.save({"weights": weights, "seen": seen}, WORK / f"rank{trainer.global_rank}.pt")


def preempt(job: str) -> None:
    run("scontrol", "requeue", job)


def run_out_of_time(job: str) -> None:
    run("scontrol", "update", f"job={job}", "TimeLimit=2")  # both warn two minutes ahead


def interrupt(job: str, how: Callable[[str], None]) -> None:
    """In the middle of training, make SLURM queue the job again."""

    def restarts() -> str:
        return re.findall(r"Restarts=\d+", run("scontrol", "show", "job", job))[0]

    for _ in range(4):
        (WORK / "step").unlink(missing_ok=True)
        wait_for((WORK / "step").exists)
    before = restarts()
    how(job)
    wait_for(lambda: restarts() != before)
    wait_for(lambda: run("squeue", "--noheader", "--job", job, "--format=%T") != "COMPLETING")
    run("scontrol", "update", f"job={job}", "TimeLimit=60")


def finish(job: str, folder: Path, log: Path, resumes: int) -> None:
    (WORK / "slow").unlink()
    wait_for(lambda: not run("squeue", "--noheader"))
    assert "JobState=COMPLETED" in run("scontrol", "show", "job", job), log.read_text()
    stopped, resumed = (
        re.findall(rf"{words} step (\d+)", log.read_text())
        for words in ("Stopped at", "Resuming from")
    )
    assert len(resumed) == resumes and resumed == stopped, log.read_text()
    assert_same_state(folder, WORK / "unbroken")
    print(f"  resumed at steps {' and '.join(resumed)} of {STEPS}; the weights are bit-identical")


def run(*command: object) -> str:
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=SECONDS_TO_WAIT
    )
    if done.returncode:
        raise SystemExit(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


def wait_for(condition: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + SECONDS_TO_WAIT
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise SystemExit(f"SLURM did not get on. See the logs in {WORK}.")
        time.sleep(0.5)
    return result


if __name__ == "__main__":
    from tests.shards.writing import uneven_tars

    os.environ.update(SLURM_CHECK_DIR=str(WORK), PYTHONPATH=str(ROOT), OMP_NUM_THREADS="1")
    os.environ.update(CONTRASTIVE_CACHE=str(WORK / "cache"))
    if not (WORK / "shards").exists():
        uneven_tars(WORK / "shards")
    for check in (srun, sbatch, submitit, uneven_nodes, shell, own_trainer):
        is_needed = check is srun and not (WORK / "unbroken").exists()
        if is_needed or check.__name__ in (sys.argv[1:] or [check.__name__]):
            print(f"{check.__name__}: {check.__doc__}", flush=True)
            check()
    print("All passed.")
