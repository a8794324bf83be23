"""`trainer.devices=N`: start one process for each device, join them, and watch over them.

Lightning's launcher would run the whole command line again in each process, sweep and all, and
would not pass on a signal's exit status.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict

import torch
import torch.distributed as dist
from omegaconf import OmegaConf

from contrastive.cli.job import Job
from contrastive.cli.status import exit_status
from contrastive.errors import UserError
from contrastive.recipe import Facts
from contrastive.runtime.allocator import tune_allocator
from contrastive.runtime.cluster import cores_for_each_process, was_launched
from contrastive.runtime.signals import STOP_SIGNALS, Stopped, on_stop_signal

SECONDS_TO_LEAVE = 20  # for the others, once a process has failed
LOST_PEER = ("Connection closed by peer", "Connection reset by peer", "Broken pipe")
SECONDS_TO_SETTLE = 0.5


@contextmanager
def process_group() -> Iterator[None]:
    """Meet the other ranks, if there are any, and put the loss of one in plain words."""
    if not was_launched():
        yield
        return
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(cores_for_each_process())
    # Gloo beside NCCL lets the ranks agree on small things without waiting for their GPUs.
    with_nccl = torch.cuda.is_available() and dist.is_nccl_available()
    dist.init_process_group("cpu:gloo,cuda:nccl" if with_nccl else "gloo")
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, dist.DistError) or any(sign in str(error) for sign in LOST_PEER):
            raise UserError(
                "Another process of this run has ended. The last checkpoint is intact: continue "
                "with `contrastive resume RUN`."
            ) from error
        raise
    dist.destroy_process_group()
    # Gloo's threads outlive the group, and free the last exchange's tensors under the GIL. If the
    # interpreter has begun to exit by then, the process aborts.
    time.sleep(SECONDS_TO_SETTLE)


def launch(job: Job, processes: int) -> None:
    """Train on `processes` local processes, and return when they have all finished."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = os.environ | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "WORLD_SIZE": str(processes),
        "LOCAL_WORLD_SIZE": str(processes),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    # Unresolved, because settings follow an image size that only the data can decide.
    plain = {"config": OmegaConf.to_container(job.config), "facts": asdict(job.facts)}
    order = json.dumps(vars(job) | plain) + "\n"
    children: list[subprocess.Popen[bytes]] = []

    def pass_on(number: int) -> None:
        for child in children:
            child.send_signal(number)

    try:
        with on_stop_signal(pass_on):
            for rank in map(str, range(processes)):
                child = subprocess.Popen(
                    [sys.executable, "-m", __name__],
                    env=shared | {"RANK": rank, "LOCAL_RANK": rank},
                    stdin=subprocess.PIPE,
                    bufsize=0,
                    start_new_session=True,  # or one Ctrl-C would reach it twice
                )
                children.append(child)
                assert child.stdin is not None
                child.stdin.write(order.encode())
            codes = _wait(children)
    finally:
        for child in children:
            with child:  # closes its pipe, and waits
                child.kill()
    _judge(codes)


def _wait(children: list[subprocess.Popen[bytes]]) -> list[int | None]:
    """Each exit status, or None for a process that outlasted another's failure."""
    deadline = float("inf")
    while None in (codes := [child.poll() for child in children]) and time.monotonic() < deadline:
        if any(code and code < 128 for code in codes):  # above that, it stopped when asked
            deadline = min(deadline, time.monotonic() + SECONDS_TO_LEAVE)
        time.sleep(0.05)
    return codes


def _judge(codes: list[int | None]) -> None:
    for number in STOP_SIGNALS:
        if 128 + number in codes or all(code == -number for code in codes):
            raise Stopped(number)
    for rank, code in enumerate(codes):
        if code is not None and code < 0:
            raise UserError(
                f"The process of rank {rank} was killed by {signal.Signals(-code).name}. It may "
                "have run out of memory. Any checkpoint is intact: continue with "
                "`contrastive resume RUN`."
            )
    if any(code != 0 for code in codes):
        raise UserError("Training failed, for the reason above.")


def _serve() -> int:
    """One process's life: read the job, and do it for as long as the launcher lives."""
    if hasattr(signal, "SIGUSR2"):  # submitit's warning, which the launcher passes on as SIGTERM
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    tune_allocator()
    order = json.loads(sys.stdin.readline())

    def leave_with_launcher() -> None:
        with suppress(OSError):
            os.read(sys.stdin.fileno(), 1)
        os._exit(1)

    def work() -> None:
        config, facts = OmegaConf.create(order["config"]), Facts(**order["facts"])
        Job(**order | {"config": config, "facts": facts}).run()

    threading.Thread(target=leave_with_launcher, daemon=True).start()
    return exit_status(work)


if __name__ == "__main__":
    sys.exit(_serve())
