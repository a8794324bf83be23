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


def probe(checkout: Path, run: Path, *overrides: str) -> tuple[float, list[str]]:
    """The seconds, and a cell of accuracies for each of NAMES."""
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
    return seconds, list(cells)


if __name__ == "__main__":
    other, run = map(Path, sys.argv[1:])
    here = Path(__file__).resolve().parents[1]
    results = {
        # The list of suspect labels is no part of a run's final probes.
        "This code": probe(here, run.resolve(), "evaluation.suspect_labels=false"),
        other.name: probe(other.resolve(), run.resolve()),
    }
    rows = [
        [name, f"{seconds:.0f} s", f"{results[other.name][0] / seconds:.1f}x", *cells]
        for name, (seconds, cells) in results.items()
    ]
    print_table(["Code", "CPU time", "Speed", *NAMES.values()], rows)
