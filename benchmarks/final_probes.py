"""The final probes of a run, baselines included, with this code and with another checkout's.

python benchmarks/final_probes.py OTHER_CHECKOUT RUN

The other checkout must be able to open RUN. The time is the CPU's, for the whole command.
"""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from measuring import PROBES, print_table

NAMES = {"trained": "Trained", "untrained": "Untrained", "pixels": "Pixels"}


def row(name: str, checkout: Path, run: Path, *overrides: str) -> list[str]:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    with TemporaryDirectory() as folder:
        words = [f"checkpoint={run}", "logger=none", "monitor.pictures=false", f"run_dir={folder}"]
        subprocess.run(
            [sys.executable, "-m", "contrastive", "probe", *words, *overrides],
            cwd=checkout,
            env=os.environ | {"PYTHONPATH": str(checkout)},
            check=True,
        )
        summary = json.loads(Path(folder, "summary.json").read_text())
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    found = {"trained": summary} | summary["baselines"]
    cells = (" / ".join(f"{100 * found[n][key]:.2f}" for key in PROBES.values()) for n in NAMES)
    return [name, f"{seconds:.0f} s", *cells]


if __name__ == "__main__":
    other, run = map(Path, sys.argv[1:])
    here = Path(__file__).resolve().parents[1]
    rows = [
        # The list of suspect labels is no part of a run's final probes.
        row("This code", here, run.resolve(), "evaluation.suspect_labels=false"),
        row(other.name, other.resolve(), run.resolve()),
    ]
    print_table(["Code", "CPU time", *NAMES.values()], rows)
