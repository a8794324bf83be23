"""DenseCL, BYOL and VICReg: their accuracy beside SimCLR, and their steps beside lightly.

python benchmarks/methods.py digits | cifar10 FOLDER | lightly
"""

import argparse
import copy
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from images import first_files
from measuring import PROBES, UNWATCHED, print_table, race, train
from torch import Tensor, nn

from contrastive import ContrastiveModule
from contrastive.encoders import MLP, small_cnn
from contrastive.heads import BYOLLoss, InfoNCE, VICRegLoss
from contrastive.methods import QueryKey
from contrastive.noise import Queue
from contrastive.runtime.allocator import tune_allocator
from contrastive.training.densecl import DenseCL

METHODS = ("simclr", "densecl", "byol", "vicreg")
BATCH, SIDE, QUEUE, WIDTH = 128, 24, 4096, 128
CNN = partial(small_cnn, SIDE, feature_layers=1, centre=False)  # the last map, pooled
PROJECTOR = partial(MLP, hidden=[512], out_width=WIDTH)


def accuracy(title: str, *data: str) -> None:
    runs = {f"`{name}`": train(*data, f"method={name}", *UNWATCHED) for name in METHODS}
    runs["Untrained"] = runs["`simclr`"]["baselines"]["untrained"]
    rows = (
        [name, *(f"{100 * run[probe]:.1f}" for probe in PROBES.values())]
        for name, run in runs.items()
    )
    print_table([title, *PROBES], rows)


def differences() -> dict[str, float]:
    """The largest relative difference from lightly, in a loss or in its gradient."""
    from lightly import loss
    from lightly.models.utils import select_most_similar

    z1, z2 = torch.randn(2, BATCH, WIDTH, dtype=torch.float64).unbind()
    z1.requires_grad_()
    torch.manual_seed(0)
    dense = DenseCL(CNN(), queue_size=64, pairing=QueryKey(), momentum=0.99)
    noise = torch.randn(1, 64, WIDTH)
    dense._new_keys = list(noise)
    dense.after_step(0.0)
    maps = torch.randn(2, 16, 9, dense.learner.map_width, requires_grad=True)

    class Step:
        def map(self, view: int, momentum: bool = False) -> Tensor:
            return maps[view]

    bank = loss.NTXentLoss(0.2, memory_bank_size=(64, WIDTH))
    bank.memory_bank.bank.copy_(dense.queue.rows().z)
    keys = dense.dense_momentum.network(maps[1]).detach()
    matched = select_most_similar(maps[0], maps[1], keys).flatten(0, 1).detach()
    pairs = {
        "densecl": (
            dense.extra_losses(Step())["dense"],
            bank(dense.dense(maps[0]).flatten(0, 1), matched),
            maps,
        ),
        "byol": (BYOLLoss()(z1, z2), 2 + 2 * loss.NegativeCosineSimilarity()(z1, z2), z1),
        "vicreg": (VICRegLoss()(z1, z2), loss.VICRegLoss()(z1, z2), z1),
    }
    found = {}
    for name, (ours, theirs, x) in pairs.items():
        gradients = [torch.autograd.grad(value, x)[0] for value in (ours, theirs)]
        found[name] = max(
            ((a - b).norm() / b.norm()).item() for a, b in ((ours, theirs), gradients)
        )
    return found


def our_step(name: str, views: list[Tensor]) -> Callable[[], None]:
    follows = {"pairing": QueryKey(both_ways=name == "byol"), "momentum": 0.99}
    make = {
        "densecl": partial(DenseCL, head=InfoNCE(0.2), noise=Queue(QUEUE), hidden=512, **follows),
        "byol": partial(ContrastiveModule, head=BYOLLoss(), predictor=PROJECTOR, **follows),
        "vicreg": partial(ContrastiveModule, head=VICRegLoss()),
    }[name]
    module = make(CNN(), projector=PROJECTOR)
    learner, generator = module.learner, torch.Generator()
    learner.allocate(QUEUE)
    optimizer = torch.optim.SGD(module.parameters(), 0.01)

    def step() -> None:
        batch = module.task.as_batch([views, None], 0, True)
        done = learner(batch, learner.plan(batch, generator), generator, with_outputs=True)
        optimizer.zero_grad()
        (done.loss + sum(module.extra_losses(done.outputs).values())).backward()
        optimizer.step()
        learner.keeps_maps = done.outputs.used_maps
        learner.update([done], 0.0)
        module.after_step(0.0)

    return step


def lightlys_step(name: str, views: list[Tensor]) -> Callable[[], None]:
    from lightly import loss
    from lightly.models.utils import select_most_similar, update_momentum

    cnn = CNN().backbone
    width = cnn[-4].num_features
    pool = nn.AdaptiveAvgPool2d(1), nn.Flatten()
    net = nn.ModuleList([nn.Sequential(*list(cnn)[:-2]), nn.Sequential(*pool, PROJECTOR(width))])
    net.append(MLP(width, [512], WIDTH, batch_norm=False))
    net, predictor = net.to(memory_format=torch.channels_last), PROJECTOR(WIDTH)
    slow = copy.deepcopy(net).requires_grad_(False)
    optimizer = torch.optim.SGD([*net.parameters(), *predictor.parameters()], 0.01)
    x = [view.contiguous(memory_format=torch.channels_last) for view in views]
    pooled, local = (loss.NTXentLoss(0.2, memory_bank_size=(QUEUE, WIDTH)) for _ in range(2))

    def densecl() -> Tensor:
        query, key = net[0](x[0]), slow[0](x[1])
        first, second = (each.flatten(2).mT for each in (query, key))
        matched = select_most_similar(first, second, slow[2](second)).flatten(0, 1)
        return pooled(net[1](query), slow[1](key)) + local(net[2](first).flatten(0, 1), matched)

    def byol() -> Tensor:
        cosine = loss.NegativeCosineSimilarity()
        both = ((predictor(net[1](net[0](a))), slow[1](slow[0](b))) for a, b in (x, x[::-1]))
        return sum(cosine(*pair) for pair in both) / 2

    def vicreg() -> Tensor:
        return loss.VICRegLoss()(*(net[1](net[0](view)) for view in x))

    def step() -> None:
        optimizer.zero_grad()
        {"densecl": densecl, "byol": byol, "vicreg": vicreg}[name]().backward()
        optimizer.step()
        if name != "vicreg":
            update_momentum(net, slow, 0.99)

    return step


def beside_lightly() -> None:
    views, rows = list(torch.rand(2, BATCH, 3, SIDE, SIDE)), []
    for name, difference in differences().items():
        steps = {"ours": our_step(name, views), "lightly": lightlys_step(name, views)}
        for _ in range(QUEUE // BATCH if name == "densecl" else 0):  # until our queues are full
            steps["ours"]()
        seconds = race(steps, 21, time.process_time)
        times = (f"{1e3 * each:,.0f} ms" for each in seconds.values())
        rows.append([f"`{name}`", f"{difference:.0e}", *times])
    print_table(["Method", "Difference", "Our step", "lightly's step"], rows)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("work", choices=("digits", "cifar10", "lightly"))
    parser.add_argument("folder", nargs="?")
    given = parser.parse_args()
    if given.work == "digits":
        accuracy("The digits")
    elif given.work == "cifar10":
        with TemporaryDirectory() as scratch:
            tenth = first_files(Path(given.folder), Path(scratch))
            accuracy("A tenth of CIFAR-10", "data=folder", f"data.root={tenth}")
    else:
        torch.set_num_threads(1)
        tune_allocator()
        beside_lightly()


if __name__ == "__main__":
    main()
