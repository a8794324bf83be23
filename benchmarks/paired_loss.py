"""Forward + backward of `head.paired` against open_clip's ClipLoss and SigLipLoss: time and memory.

python benchmarks/paired_loss.py [WIDTH]

All learn their temperature. open_clip normalises in its model, so that is added to its loss here.
"""

import sys
from collections.abc import Callable

import torch
from measuring import DEVICE, in_new_process, peak_megabytes, print_table, race
from torch.nn.functional import normalize

from contrastive.heads import InfoNCE, Sigmoid

PAIRS_FOR_TIME, PAIRS_FOR_MEMORY = 4096, 16384
HEADS = {"InfoNCE": InfoNCE, "Sigmoid": Sigmoid}
PEERS = {"InfoNCE": "ClipLoss", "Sigmoid": "SigLipLoss"}


def step(name: str, pairs: int, width: int) -> Callable[[], object]:
    z = [torch.randn(pairs, width, device=DEVICE, requires_grad=True) for _ in range(2)]
    if name in HEADS:
        head = HEADS[name](temperature=0.1, learn_temperature=True).to(DEVICE)
        return lambda: torch.autograd.grad(head.paired(*z), [*z, *head.parameters()])

    from open_clip import loss as open_clip

    loss = getattr(open_clip, name)()
    values = [10.0] if name == "ClipLoss" else [10.0, -10.0]  # the scale, and the bias
    learned = [torch.tensor(value, device=DEVICE, requires_grad=True) for value in values]
    return lambda: torch.autograd.grad(loss(*map(normalize, z), *learned), [*z, *learned])


def extra_megabytes(name: str, width: int) -> float:
    """Beyond the inputs, and beyond what a first small call loads."""
    step(name, 8, width)()
    work, before = step(name, PAIRS_FOR_MEMORY, width), peak_megabytes()
    work()
    return peak_megabytes() - before


def main(width: int = 128) -> None:
    names = dict.fromkeys([*PEERS.values(), *HEADS])
    seconds = race({name: step(name, PAIRS_FOR_TIME, width) for name in names}, rounds=7)
    header = ["Loss", f"Ours, {PAIRS_FOR_TIME:,} pairs", "open_clip", "Speed"]
    rows = (
        [
            f"`{name}` against `{peer}`",
            *(f"{1e3 * seconds[each]:.0f} ms" for each in (name, peer)),
            f"{seconds[peer] / seconds[name]:.1f}x",
            f"{in_new_process(extra_megabytes, name, width):.0f} MB",
        ]
        for name, peer in PEERS.items()
    )
    print_table([*header, f"Our extra memory at {PAIRS_FOR_MEMORY:,} pairs"], rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
