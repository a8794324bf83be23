"""Every head with a queue and with a bank under SimCLR, which has no momentum encoder.

python benchmarks/stored_noise.py [head=NAME ...] [OVERRIDE ...]

Gives the 5-label probe on the digits. `noise.with_batch=false` shows what stale negatives alone do.
"""

import sys
from itertools import product

from measuring import UNWATCHED, train_side_by_side

from contrastive.cli.help import CONF


def main(overrides: list[str]) -> None:
    heads = sorted(path.stem for path in (CONF / "head").iterdir())
    chosen = [part for part in overrides if part.startswith("head=")]
    overrides = [part for part in overrides if part not in chosen]
    cases = list(product(chosen or [f"head={h}" for h in heads], ["noise=queue", "noise=bank"]))
    runs = train_side_by_side([*case, *UNWATCHED, *overrides] for case in cases)
    print(f"{'':36}validation   test   untrained, test")
    for case, run in zip(cases, runs, strict=True):
        results = run["validation"], run, run["baselines"]["untrained"]
        cells = "".join(f"{result['five_shot_top1']:9.1%}" for result in results)
        print(f"{' '.join(case):36}{cells}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
