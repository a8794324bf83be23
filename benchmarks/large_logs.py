"""How a recommender's cost grows with the log: CPU time of a whole run, and of one step.

OMP_NUM_THREADS=1 python benchmarks/large_logs.py [OVERRIDE ...]

The logs are made up. They have a user for every 50 rows and an item for every 20, so both tables
grow tenfold. Items are drawn by a long-tailed popularity, within one of 20 tastes.
"""

import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from measuring import print_table, train
from pytorch_lightning import Callback

SIZES, TASTES = (100_000, 1_000_000), 20
STEP_ENDS: list[float] = []


class StepClock(Callback):
    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        STEP_ENDS.append(time.process_time())


def write_log(path: Path, rows: int) -> None:
    random, each = np.random.default_rng(0), rows // 20 // TASTES
    users, popularity = random.integers(rows // 50, size=rows), 1 / (np.arange(each) + 10)
    items = users % TASTES * each + random.choice(each, rows, p=popularity / popularity.sum())
    np.savetxt(path, np.stack([users, items], 1), "%d", ",", header="user,item", comments="")


def measure(log: Path, *overrides: str) -> tuple[float, float]:
    """Seconds of the run, from reading the log to the report, and of its median step."""
    STEP_ENDS.clear()
    clock, start = "+trainer.callbacks=[{_target_:__main__.StepClock}]", time.process_time()
    train(f"data.root={log}", "data.query=user", "data.key=item", "logger=none", clock, *overrides)
    return time.process_time() - start, median(np.diff(STEP_ENDS))


def main() -> None:
    overrides = sys.argv[1:] or ["experiment=next_item"]
    with TemporaryDirectory() as folder:
        logs = {rows: Path(folder, f"{rows}.csv") for rows in (2_000, *SIZES)}
        for rows, log in logs.items():
            write_log(log, rows)
        _, small, large = (measure(log, *overrides) for log in logs.values())  # the first imports
    cells = ([f"{run:.1f} s", f"{1000 * step:.1f} ms"] for run, step in (small, large))
    print_table(
        ["Rows", "A run", "The median step"],
        ([f"{rows:,}", *times] for rows, times in zip(SIZES, cells, strict=True)),
    )


if __name__ == "__main__":
    main()
