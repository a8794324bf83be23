"""Kill a run with SIGKILL at 20 random moments, resume it each time, and compare the weights.

python benchmarks/kills.py

It saves after every step, so that many of the kills land inside a write.
"""

import random
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from measuring import print_table

from contrastive.runs.checkpoints import read_checkpoint
from contrastive.runs.run_folder import RunFolder

KILLS = 20
COMMAND = [sys.executable, "-m", "contrastive", "train", "method=moco", "head=nce", "epochs=3"]
COMMAND += ["batch_size=16", "checkpoint_minutes=0", "trainer.log_every_n_steps=1", "resume=true"]
COMMAND += ["logger=none", "monitor.pictures=false", "evaluation.baselines=false"]


def start(run: RunFolder) -> subprocess.Popen[bytes]:
    return subprocess.Popen([*COMMAND, f"run_dir={run.path}"], stdout=subprocess.DEVNULL)


def saved_at(run: RunFolder) -> int:
    return run.checkpoint.stat().st_mtime_ns if run.checkpoint.exists() else 0


def main(scratch: Path) -> None:
    whole, broken = RunFolder(scratch / "whole"), RunFolder(scratch / "broken")
    moments, steps, inside_a_write = random.Random(0), [], 0
    for _ in range(KILLS):
        before, process = saved_at(broken), start(broken)
        while saved_at(broken) == before:  # a kill during the imports would show nothing
            if process.poll() is not None:
                raise SystemExit("The run ended before it could be killed.")
            time.sleep(0.01)
        time.sleep(moments.uniform(0, 0.5))
        process.kill()
        process.wait()
        inside_a_write += any(broken.checkpoint.parent.glob(".*.partial"))
        steps.append(read_checkpoint(broken.checkpoint)["global_step"])
    if start(broken).wait() or start(whole).wait():
        raise SystemExit("A run failed.")

    states = (read_checkpoint(run.checkpoint)["state_dict"] for run in (whole, broken))
    torch.testing.assert_close(*states, rtol=0, atol=0)
    losses = [
        [(row["step"], row["train/loss"]) for row in run.read_metrics()] for run in (whole, broken)
    ]
    torch.testing.assert_close(*losses, rtol=0, atol=0)
    print(f"Killed after steps {steps} of {len(losses[0])}.")
    print_table(
        ["Kills", "Inside a checkpoint's write", "Weights and losses"],
        [[KILLS, inside_a_write, "bit-identical"]],
    )


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(Path(folder))
