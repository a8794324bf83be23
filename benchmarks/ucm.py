"""Images and captions: the mean recall of `experiment=image_text` on UCM captions, by head.

python benchmarks/ucm.py FOLDER [OVERRIDE ...]

FOLDER holds train.csv, val.csv and test.csv, with the columns image and caption.
"""

import csv
import sys
import time
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import torch
from measuring import UNWATCHED, train_in
from torch import Tensor
from torch.nn.functional import normalize

from contrastive import load_encoder
from contrastive.data import read_image
from contrastive.evaluation.retrieval import retrieval_metrics

SEEDS = range(2)


def mean_recall(images: Tensor, captions: Tensor, owners: Tensor) -> float:
    """The papers' measure: each test row is a caption of its own, even where its text repeats."""
    pairs = torch.stack([owners, torch.arange(len(owners))], 1)
    both = (
        retrieval_metrics(images, captions, pairs),
        retrieval_metrics(captions, images, pairs.flip(1)),
    )
    return 100 * fmean(way[f"hit_at_{k}"] for way in both for k in (1, 5, 10))


@torch.no_grad()
def score(run: Path, folder: Path, features: dict[str, Tensor]) -> float:
    """The encoders are frozen, so `features` keeps their output from one run to the next."""
    with (folder / "test.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    paths, texts = (sorted({row[column] for row in rows}) for column in ("image", "caption"))
    query, key = (load_encoder(run, tower=tower) for tower in ("query", "key"))
    if not features:
        features["image"] = torch.cat([query.encoder([read_image(folder / p)]) for p in paths])
        features["text"] = key.encoder(texts)
    images = normalize(query.projector(features["image"]))
    captions = key.projector(features["text"])[[texts.index(row["caption"]) for row in rows]]
    return mean_recall(images, captions, torch.tensor([paths.index(row["image"]) for row in rows]))


def main() -> None:
    folder, began, features = Path(sys.argv[1]), time.perf_counter(), {}
    data = ["experiment=image_text", f"data.root={folder}", "data.query=image", "data.key=caption"]
    with TemporaryDirectory() as scratch:  # the first run encodes, and the others read its cache
        data += [f"data.cache_dir={scratch}", *UNWATCHED, *sys.argv[2:]]
        for head in ("infonce", "nce"):
            recalls = []
            for seed in SEEDS:
                run = Path(scratch, f"{head}{seed}")
                seconds = train_in(run, *data, f"head={head}", f"seed={seed}")["wall_seconds"]
                recalls.append(score(run, folder, features))
                print(
                    f"{head:8} seed {seed}: mean recall {recalls[-1]:.1f}, {seconds:.0f} s",
                    flush=True,
                )
            print(f"{head:8} mean of {len(SEEDS)}: {fmean(recalls):.1f}")
    print(f"{time.perf_counter() - began:.0f} s in all")


if __name__ == "__main__":
    main()
