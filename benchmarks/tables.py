"""One column of a table, or rows of several: the trained encoder beside its baselines.

python benchmarks/tables.py adult FOLDER [KEY=VALUE ...]      # as published: adult.data, adult.test
python benchmarks/tables.py banking77 FOLDER [KEY=VALUE ...]  # train.csv, test.csv: text, category
python benchmarks/tables.py slow [KEY=VALUE ...]              # a made-up signal among noise

The labels only score. To train on them, add data.positives=14 or data.positives=category.
"""

import sys
import time
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from measuring import PROBES, UNWATCHED, print_table, train_in

from contrastive import load_encoder
from contrastive.reports.results import baseline_title, section

CENSUS = "0,1,3,4,5,6,7,8,9,10,11,12,13"  # all but the sampling weight and the income
SENSORS = ",".join(f"x{n}" for n in range(16))


class Set(NamedTuple):
    title: str
    settings: list[str]
    seeds: int = 3


SETS = {
    "adult": Set("Adult", [f"data.input=[{CENSUS}]", "data.columns.label=14"]),
    "banking77": Set("Banking77", ["data.input=text"], seeds=1),
    "slow": Set("Slow signal", [f"data.input=[{SENSORS}]", "data.columns.time=t", "data.within=2"]),
}


def write_slow_signal(file: Path, steps: int = 6_000) -> Path:
    """A point that stays 50 steps at a corner of a square, beside 14 noises five times as large."""
    random = np.random.default_rng(0)
    corners = np.repeat(random.integers(4, size=steps // 50), 50)
    signal = 2 * np.c_[corners % 2, corners // 2] - 1 + 0.1 * random.normal(size=(steps, 2))
    rotation = np.linalg.qr(random.normal(size=(16, 16)))[0]
    sensors = np.c_[signal, 5 * random.normal(size=(steps, 14))] @ rotation
    table = np.c_[np.arange(steps), corners, sensors]
    np.savetxt(file, table, "%.6g", ",", header=f"t,label,{SENSORS}", comments="")
    return file


def shown(runs: list[dict[str, Any]]) -> list[str]:
    """The mean of each measure that they have."""
    found = [run | section(run, "retrieval", "item_to_item") for run in runs]
    columns = ([run.get(key) for run in found] for key in (*PROBES.values(), "ndcg_at_10"))
    return ["" if None in values else f"{100 * fmean(values):.1f}" for values in columns]


def main(name: str, overrides: list[str], folder: Path) -> None:
    title, settings, seeds = SETS[name]
    root = write_slow_signal(folder / "slow.csv") if name == "slow" else overrides.pop(0)
    words = ["data=table", f"data.root={root}", *settings, *UNWATCHED, *overrides]
    runs, seconds = [], []
    for seed in range(seeds):  # the first has the baselines, and gives the time
        start, more = time.process_time(), [f"seed={seed}", f"evaluation.baselines={seed == 0}"]
        runs.append(train_in(folder / str(seed), *words, *more))
        seconds.append(time.process_time() - start)
        print(f"Seed {seed}: {shown(runs[-1:])}, {seconds[-1]:.0f} s", *runs[-1]["warnings"])
    first, width = runs[0], f"{load_encoder(folder / '0').width:,}"
    ours = f"`{' '.join(overrides)}`" if overrides else "Default run"
    rows = [[title, ours, width, *shown(runs), f"{seconds[0]:.0f} s"]]
    for key, scores in first["baselines"].items():
        if scores["linear_top1"] is not None:
            its_width = width if key == "untrained" else ""
            rows.append([title, baseline_title(first, key), its_width, *shown([scores]), ""])
    print_table(["Test split, %", "Features", "Width", *PROBES, "nDCG@10", "CPU time"], rows)


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(sys.argv[1], sys.argv[2:], Path(temporary))
