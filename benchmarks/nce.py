"""NCE's settings against InfoNCE, on validation data, in runs that are short enough to repeat.

python benchmarks/nce.py WORK [FOLDER] [--seeds 0 1 2] [--heads NAME ...] [--set OVERRIDE ...]

WORK is medquad, banking77, ucm or movielens, each with its FOLDER, or fashion_mnist.
"""

import argparse
import csv
import json
import random
from pathlib import Path
from statistics import fmean, stdev
from tempfile import TemporaryDirectory

from measuring import UNWATCHED, print_table, train

HEADS = {  # a title, and overrides
    "infonce": ("InfoNCE", "head=infonce"),
    "nce": ("`head=nce`", "head=nce"),
    "nce_anchor": ("`head=nce_anchor`", "head=nce_anchor"),
}
Pair = tuple[str, str]


def text_run(scratch: Path, pairs: list[Pair], held: list[Pair], batch_size: int) -> str:
    """Two made-up test pairs keep the validation pairs from being taken for the test split."""
    for name, rows in (("train", pairs), ("val", held), ("test", [("a", "b"), ("c", "d")])):
        lines = (json.dumps({"query": query, "key": key}) + "\n" for query, key in rows)
        (scratch / f"{name}.jsonl").write_text("".join(lines))
    return (
        f"experiment=text_pairs data.root={scratch} data.query=query data.key=key "
        f"query_encoder.max_length=64 batch_size={batch_size} optimizer.lr=5e-5"
    )


def medquad(folder: Path, scratch: Path) -> tuple[str, str]:
    """16 steps of 32 pairs, and the first 600 validation pairs."""
    pairs, held = (
        [(row["question"], row["answer"]) for row in map(json.loads, (folder / name).open())]
        for name in ("train.jsonl", "val.jsonl")
    )
    return text_run(scratch, random.Random(0).sample(pairs, 512), held[:600], 32), "ndcg_at_10"


def banking77(folder: Path, scratch: Path) -> tuple[str, str]:
    """16 steps of 64 pairs. Of each intent, five held-out queries search for five others."""
    intents: dict[str, list[str]] = {}
    for row in csv.DictReader((folder / "train.csv").open()):
        intents.setdefault(row["category"], []).append(row["text"])
    chance = random.Random(0)
    orders = [chance.sample(texts, len(texts)) for texts in intents.values()]
    held = [(query, key) for texts in orders for query in texts[:5] for key in texts[5:10]]
    pairs = [pair for texts in orders for pair in zip(texts[10::2], texts[11::2], strict=False)]
    return text_run(scratch, chance.sample(pairs, 1024), held, 64), "map"


def ucm(folder: Path, scratch: Path) -> tuple[str, str]:
    """A fifth of the training images is held out. The frozen towers' features are cached."""
    (scratch / "train.csv").write_bytes((folder / "train.csv").read_bytes())
    data = f"data.root={scratch} data.image_dir={folder} data.query=image data.key=caption"
    held = "data.columns.group=image data.test_fraction=0 data.validation_fraction=0.2"
    return f"experiment=image_text {data} {held} data.cache=disk", "ndcg_at_10"


def movielens(folder: Path, scratch: Path) -> tuple[str, str]:
    """A fifth of the training rows is held out."""
    (scratch / "train.csv").write_bytes((folder / "train.csv").read_bytes())
    data = f"data.root={scratch} data.query=user data.key=item data.test_fraction=0"
    return f"experiment=recommender {data} data.validation_fraction=0.2", "ndcg_at_10"


def fashion_mnist(folder: Path, scratch: Path) -> tuple[str, str]:
    """As in heads.py."""
    encoder = "encoder.channels=[32,64,128] encoder.strides=[2,2,2] encoder.grid=1"
    return f"data=fashion_mnist epochs=1 augment.shrink=0.7 {encoder}", "knn_top1"


WORKS = {
    "medquad": ("MedQuAD, nDCG@10", medquad),
    "banking77": ("Banking77, mAP", banking77),
    "ucm": ("UCM captions, nDCG@10", ucm),
    "movielens": ("MovieLens, nDCG@10", movielens),
    "fashion_mnist": ("Fashion-MNIST, kNN", fashion_mnist),
}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("work", choices=WORKS)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--heads", nargs="+", choices=HEADS, default=list(HEADS))
    parser.add_argument("--set", nargs="+", default=[])
    given = parser.parse_args()
    (title, work), cells = WORKS[given.work], {}
    with TemporaryDirectory() as scratch:
        settings, measure = work(given.folder, Path(scratch))
        common = [*settings.split(), "evaluation.baselines=false", *UNWATCHED, *given.set]
        common.append("+callbacks.best_checkpoint=null")  # which would validate twice more
        for name, head in map(HEADS.__getitem__, given.heads):
            runs = [train(*common, *head.split(), f"seed={seed}") for seed in given.seeds]
            scores = [100 * run["validation"][measure] for run in runs]
            print(name, *(f"{score:.2f}" for score in scores), flush=True)
            spread = f" ± {stdev(scores):.1f}" if len(scores) > 1 else ""
            cells[name] = f"{fmean(scores):.1f}{spread}"
    print_table(["Validation, %", *cells], [[title, *cells.values()]])


if __name__ == "__main__":
    main()
