"""What each of the usual tricks is worth to small_cnn's forward + backward on 256 images of 32 px.

python benchmarks/settings.py

Some settings hold for a whole process, so each has its own, and the processes take turns.
"""

import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from statistics import median
from typing import Any

import torch
from measuring import DEVICE, print_table, race

from contrastive.encoders import small_cnn
from contrastive.runtime.allocator import tune_allocator

ROUNDS = 8
SETTINGS: dict[str, dict[str, Any]] = {
    "As shipped": {},
    "Channels first": {"layout": torch.contiguous_format},
    "The memory allocator left alone": {"allocator": False},
    "One thread": {"threads": 1},
    "`torch.compile`": {"compiled": True},
    "bfloat16": {"bfloat16": True},
}
work: dict[str, Callable[[], None]] = {}  # of this process


def prepare(
    layout: torch.memory_format = torch.channels_last,
    allocator: bool = True,
    threads: int = torch.get_num_threads(),
    compiled: bool = False,
    bfloat16: bool = False,
) -> None:
    if allocator:
        tune_allocator()
    torch.set_num_threads(threads)
    network = small_cnn(32).backbone.to(DEVICE, memory_format=layout)
    forward = torch.compile(network) if compiled else network
    images = torch.randn(256, 3, 32, 32).to(DEVICE, memory_format=layout)

    def step() -> None:
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=bfloat16):
            features = forward(images)
        features.square().mean().backward()

    work["step"] = step


def turn(name: str) -> float:
    if not work:
        prepare(**SETTINGS[name])
    seconds = race(work, rounds=3)["step"]
    time.sleep(0.3)  # until this process's threads stop spinning
    return seconds


def main() -> None:
    with ExitStack() as stack:
        pools = [
            stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for _ in SETTINGS
        ]
        rounds = [
            [pool.submit(turn, name).result() for name, pool in zip(SETTINGS, pools, strict=True)]
            for _ in range(ROUNDS)
        ]
    seconds = dict(zip(SETTINGS, map(median, zip(*rounds, strict=True)), strict=True))
    shipped = seconds.pop("As shipped")
    print_table(["Change", "Time"], ([name, f"{s / shipped:.2f}x"] for name, s in seconds.items()))


if __name__ == "__main__":
    main()
