"""How well NCE's density finds odd images, beside Mahalanobis and kNN distance.

    python benchmarks/outliers.py RUN --foreign DIR

RUN was trained on Fashion-MNIST, and DIR holds other pictures, such as CIFAR-10's.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor
from torch.nn.functional import interpolate, normalize
from torchvision.transforms.v2.functional import rgb_to_grayscale

from contrastive import load_encoder
from contrastive.data import Digits, Folder, Torchvision
from contrastive.data.listing import Split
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


def compare(task: str, known: Tensor, rows: Tensor, is_odd: Tensor) -> list[float]:
    """Print and return every method's AUROC."""
    aurocs = [roc_auc_score(is_odd, method(known, rows)) for method in METHODS.values()]
    print_row(task, *(f"{auroc:.4f}" for auroc in aurocs))
    return aurocs


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def like_fashion(image: Tensor) -> Tensor:
    """uint8 (C, H, W) as grey (1, 28, 28), so that neither colour nor size gives it away."""
    resized = interpolate(
        rgb_to_grayscale(image)[None].float(), 28, mode="bilinear", antialias=True
    )
    return resized[0].round().byte()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path)
    parser.add_argument("--foreign", type=Path, required=True, help="a folder of other pictures")
    parser.add_argument("--root", default="datasets", help="where Fashion-MNIST is, or will be")
    parser.add_argument("--classes", type=int, nargs="+", default=range(10), help="to hold out")
    parser.add_argument("--train-only", action="store_true", help="leave the test split unseen")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    encoder = load_encoder(arguments.run)

    @torch.no_grad()
    def embed(images: Tensor) -> Tensor:
        return torch.cat([encoder(part.expand(-1, 3, -1, -1)) for part in images.split(500)])

    fashion = Torchvision("fashion_mnist", arguments.root)
    train, test = (torch.where(fashion.splits == split)[0] for split in (Split.TRAIN, Split.TEST))
    train, test = train[:ROWS], (train if arguments.train_only else test)[-ROWS:]
    known, new = embed(fashion.pixels[train]), embed(fashion.pixels[test])

    print_row("AUROC", *METHODS)
    print_row(*["---"] * (len(METHODS) + 1))
    is_foreign = torch.arange(ROWS + FOREIGN) >= ROWS
    sources = {"Digits": Digits(), "Grey pictures": Folder(arguments.foreign, labels="none")}
    for name, source in sources.items():
        if len(source) < FOREIGN:
            parser.error(f"--foreign needs at least {FOREIGN} images")
        chosen = torch.randperm(len(source))[:FOREIGN].tolist()
        mix = torch.cat([new, embed(torch.stack([like_fashion(source.read(i)) for i in chosen]))])
        compare(f"{name} at 1%, fitted to the mix", mix, mix, is_foreign)
        compare(f"{name} at 1%, fitted to clean images", known, mix, is_foreign)

    results = [
        compare(
            f"Held out: {fashion.classes[label]}",
            known[fashion.labels[train] != label],
            new,
            fashion.labels[test] == label,
        )
        for label in arguments.classes
    ]
    print_row("Held-out class, mean", *(f"{mean:.4f}" for mean in np.mean(results, 0)))
    print(
        "\nA class is held out of the scorers' fit only. An encoder trained on all of "
        "Fashion-MNIST saw its training images."
    )


if __name__ == "__main__":
    main()
