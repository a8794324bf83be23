"""How well NCE's density finds odd images, beside Mahalanobis and kNN distance.

    python benchmarks/outliers.py [RUN] --foreign DIR

DIR holds CIFAR-10. RUN was trained on Fashion-MNIST; without it, the script trains a run.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from measuring import UNWATCHED, print_table, train_in
from sklearn.metrics import roc_auc_score
from torch import Tensor
from torch.nn.functional import interpolate, normalize
from torchvision.transforms.v2.functional import rgb_to_grayscale

from contrastive import load_encoder
from contrastive.data import Digits, Folder, Torchvision
from contrastive.data.table import SplitName
from contrastive.density import NCEDensity

ROWS = 9900  # of Fashion-MNIST, in each collection
FOREIGN = 100  # so 1% of the mix
NEIGHBOUR = 10

Oddness = Callable[[Tensor, Tensor], np.ndarray]  # (rows to fit, rows to score) -> higher is odder


def nce(known: Tensor, rows: Tensor) -> np.ndarray:
    return -NCEDensity().fit(known).score_samples(rows)


def mahalanobis(known: Tensor, rows: Tensor) -> np.ndarray:
    centred = (rows - known.mean(0)).double()
    precision = torch.linalg.pinv(known.double().T.cov(), hermitian=True)
    return (centred @ precision * centred).sum(1).numpy()


def knn(known: Tensor, rows: Tensor) -> np.ndarray:
    rank = NEIGHBOUR + (rows is known)  # a row is not its own neighbour
    nearest = [torch.cdist(part, known).topk(rank, largest=False) for part in rows.split(1000)]
    return torch.cat([found.values[:, -1] for found in nearest]).numpy()


def on_unit_rows(method: Oddness) -> Oddness:
    def oddness(known: Tensor, rows: Tensor) -> np.ndarray:
        unit = normalize(known)
        return method(unit, unit if rows is known else normalize(rows))

    return oddness


METHODS: dict[str, Oddness] = {
    "NCE density": nce,
    "Mahalanobis": mahalanobis,
    "kNN": knn,
    "Mahalanobis, unit length": on_unit_rows(mahalanobis),
    "kNN, unit length": on_unit_rows(knn),
}


def aurocs(known: Tensor, rows: Tensor, is_odd: Tensor) -> list[float]:
    return [roc_auc_score(is_odd, method(known, rows)) for method in METHODS.values()]


def trained(root: str) -> torch.nn.Module:
    with TemporaryDirectory() as folder:
        data = "data=fashion_mnist", f"data.root={root}"
        train_in(Path(folder), *data, "epochs=3", "evaluation.baselines=false", *UNWATCHED)
        return load_encoder(folder)


def like_fashion(image: Tensor) -> Tensor:
    """uint8 (C, H, W) as grey (1, 28, 28), so that neither colour nor size gives it away."""
    resized = interpolate(
        rgb_to_grayscale(image)[None].float(), 28, mode="bilinear", antialias=True
    )
    return resized[0].round().byte()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path, nargs="?")
    parser.add_argument("--foreign", type=Path, required=True, help="CIFAR-10's folder")
    parser.add_argument("--root", default="datasets", help="where Fashion-MNIST is, or will be")
    parser.add_argument("--classes", type=int, nargs="+", default=range(10), help="to hold out")
    parser.add_argument("--train-only", action="store_true", help="leave the test split unseen")
    arguments = parser.parse_args()

    encoder = load_encoder(arguments.run) if arguments.run else trained(arguments.root)
    torch.manual_seed(0)

    @torch.no_grad()
    def embed(images: Tensor) -> Tensor:
        return torch.cat([encoder(part.expand(-1, 3, -1, -1)) for part in images.split(500)])

    fashion = Torchvision("fashion_mnist", arguments.root)
    train, test = (
        torch.where(fashion.splits == split)[0] for split in (SplitName.TRAIN, SplitName.TEST)
    )
    train, test = train[:ROWS], (train if arguments.train_only else test)[-ROWS:]
    known, new = (
        embed(fashion.column.decoder.pixels[train]),
        embed(fashion.column.decoder.pixels[test]),
    )

    results = {}
    is_foreign = torch.arange(ROWS + FOREIGN) >= ROWS
    sources = {"Digits": Digits(), "CIFAR-10": Folder(arguments.foreign, labels="none")}
    for name, source in sources.items():
        if len(source) < FOREIGN:
            parser.error(f"--foreign needs at least {FOREIGN} images")
        chosen = torch.randperm(len(source))[:FOREIGN].tolist()
        mix = torch.cat(
            [new, embed(torch.stack([like_fashion(source.column.decoder.read(i)) for i in chosen]))]
        )
        results[name, "the mix"] = aurocs(mix, mix, is_foreign)
        results[name, "clean images"] = aurocs(known, mix, is_foreign)

    held_out = [
        aurocs(known[fashion.labels[train] != label], new, fashion.labels[test] == label)
        for label in arguments.classes
    ]
    results["A held-out class", "the other nine"] = np.mean(held_out, 0)
    print_table(
        ["Outliers", "Fitted to", *METHODS],
        ([*task, *(f"{auroc:.3f}" for auroc in each)] for task, each in results.items()),
    )


if __name__ == "__main__":
    main()
