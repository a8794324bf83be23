"""Training time against linear-probe accuracy: today's recipes, the first release's, and lightly's.

python benchmarks/time_to_accuracy.py [LEG ...] --cifar DIR --fashion DIR [--threads N]

Each leg runs in a process of its own and adds its result to --results, so legs can be run one at a
time. Times are of training alone, except the last, which is the wall time of the whole command.
The table holds all results for the given number of threads.
"""

import argparse
import json
import math
import time
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import torch
from measuring import DEVICE, UNWATCHED, in_new_process, now, train
from pytorch_lightning import Callback
from torch import Tensor, nn
from torch.utils.data import DataLoader

from contrastive.evaluation import linear_probe
from contrastive.runtime.allocator import tune_allocator

FIRST_RELEASE = (
    "encoder=small_cnn optimizer=adamw optimizer.weight_decay=0.05 head.temperature=0.2 "
    "batch_size=256 encoder.grid=4 trainer.precision=32-true"
)
CIFAR = "data=folder data.root={cifar}"
FASHION = "data=fashion_mnist data.root={fashion}"
RECIPES = {
    "cifar_v1": f"{CIFAR} {FIRST_RELEASE} data.image_size=32 augment.shrink=0.75 epochs=24",
    "cifar_quick": f"{CIFAR} experiment=cifar10_cpu epochs=3",
    "cifar_short": f"{CIFAR} experiment=cifar10_cpu_short",
    "cifar": f"{CIFAR} experiment=cifar10_cpu",
    "fashion_v1": f"{FASHION} {FIRST_RELEASE} augment.shrink=0.86 epochs=18 "
    "encoder.channels=[32,64,128] encoder.strides=[2,2,2]",
    "fashion": f"{FASHION} experiment=fashion_mnist",
}
LEGS = [*RECIPES, "lightly"]


class Stopwatch(Callback):
    """Wall and CPU seconds from the first step to the last."""

    seconds: dict[str, float] = {}  # noqa: RUF012

    def on_train_start(self, *_: Any) -> None:
        self.start = now(), time.process_time()

    def on_train_batch_end(self, *_: Any) -> None:
        wall, cpu = self.start
        Stopwatch.seconds = {"wall": now() - wall, "cpu": time.process_time() - cpu}


def ours(overrides: list[str], threads: int) -> dict[str, float]:
    torch.set_num_threads(threads)
    stopwatch = f"+trainer.callbacks=[{{_target_:{__name__}.Stopwatch}}]"
    run = train(*overrides, *UNWATCHED, "evaluation.baselines=false", stopwatch)
    scores = {"test": run["linear_top1"], "validation": run["validation"]["linear_top1"]}
    return Stopwatch.seconds | scores | {"whole_command": run["wall_seconds"]}


def lightly(folder: str, threads: int, budget: dict[str, float]) -> dict[str, float]:
    """lightly's SimCLR recipe for CIFAR-10, with a cosine schedule that ends with the budget.

    On one thread the budget is in CPU seconds. On more it is in wall seconds, since they go to the
    loader's workers too, and those are missing from the CPU seconds given.
    """
    from lightly.data import LightlyDataset
    from lightly.loss import NTXentLoss
    from lightly.models.modules import SimCLRProjectionHead
    from lightly.transforms import SimCLRTransform
    from lightly.transforms.utils import IMAGENET_NORMALIZE
    from torchvision import models, transforms

    tune_allocator()  # as in our runs
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    backbone = nn.Sequential(*list(models.resnet18().children())[:-1], nn.Flatten())
    network = nn.Sequential(backbone, SimCLRProjectionHead(512, 512, 128)).to(DEVICE)
    optimizer = torch.optim.SGD(network.parameters(), 0.06, momentum=0.9, weight_decay=5e-4)
    views = SimCLRTransform(32, cj_strength=0.5, gaussian_blur=0.0)
    workers, clock = (threads, "wall") if threads > 1 else (0, "cpu")
    images = LightlyDataset(f"{folder}/train", views)
    loader = DataLoader(images, 256, shuffle=True, drop_last=True, num_workers=workers)
    loss, watch = NTXentLoss(0.5), Stopwatch()
    watch.on_train_start()
    for pair, *_ in chain.from_iterable(repeat(loader)):
        watch.on_train_batch_end()
        if (progress := watch.seconds[clock] / budget[clock]) >= 1:
            break
        optimizer.param_groups[0]["lr"] = 0.03 * (1 + math.cos(math.pi * progress))
        optimizer.zero_grad()
        loss(*(network(view.to(DEVICE)) for view in pair)).backward()
        optimizer.step()

    @torch.no_grad()
    def features(split: str) -> tuple[Tensor, Tensor]:
        whole = transforms.Compose(
            [transforms.ToTensor(), transforms.Normalize(**IMAGENET_NORMALIZE)]
        )
        batches = DataLoader(LightlyDataset(f"{folder}/{split}", whole), 512)
        x, y = zip(*((backbone(x.to(DEVICE)).cpu(), y) for x, y, _ in batches), strict=True)
        return torch.cat(x), torch.cat(y)

    backbone.eval()
    return watch.seconds | {"test": linear_probe(*features("train"), *features("test"))}


def read(path: Path, threads: int) -> dict[str, dict[str, float]]:
    """The latest result of each leg."""
    rows = map(json.loads, path.read_text().splitlines() if path.exists() else [])
    return {row["leg"]: row for row in rows if row["threads"] == threads}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("legs", nargs="*", default=LEGS, help=f"{', '.join(LEGS)}; or none")
    parser.add_argument("--cifar", help="CIFAR-10 as train/ and test/ class folders")
    parser.add_argument("--fashion", default="datasets", help="Fashion-MNIST's data.root")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--times", type=float, default=4, help="lightly's time / cifar_short's")
    parser.add_argument("--results", type=Path, default=Path("runs/time_to_accuracy.jsonl"))
    options = parser.parse_args()
    options.results.parent.mkdir(parents=True, exist_ok=True)

    for leg in [leg for leg in options.legs if leg != "none"]:
        if leg == "lightly":
            if not (short := read(options.results, options.threads).get("cifar_short")):
                parser.error("lightly's time follows from cifar_short's: run that leg first.")
            budget = {clock: options.times * short[clock] for clock in ("wall", "cpu")}
            result = in_new_process(lightly, options.cifar, options.threads, budget)
        else:
            overrides = [part.format(**vars(options)) for part in RECIPES[leg].split()]
            result = in_new_process(ours, overrides, options.threads)
        with options.results.open("a") as file:
            print(json.dumps({"leg": leg, "threads": options.threads} | result), file=file)

    print(f"{'':14}{'wall s':>8}{'CPU s':>8}{'with probes':>13}  linear probe, test")
    for leg, row in read(options.results, options.threads).items():
        whole = f"{row['whole_command']:.0f}" if "whole_command" in row else ""
        print(f"{leg:14}{row['wall']:8.0f}{row['cpu']:8.0f}{whole:>13}  {row['test']:.1%}")


if __name__ == "__main__":
    main()
