"""Time and memory of the probes, the report and `density`, at a usual size and at ten times it.

python benchmarks/growth.py [CASE ...]

Each measurement has a new process and one thread. Time is the CPU's, without the imports. Memory is
the peak above what the libraries take, so it includes the input.
"""

import os
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from measuring import in_new_process, peak_megabytes

from contrastive.cli.main import main as command
from contrastive.evaluation.scores import FeatureSplits, score_features
from contrastive.reports import figures
from contrastive.reports.report import write_report
from contrastive.runs.metrics_file import write_rows
from contrastive.runs.run_folder import RunFolder

Work = Callable[[], object]

WIDTH, LATENT, COLUMNS = 512, 32, 14


def features(labels: torch.Tensor, width: int, noise: float) -> torch.Tensor:
    """Overlapping classes in a few dimensions, seen through a random ReLU layer."""
    torch.manual_seed(0)
    centres, layer = torch.randn(int(labels.max()) + 1, LATENT), torch.randn(LATENT, width)
    return ((centres[labels] + noise * torch.randn(len(labels), LATENT)) @ layer).relu_()


def scored(y: torch.Tensor, sizes: list[int], noise: float, folder: Path) -> Work:
    splits = FeatureSplits.of(features(y, WIDTH, noise), y, sizes, refit=True)
    classes = list(map(str, range(int(y.max()) + 1)))

    def work() -> None:
        scores, _ = score_features(splits, classes, torch.device("cpu"))
        RunFolder(folder).write_summary(scores)
        figures.confusion(scores["confusion"], classes)

    return work


def probe(images: int, folder: Path) -> Work:
    """Ten classes, and a fifth as many test images."""
    validation, test = min(images // 10, 5_000), images // 5
    return scored(
        torch.arange(images + test) % 10, [images - validation, validation, test], 2, folder
    )


def classes(count: int, folder: Path) -> Work:
    """Three images of each class."""
    return scored(torch.arange(count).repeat(3), [2 * count, 0, count], 0.5, folder)


def report(rows: int, folder: Path) -> Work:
    run = RunFolder(folder)
    run.write_summary({"status": "finished"})
    write_rows(run.metrics, [{"step": 0} | {f"measure/{i}": 0 for i in range(COLUMNS)}])
    values = ",".join(map(str, np.random.default_rng(0).random(COLUMNS)))
    with run.metrics.open("a") as file:
        file.writelines(f"{step},{values}\n" for step in range(1, rows))
    return partial(write_report, folder)


def density(rows: int, folder: Path) -> Work:
    """Rows of 2,048 floats."""
    np.save(folder / "x.npy", features(torch.arange(rows) % 10, 2048, 1).numpy())
    words = ["density", f"input={folder / 'x.npy'}", f"run_dir={folder / 'run'}", "logger=none"]

    def work() -> None:
        if command(words) != 0:
            raise SystemExit("The density run failed.")

    return work


CASES = {
    "probe": (probe, [5_000, 50_000]),
    "large-probe": (probe, [50_000, 500_000]),
    "classes": (classes, [1_000, 2_000, 4_000, 20_000]),
    "report": (report, [100_000, 1_000_000]),
    "density": (density, [20_000, 200_000]),
}


def measure(case: str, size: int) -> tuple[float, float, float]:
    import contrastive.cli.commands.density  # noqa: F401 (so that no import is timed)

    torch.set_num_threads(1)
    figures.confusion([[1]], ["warm"])
    torch.optim.LBFGS([torch.zeros(1)])
    libraries = peak_megabytes()
    with TemporaryDirectory() as folder, Path(os.devnull).open("w") as void, redirect_stdout(void):
        work = CASES[case][0](size, Path(folder))
        start = time.process_time()
        work()
        return time.process_time() - start, peak_megabytes() - libraries, libraries


def main(cases: list[str]) -> None:
    for case in cases or CASES:
        first = None
        for size in CASES[case][1]:
            seconds, megabytes, libraries = in_new_process(measure, case, size)
            first = first or seconds
            print(
                f"{case:12} {size:9,} {seconds:7.1f} s {seconds / first:5.1f}x "
                f"{megabytes:6,.0f} MB above {libraries:.0f}",
                flush=True,
            )


if __name__ == "__main__":
    main(sys.argv[1:])
