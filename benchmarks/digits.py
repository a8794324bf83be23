"""Every method, and every head under SimCLR, on the digits with no other override.

python benchmarks/digits.py
"""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch
from measuring import UNWATCHED, train

from contrastive.cli.help import CONF


def main() -> None:
    parts = [
        f"{path.parent.name}={path.stem}"
        for group in ("method", "head")
        for path in sorted((CONF / group).iterdir())
    ]
    parts.remove("head=infonce")  # the same run as method=simclr
    with ProcessPoolExecutor(
        torch.get_num_threads(), get_context("spawn"), torch.set_num_threads, (1,)
    ) as pool:
        runs = {part: pool.submit(train, part, *UNWATCHED) for part in parts}
        for part, future in runs.items():
            run = future.result()
            trained, untrained = (
                100 * r["five_shot_top1"] for r in (run, run["baselines"]["untrained"])
            )
            print(
                f"{part:32} 5 labels a class {trained:.1f}, untrained {untrained:.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
