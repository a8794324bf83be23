"""Training time beside another checkout's, such as the last release's, with the same settings.

python benchmarks/releases.py OTHER_CHECKOUT [--rounds N] [KEY=VALUE ...]

The two take turns. The clock runs from the first step to the last, so it takes in logging and
validation, and both train in float32.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from pytorch_lightning import Callback

HERE = Path(__file__).parent
SETTINGS = ["trainer.precision=32-true", "logger=none", "monitor.pictures=false"]
SETTINGS += ["evaluation.baselines=false", "+trainer.callbacks=[{_target_:releases.Stopwatch}]"]


class Stopwatch(Callback):
    def on_train_batch_start(self, trainer: Any, *_: Any) -> None:
        if trainer.global_step == 1:
            self.began = time.perf_counter(), time.process_time()

    def on_train_batch_end(self, *_: Any) -> None:
        self.ended = time.perf_counter(), time.process_time()

    def on_train_end(self, *_: Any) -> None:
        print("SECONDS", *(end - start for start, end in zip(self.began, self.ended, strict=True)))


def seconds(checkout: Path, overrides: list[str]) -> list[float]:
    """By the wall clock, and of CPU time."""
    with TemporaryDirectory() as run:
        output = subprocess.check_output(
            [sys.executable, "-m", "contrastive", "train", *SETTINGS, *overrides, f"run_dir={run}"],
            cwd=checkout,
            env=os.environ | {"PYTHONPATH": os.pathsep.join([str(checkout), str(HERE.resolve())])},
            text=True,
        )
    return [float(word) for word in output.partition("SECONDS")[2].split()[:2]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("other", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    options, overrides = parser.parse_known_args()
    ratios = []
    for _ in range(options.rounds):
        theirs, ours = (seconds(path.resolve(), overrides) for path in (options.other, HERE.parent))
        print(f"other {theirs[0]:.2f} s ({theirs[1]:.2f} CPU), this {ours[0]:.2f} ({ours[1]:.2f})")
        ratios.append([a / b for a, b in zip(ours, theirs, strict=True)])
    wall, cpu = map(median, zip(*ratios, strict=True))
    from measuring import print_table  # late, as the other checkout imports `Stopwatch` from here

    header = ["Training time, as a multiple of", "Wall clock", "CPU time"]
    print_table(header, [[options.other.name, f"{wall:.2f}", f"{cpu:.2f}"]])
