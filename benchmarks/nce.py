"""NCE against InfoNCE, on validation data, in runs that are short enough to repeat.

python benchmarks/nce.py WORK FOLDER [--seeds 0 1 2] [--set OVERRIDE ...]

WORK is medquad, banking77, ucm, movielens or fashion_mnist. The scores are the last weights'.
"""

import argparse
import csv
import json
import random
from pathlib import Path
from statistics import fmean, stdev
from tempfile import TemporaryDirectory

from measuring import UNWATCHED, print_table, train

HEADS = {"InfoNCE": "head=infonce", "NCE": "head=nce"}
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
    """16 steps of 32 pairs, and the whole validation split."""
    pairs, held = (
        [(row["question"], row["answer"]) for row in map(json.loads, (folder / name).open())]
        for name in ("train.jsonl", "val.jsonl")
    )
    return text_run(scratch, random.Random(0).sample(pairs, 512), held, 32), "ndcg_at_10"


def banking77(folder: Path, scratch: Path) -> tuple[str, str]:
    """1,024 pairs. Of each intent, five held-out queries search for five others."""
    intents: dict[str, list[str]] = {}
    for row in csv.DictReader((folder / "train.csv").open()):
        intents.setdefault(row["category"], []).append(row["text"])
    chance = random.Random(0)
    orders = [chance.sample(texts, len(texts)) for texts in intents.values()]
    held = [(query, key) for texts in orders for query in texts[:5] for key in texts[5:10]]
    pairs = [pair for texts in orders for pair in zip(texts[10::2], texts[11::2], strict=False)]
    return text_run(scratch, chance.sample(pairs, 1024), held, 64), "map"


def ucm(folder: Path, scratch: Path) -> tuple[str, str]:
    """DINOv2 at 56 px, with a fifth of the training images held out. Features are cached."""
    (scratch / "train.csv").write_bytes((folder / "train.csv").read_bytes())
    data = f"data.root={scratch} data.image_dir={folder} data.query=image data.key=caption"
    held = "data.columns.group=image data.test_fraction=0 data.validation_fraction=0.2"
    return f"experiment=image_text {data} {held} data.image_size=56 data.cache=disk", "ndcg_at_10"


def movielens(folder: Path, scratch: Path) -> tuple[str, str]:
    """A fifth of the training rows is held out."""
    (scratch / "train.csv").write_bytes((folder / "train.csv").read_bytes())
    data = f"data.root={scratch} data.query=user data.key=item data.test_fraction=0"
    return f"experiment=recommender {data} data.validation_fraction=0.2", "ndcg_at_10"


def fashion_mnist(folder: Path, scratch: Path) -> tuple[str, str]:
    """As in heads.py, on a quarter of the training images."""
    encoder = "encoder.channels=[32,64,128] encoder.strides=[2,2,2] encoder.grid=1"
    data = f"data=fashion_mnist data.root={folder} data.subset=0.25 data.leaks=keep"
    return f"{data} epochs=1 augment.shrink=0.7 {encoder}", "knn_top1"


WORKS = {
    "medquad": ("MedQuAD, nDCG@10", medquad),
    "banking77": ("Banking77, mAP", banking77),
    "ucm": ("UCM captions, nDCG@10", ucm),
    "movielens": ("MovieLens, nDCG@10", movielens),
    "fashion_mnist": ("Fashion-MNIST, kNN", fashion_mnist),
}


def mean_and_spread(scores: list[float]) -> str:
    spread = f" ± {100 * stdev(scores):.1f}" if len(scores) > 1 else ""
    return f"{100 * fmean(scores):.1f}{spread}"


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("work", choices=WORKS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--set", nargs="+", default=[])
    given = parser.parse_args()
    (title, work), last = WORKS[given.work], {}
    with TemporaryDirectory() as scratch:
        settings, measure = work(given.folder, Path(scratch))
        common = [*settings.split(), "evaluation.baselines=false", *UNWATCHED, *given.set]
        common += ["callbacks=best_checkpoint", f"callbacks.best_checkpoint.measure={measure}"]
        for name, head in HEADS.items():
            runs = [train(*common, head, f"seed={seed}")["best"] for seed in given.seeds]
            last[name] = [run["last"] for run in runs]
    start = f"{100 * fmean(run['start'] for run in runs):.1f}"
    gap = f"{100 * (fmean(last['NCE']) - fmean(last['InfoNCE'])):+.1f}"
    cells = [title, start, *map(mean_and_spread, last.values()), gap]
    print_table(["Validation, %", "Start", *HEADS, "Difference"], [cells])


if __name__ == "__main__":
    main()
