"""Forward + backward of the heads against lightly's NTXentLoss: time, memory and a plot.

python benchmarks/losses.py [PLOT.png]

Ours are called as in a training step: the rows are tagged with their items' ids, and Z moves. Each
head takes turns with lightly alone, so that it finds the caches as cold as after a network.
"""

import sys
from collections.abc import Callable
from functools import partial

import torch
from matplotlib.figure import Figure
from measuring import DEVICE, in_new_process, peak_megabytes, print_table, race

from contrastive import NCE, InfoNCE
from contrastive.methods import AllViews
from contrastive.methods.embeddings import Embeddings
from contrastive.noise import InBatch

WIDTH, TEMPERATURE = 128, 0.2
PAIRS = (256, 1024, 4096, 16384)
MOST_FOR_LIGHTLY = 4096  # at 16,384 it would need about 17 GB
HEADS = {
    "InfoNCE": InfoNCE,
    "NCE": NCE,
    "head=nce_anchor": partial(NCE, log_z="anchor", noise_ratio="auto"),
}
NAMES = ("lightly", *HEADS)


def step(name: str, pairs: int) -> Callable[[], object]:
    views = [torch.randn(pairs, WIDTH, device=DEVICE, requires_grad=True) for _ in range(2)]
    if name == "lightly":
        from lightly.loss import NTXentLoss

        loss = NTXentLoss(TEMPERATURE)
        return lambda: torch.autograd.grad(loss(*views), views)

    head, pairing, noise = HEADS[name](TEMPERATURE).to(DEVICE), AllViews(), InBatch()
    ids = torch.randperm(50_000, device=DEVICE)[:pairs]

    def ours() -> None:
        problems = pairing(Embeddings(range(2), range(2), ids, ids, views.__getitem__, None), noise)
        head.prepare(problems)
        torch.autograd.grad(head.solve_all(problems), [*views, *head.parameters()])
        head.update(problems)

    return ours


def extra_megabytes(name: str, pairs: int) -> float:
    """Beyond the inputs, and beyond what a first small call loads."""
    step(name, 8)()
    work, before = step(name, pairs), peak_megabytes()
    work()
    return peak_megabytes() - before


def plot(results: dict[str, list[tuple[int, float, float]]], path: str) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    labels = "forward + backward, ms", "extra memory, MB"
    for column, (axes, label) in enumerate(zip(figure.subplots(1, 2), labels, strict=True), 1):
        for name, rows in results.items():
            axes.loglog([row[0] for row in rows], [row[column] for row in rows], "o-", label=name)
        axes.set(xlabel=f"pairs of width {WIDTH}", ylabel=label)
        axes.set_xticks(PAIRS, [f"{pairs:,}" for pairs in PAIRS])
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    figure.axes[0].legend(frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    results: dict[str, list[tuple[int, float, float]]] = {name: [] for name in NAMES}
    rows = []
    for pairs in PAIRS:
        names = [name for name in NAMES if name != "lightly" or pairs <= MOST_FOR_LIGHTLY]
        peer = {"lightly": step("lightly", pairs)} if "lightly" in names else {}
        races = {
            name: race(peer | {name: step(name, pairs)}, rounds=10**7 // pairs**2) for name in HEADS
        }
        cells = dict.fromkeys(NAMES, "not run")
        for name in names:
            seconds = races.get(name, races["InfoNCE"])
            milliseconds = 1e3 * seconds[name]
            megabytes = in_new_process(extra_megabytes, name, pairs)
            results[name].append((pairs, milliseconds, megabytes))
            speed = f"{milliseconds:,.1f} ms"
            if "lightly" in names and name != "lightly":
                speed = f"{seconds['lightly'] / seconds[name]:.1f}x"
            cells[name] = f"{speed}, {megabytes:,.0f} MB"
        rows.append([f"{pairs:,}", *cells.values()])
    print_table(["Pairs", "lightly", "`InfoNCE()`", "`NCE()`", "`head=nce_anchor`"], rows)
    if len(sys.argv) > 1:
        plot(results, sys.argv[1])


if __name__ == "__main__":
    main()
