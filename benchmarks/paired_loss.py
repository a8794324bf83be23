"""Forward + backward of `head.paired` against open_clip's ClipLoss and SigLipLoss: time and memory.

python benchmarks/paired_loss.py [time | memory] [WIDTH]

All learn their temperature. open_clip normalises in its model, so that is added to its loss here.
"""

import sys
from collections.abc import Callable

import torch
from measuring import DEVICE, in_new_process, peak_megabytes, race
from torch.nn.functional import normalize

from contrastive.heads import NCE, InfoNCE, Sigmoid

PAIRS_FOR_TIME, PAIRS_FOR_MEMORY = 4096, 16384
HEADS = {"InfoNCE": InfoNCE, "NCE": NCE, "Sigmoid": Sigmoid}
PEERS = {"InfoNCE": "ClipLoss", "NCE": "ClipLoss", "Sigmoid": "SigLipLoss"}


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


def main(part: str = "both", width: str = "128") -> None:
    if part != "memory":
        names = dict.fromkeys([*PEERS.values(), *HEADS])
        seconds = race({name: step(name, PAIRS_FOR_TIME, int(width)) for name in names}, rounds=7)
        for name, own in seconds.items():
            peer = PEERS.get(name)
            ratio = f"{seconds[peer] / own:5.1f}x {peer}" if peer else ""
            print(f"{PAIRS_FOR_TIME:6,} pairs {name:10} {1e3 * own:6.0f} ms {ratio}")
    if part != "time":
        for name in HEADS:
            megabytes = in_new_process(extra_megabytes, name, int(width))
            print(f"{PAIRS_FOR_MEMORY:6,} pairs {name:10} {megabytes:6.0f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
