"""Training time against linear-probe accuracy, and lightly with the same network and work.

python benchmarks/time_to_accuracy.py recipes CIFAR_FOLDER [NAME ...]
python benchmarks/time_to_accuracy.py lightly CIFAR_FOLDER

Times are of training alone, from the first step to the last.
"""

import json
import sys
from collections.abc import Iterator
from itertools import chain, islice, repeat
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import torch
from measuring import DEVICE, QUIET, UNWATCHED, in_new_process, now, print_table, train_in
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision.datasets import ImageFolder

from contrastive import load_encoder
from contrastive.cli.main import main as command
from contrastive.encoders import MLP, small_cnn
from contrastive.evaluation import linear_probe
from contrastive.precision import has_native_bfloat16
from contrastive.runtime.allocator import tune_allocator
from contrastive.training.muon import Muon
from contrastive.training.optimizers import WarmupCosine, parameter_groups

REDUCED = "experiment=cifar10_cpu_512 encoder.grid=3"
RECIPES = {
    "narrow": "experiment=cifar10_cpu_512",
    "pca": REDUCED,
    "quick": "experiment=cifar10_cpu epochs=3",
    "cifar": "experiment=cifar10_cpu",
    "fashion": "experiment=fashion_mnist",
}
RACE = "experiment=cifar10_cpu_512_quick"
BATCH, TRIAL_STEPS, ROUNDS = 256, 25, 3

Summary = dict[str, Any]


def trained(run: Path, recipe: str, folder: str, *more: str) -> Summary:
    data = ["data=folder", f"data.root={folder}"] * ("cifar" in recipe)
    return train_in(run, *recipe.split(), *data, *UNWATCHED, *more)


def width_of(path: Path) -> int:
    model = load_encoder(path)
    return model([torch.zeros(3, 32, 32, dtype=torch.uint8)]).shape[1]


def recipe_rows(recipe: str, folder: str) -> list[list[str]]:
    """One row or, for REDUCED, a second. Its time includes the whole `export` command."""

    def row(title: str, path: Path, seconds: float, summary: Summary) -> list[str]:
        untrained = summary["baselines"]["untrained"]["linear_top1"]
        return [title, *cells(width_of(path), seconds, summary["linear_top1"]), f"{untrained:.1%}"]

    with TemporaryDirectory() as scratch:
        run, export, probed = (Path(scratch, name) for name in ("run", "e.safetensors", "probed"))
        summary = trained(run, recipe, folder)
        rows = [row(f"`{recipe}`", run, summary["seconds"], summary)]
        if recipe == REDUCED:
            start, reducing = now(), [f"checkpoint={run}", "pca=512"]
            assert command(["export", *reducing, f"output={export}"]) == 0
            seconds = summary["seconds"] + now() - start
            quiet = [*QUIET, "evaluation.suspect_labels=false", f"run_dir={probed}"]
            assert command(["probe", *reducing, *quiet]) == 0
            summary = json.loads((probed / "summary.json").read_text())
            rows.append(row("The same, exported with `pca=512`", export, seconds, summary))
    return rows


def ours(folder: str) -> tuple[int, float, float]:
    """RACE: the number of features, the seconds, and the test accuracy."""
    with TemporaryDirectory() as name:
        run = trained(Path(name), RACE, folder, "evaluation.baselines=false")
        return width_of(Path(name)), run["seconds"], run["linear_top1"]


class Decoded(Dataset):
    """The images in memory, as ours are, so that lightly's time holds no decoding."""

    def __init__(self, folder: str, transform: Any) -> None:
        samples = ImageFolder(folder).samples
        self.images = [Image.open(path).convert("RGB") for path, _ in samples]
        self.labels, self.transform = [label for _, label in samples], transform

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, row: int) -> tuple[Any, int]:
        return self.transform(self.images[row]), self.labels[row]


def lightly_run(images: Decoded, workers: int, threads: int, steps: int) -> tuple[nn.Module, float]:
    """RACE with lightly's views and loss, in a bare loop: its backbone and time."""
    from lightly.loss import NTXentLoss

    torch.set_num_threads(threads)
    torch.manual_seed(0)
    backbone = small_cnn(40, [32, 32, 96, 352], kernels=[3, 3, 3, 1], centre=False).backbone
    network = nn.Sequential(backbone, backbone.projector_input(), MLP(352, [], 128))
    network.to(DEVICE, memory_format=torch.channels_last)
    loss, schedule = NTXentLoss(0.15), WarmupCosine()
    optimizer = Muon(parameter_groups(network, loss), lr=0.1)
    rates = [group["lr"] for group in optimizer.param_groups]
    loader = DataLoader(
        images, BATCH, True, drop_last=True, num_workers=workers, persistent_workers=workers > 0
    )
    for step, (views, _) in enumerate(islice(chain.from_iterable(repeat(loader)), steps)):
        if step == 0:
            began = now()
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate * schedule((step + 0.5) / steps)
        optimizer.zero_grad()
        with torch.autocast(DEVICE.type, torch.bfloat16, has_native_bfloat16(DEVICE)):
            z = [network(view.to(DEVICE, memory_format=torch.channels_last)) for view in views]
        loss(*(each.float() for each in z)).backward()
        optimizer.step()
    return backbone.eval(), now() - began


def race(folder: str) -> tuple[tuple[int, float, float], tuple[int, float, float]]:
    """`ours` and the same for lightly, with the workers and threads that are fastest in a trial.

    The two take turns, and each time is a median.
    """
    from lightly.transforms import SimCLRTransform
    from lightly.transforms.utils import IMAGENET_NORMALIZE
    from torchvision.transforms import Compose, Normalize, Resize, ToTensor

    tune_allocator()  # as in our runs
    views = SimCLRTransform(
        16, cj_strength=0.75, min_scale=0.2, random_gray_scale=0.3, gaussian_blur=0.0, hf_prob=0.0
    )
    images, cores = Decoded(f"{folder}/train", views), torch.get_num_threads()
    layouts = [(0, cores), (1, 1), (cores, 1), (cores, cores)]
    trials = {layout: lightly_run(images, *layout, TRIAL_STEPS)[1] for layout in layouts}
    print("Seconds for a trial, by workers and threads:", trials, flush=True)
    best = min(trials, key=trials.__getitem__)
    our_runs, times = [], []
    for _ in range(ROUNDS):
        backbone, seconds = lightly_run(images, *best, len(images) // BATCH)
        times.append(seconds)
        torch.set_num_threads(cores)
        our_runs.append(ours(folder))
        print(f"Seconds: ours {our_runs[-1][1]:.1f}, lightly {seconds:.1f}", flush=True)

    images.transform = Compose([Resize(40), ToTensor(), Normalize(**IMAGENET_NORMALIZE)])

    @torch.no_grad()
    def encoded(split: Decoded) -> Iterator[Tensor]:
        batches = ((backbone(x.to(DEVICE)).cpu(), y) for x, y in DataLoader(split, 512))
        return map(torch.cat, zip(*batches, strict=True))

    train, test = (list(encoded(s)) for s in (images, Decoded(f"{folder}/test", images.transform)))
    theirs = train[0].shape[1], median(times), linear_probe(*train, *test)
    return sorted(our_runs)[ROUNDS // 2], theirs


def cells(width: int, seconds: float, accuracy: float) -> list[str]:
    return [f"{width:,}", f"{seconds:.{int(seconds < 100)}f} s", f"{accuracy:.1%}"]


def main(work: str, folder: str, *names: str) -> None:
    header = ["Features", "Training", "Linear probe"]
    if work == "recipes":
        recipes = [RECIPES[name] for name in names or RECIPES]
        rows = [row for one in recipes for row in in_new_process(recipe_rows, one, folder)]
        print_table(["Recipe", *header, "Untrained"], rows)
    else:
        our_run, peer = race(folder)
        rows = [
            ["This package", *cells(*our_run), f"{peer[1] / our_run[1]:.1f}x"],
            ["lightly", *cells(*peer), "1.0x"],
        ]
        print_table(["Library", *header, "Speed"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
