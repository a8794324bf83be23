"""Running a test's function on two real processes, joined by gloo."""

import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import torch
import torch.distributed as dist


def on_two_ranks(work, folder):
    """What `work(rank, folder)`, a function at the top of a test module, returns on each rank."""
    command = [sys.executable, "-m", "tests.ranks", work.__module__, work.__name__, str(folder)]
    children = [
        subprocess.Popen(command, cwd=Path(__file__).parents[1], env=os.environ | {"LOCAL_RANK": r})
        for r in "01"
    ]
    try:
        assert [child.wait(timeout=300) for child in children] == [0, 0]
    finally:
        for child in children:
            child.kill()
    return [torch.load(folder / f"{rank}.pt") for rank in (0, 1)]


if __name__ == "__main__":
    module, name, folder = sys.argv[1:]
    rank = os.environ["LOCAL_RANK"]
    work = getattr(import_module(module), name)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=int(rank), world_size=2)
    torch.save(work(int(rank), Path(folder)), f"{folder}/{rank}.pt")
    dist.destroy_process_group()
