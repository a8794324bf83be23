"""What the benchmarks share: fair timing, peak memory, quiet runs, tables and made-up photos."""

import json
import os
import resource
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import numpy as np
import torch
from PIL import Image

from contrastive.cli.main import main

os.environ["LIGHTLY_DID_VERSION_CHECK"] = "True"  # or importing it asks its makers' server

DEVICE = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
QUIET = ["logger=none", "monitor.pictures=false"]
UNWATCHED = [*QUIET, "monitor.every_n_steps=0"]
PROBES = {"Linear probe": "linear_top1", "kNN": "knn_top1", "5 labels a class": "five_shot_top1"}
HEADS = {
    name: [f"head={name}"]
    for name in ("infonce", "nce", "decoupled", "debiased", "sigmoid", "negative_sampling")
}

Name = TypeVar("Name")


def now() -> float:
    if DEVICE.type != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter()


def seconds_of(work: Callable[[], object], clock: Callable[[], float] = now) -> float:
    start = clock()
    work()
    return clock() - start


def take_turns(
    contenders: Mapping[Name, Callable[[], float]], rounds: int = 3
) -> dict[Name, float]:
    """The median of the seconds that each returns. They take turns, so drift hits all alike."""
    times = [[contender() for contender in contenders.values()] for _ in range(max(3, rounds))]
    return dict(zip(contenders, map(median, zip(*times, strict=True)), strict=True))


def race(
    contenders: Mapping[Name, Callable[[], object]], rounds: int, clock: Callable[[], float] = now
) -> dict[Name, float]:
    """Each one's median seconds for a whole call, after a warm-up."""
    for work in contenders.values():
        work()
    timed = {name: partial(seconds_of, work, clock) for name, work in contenders.items()}
    return take_turns(timed, rounds)


def peak_megabytes() -> float:
    """The most that this process has held on the GPU or, without one, in memory."""
    if DEVICE.type == "cuda":
        return torch.cuda.max_memory_allocated() / 1e6
    if (status := Path("/proc/self/status")).exists():  # getrusage would count the parent's
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def train(*overrides: str) -> dict[str, Any]:
    """The summary of a run in a temporary folder, with its wall time and peak memory."""
    with TemporaryDirectory() as folder:
        return train_in(Path(folder), *overrides)


def train_in(folder: Path, *overrides: str) -> dict[str, Any]:
    """The same for a run that is kept in `folder`."""
    start = now()
    with Path(os.devnull).open("w") as void, redirect_stdout(void):
        if main(["train", *overrides, f"run_dir={folder}"]) != 0:
            raise SystemExit(f"This run failed: {' '.join(overrides)}")
    summary = json.loads(Path(folder, "summary.json").read_text())
    return summary | {"wall_seconds": now() - start, "peak_megabytes": peak_megabytes()}


def train_side_by_side(runs: Iterable[Sequence[str]]) -> Iterator[dict[str, Any]]:
    """Each run's summary. Small runs finish sooner with one core each than in turn on all."""
    processes = torch.get_num_threads() if DEVICE.type == "cpu" else 1
    with ProcessPoolExecutor(processes, get_context("spawn"), torch.set_num_threads, (1,)) as pool:
        futures = [pool.submit(train, *overrides) for overrides in runs]
        yield from (future.result() for future in futures)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints Markdown, for the table of docs/benchmarks.md that has the same header."""
    # The rows are gathered first, so that nothing which they print can land inside the table.
    table = [header, ["---"] * len(header), *rows]
    print("", *(f"| {' | '.join(map(str, row))} |" for row in table), "", sep="\n", flush=True)


def write_photo(path: Path, width: int, height: int, seed: int) -> None:
    """A JPEG with detail at every scale, which compresses about as a photo does."""
    random, pixels = np.random.default_rng(seed), np.full((height, width, 3), 128.0)
    for step in (1, 4, 16, 64):
        coarse = random.integers(0, 256, (height // step, width // step, 3), dtype=np.uint8)
        layer = Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)
        pixels += (np.asarray(layer) - 128.0) * step**0.5 / 12
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=90)
