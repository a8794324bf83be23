"""Images and captions: the mean recall of `experiment=image_text` on UCM captions.

python benchmarks/ucm.py FOLDER [OVERRIDE ...]

FOLDER holds train.csv, val.csv and test.csv, with the columns image and caption.
"""

import csv
import sys
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import torch
from measuring import UNWATCHED, print_table, train_in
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
    folder, features, recalls = Path(sys.argv[1]), {}, []
    data = ["experiment=image_text", f"data.root={folder}", "data.query=image", "data.key=caption"]
    with TemporaryDirectory() as scratch:  # the first run encodes, and the other reads its cache
        data += [f"data.cache_dir={scratch}", *UNWATCHED, *sys.argv[2:]]
        for seed in SEEDS:
            train_in(run := Path(scratch, str(seed)), *data, f"seed={seed}")
            recalls.append(score(run, folder, features))
    row = ["`experiment=image_text`", f"{fmean(recalls):.1f}"]
    print_table(["UCM captions, test split", "Mean recall"], [row])


if __name__ == "__main__":
    main()
