"""A folder of images with nothing set, beside its baselines and the plain network.

python benchmarks/images.py eurosat|cifar FOLDER [SEEDS]

FOLDER holds train/CLASS/ and test/CLASS/. Of CIFAR-10, the first 500 + 200 files of each class are
taken. A time is the CPU time of a whole run on one thread, with its reading and its baselines.
"""

import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import torch
from measuring import PROBES, QUIET, print_table, train

TITLES = {"eurosat": "EuroSAT", "cifar": "CIFAR-10"}
CIFAR_FILES = {"train": 500, "test": 200}
BASELINES = {"untrained": "The same, untrained", "patches": "Random patches"}

Scores = dict[str, Any]


def first_files(root: Path, folder: Path) -> Path:
    for split, count in CIFAR_FILES.items():
        for files in (root / split).iterdir():
            (copies := folder / split / files.name).mkdir(parents=True)
            for file in sorted(files.iterdir())[:count]:
                shutil.copy(file, copies)
    return folder


def timed(root: Path, *overrides: str) -> Scores:
    start = time.process_time()
    summary = train("data=folder", f"data.root={root}", *QUIET, *overrides)
    return summary | {"cpu_seconds": time.process_time() - start}


def cells(runs: list[Scores]) -> list[str]:
    """The means over seeds. A baseline has no time of its own."""
    means = [f"{100 * fmean(run[probe] for run in runs):.1f}" for probe in PROBES.values()]
    seconds = [run["cpu_seconds"] for run in runs if "cpu_seconds" in run]
    return [*means, f"{fmean(seconds):.0f} s" if seconds else ""]


def rows(root: Path, seeds: int) -> Iterator[list[str]]:
    default = [timed(root, f"seed={seed}") for seed in range(seeds)]
    print("The linear probe, by seed:", *(run["linear_top1"] for run in default))
    yield ["The default", "1,024", *cells(default)]
    for name, title in BASELINES.items():
        yield [title, "1,024", *cells([run["baselines"][name] for run in default])]
    yield ["`encoder=plain_cnn`", "512", *cells([timed(root, "encoder=plain_cnn")])]


def main(name: str, root: str, seeds: str = "3") -> None:
    torch.set_num_threads(1)
    with TemporaryDirectory() as scratch:
        folder = first_files(Path(root), Path(scratch)) if name == "cifar" else Path(root)
        table = [[TITLES[name], *row] for row in rows(folder, int(seeds))]
    print_table(["Data", "Features", "Width", *PROBES, "Time"], table)


if __name__ == "__main__":
    main(*sys.argv[1:])
