"""Every head with a queue and with a bank under SimCLR, which has no momentum encoder.

python benchmarks/stored_noise.py [head=NAME ...] [OVERRIDE ...]

Gives the 5-label probe on the digits. `noise.with_batch=false` shows what stale negatives alone do.
"""

import sys

from measuring import HEADS, UNWATCHED, print_table, train_side_by_side

HEADS = HEADS | {"nce": ["head=nce", "head.z_steps=0"]}  # nce.py has the default
NOISES = ("noise=queue", "noise=bank")


def main(words: list[str]) -> None:
    heads = [word.removeprefix("head=") for word in words if word.startswith("head=")] or HEADS
    overrides = [word for word in words if not word.startswith("head=")]
    runs = train_side_by_side(
        [*HEADS[head], noise, *UNWATCHED, *overrides] for head in heads for noise in NOISES
    )
    print_table(
        ["Head", *(f"`{noise}`" for noise in NOISES)],
        ([f"`{h}`", *(f"{100 * next(runs)['five_shot_top1']:.1f}" for _ in NOISES)] for h in heads),
    )


if __name__ == "__main__":
    main(sys.argv[1:])
