"""Short runs of MiniLM: mined negatives, widths and PCA on MedQuAD, and CoSENT on STS-B.

python benchmarks/retrieval.py medquad FOLDER [PAIRS [OVERRIDE ...]]    # {train,val,test}.jsonl
python benchmarks/retrieval.py stsb FOLDER [PAIRS [OVERRIDE ...]]       # {train,val,test}.csv

Each trains for one epoch on PAIRS rows, and scores the last weights on the whole test split.
"""

import csv
import json
import random
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from measuring import QUIET, UNWATCHED, print_table
from scipy.stats import spearmanr
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import losses

from contrastive.cli.main import main as command
from contrastive.training.optimizers import WarmupCosine

MODEL, BATCH_SIZE, RATE = "sentence-transformers/all-MiniLM-L6-v2", 32, 5e-5
RECIPE = ["experiment=text_pairs", f"batch_size={BATCH_SIZE}", "evaluation.baselines=false"]
RECIPE.append(f"optimizer.lr={RATE}")
TEMPERATURES = (0.05, 0.3)  # of CoSENT
NEIGHBOURS = 16  # rows that are drawn together, so that a disease comes with its other questions

Row = dict[str, Any]


def write_splits(folder: Path, **splits: Sequence[Row]) -> str:
    folder.mkdir()
    for name, rows in splits.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return f"data.root={folder}"


def scores(name: str, run: Path, *overrides: str) -> Any:
    recipe = [*RECIPE, *UNWATCHED] if name == "train" else [RECIPE[0], *QUIET]
    assert command([name, *recipe, *overrides, f"run_dir={run}"]) == 0
    return json.loads((run / "summary.json").read_text())


def tested(summary: Any, measure: str = "ndcg_at_10") -> float:
    return round(100 * summary["retrieval"]["query_to_key"][measure], 1)


def medquad(folder: Path, scratch: Path, count: int, more: Sequence[str]) -> Row:
    train, val, test = (
        list(map(json.loads, (folder / f"{name}.jsonl").open()))
        for name in ("train", "val", "test")
    )
    starts = random.sample(range(0, len(train) - NEIGHBOURS, NEIGHBOURS), count // NEIGHBOURS)
    train = [row for start in starts for row in train[start : start + NEIGHBOURS]]
    root = write_splits(scratch / "data", train=train, val=val[:32], test=test)
    data = ["data.query=question", "data.key=answer", "query_encoder.max_length=64", *more]
    mining = [f"model={MODEL}", "negatives=1", f"output={scratch / 'mined'}"]
    assert command(["mine", RECIPE[0], root, *data, *mining]) == 0
    mined = [f"data.root={scratch / 'mined'}", "data.negatives=negatives"]
    start = scores("evaluate", scratch / "start", f"model={MODEL}", root, *data, "widths=[64]")
    reduced = scores("evaluate", scratch / "pca", f"model={MODEL}", root, *data, "pca=64")
    narrow = scores("train", scratch / "widths", root, *data, "widths=[384,64]")
    return {
        "The published model": tested(start),
        "The published model, at width 64": tested(start["widths"]["64"]),
        "The published model, with `pca=64`": tested(reduced),
        "Trained on the pairs alone": tested(scores("train", scratch / "plain", root, *data)),
        "Trained with one mined negative": tested(scores("train", scratch / "hard", *mined, *data)),
        "Trained with `widths=[384,64]`": tested(narrow),
        "The same, at width 64": tested(narrow["widths"]["64"]),
    }


def stsb(folder: Path, scratch: Path, count: int, more: Sequence[str]) -> Row:
    train, val, test = (
        list(csv.DictReader((folder / f"{name}.csv").open())) for name in ("train", "val", "test")
    )
    train = random.sample(train, count)
    data = ["data.query=sentence1", "data.key=sentence2", "data.columns.score=score", *more]
    # Half of the validation pairs stand in as the test split, so that no run sees the real one.
    held = write_splits(scratch / "held", train=train, val=val[1::50], test=val[::2])
    found, tried = {}, {}
    for temperature in TEMPERATURES:
        setting = f"head.temperature={temperature}"
        summary = scores("train", scratch / str(temperature), held, *data, setting)
        tried[temperature] = tested(summary, "spearman")
    print("Validation, by temperature:", tried, flush=True)
    best = max(tried, key=tried.__getitem__)
    data += [f"data.root={folder / 'test.csv'}", "all_rows=true"]
    starts = {
        "The published model": f"model={MODEL}",
        "`head=cosent`": f"checkpoint={scratch / str(best)}",
    }
    for name, start in starts.items():
        found[name] = tested(scores("evaluate", scratch / "tested", start, *data), "spearman")
    return found | {"sentence-transformers' `CoSENTLoss`": peer_on_stsb(train, test, best)}


def peer_on_stsb(train: Sequence[Row], test: Sequence[Row], temperature: float) -> float:
    """With the same pairs, batch size, optimiser, schedule and temperature."""
    model, sides = SentenceTransformer(MODEL, device="cpu").train(), ("sentence1", "sentence2")
    loss, schedule = losses.CoSENTLoss(model, scale=1 / temperature), WarmupCosine()
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.01, fused=True)
    for start in range(0, len(train), BATCH_SIZE):
        batch = train[start : start + BATCH_SIZE]
        optimizer.param_groups[0]["lr"] = RATE * schedule((start + BATCH_SIZE / 2) / len(train))
        inputs = [model.preprocess([row[side] for row in batch]) for side in sides]
        loss(inputs, torch.tensor([float(row["score"]) for row in batch])).backward()
        optimizer.step()
        optimizer.zero_grad()
    one, other = (model.encode([row[side] for row in test]) for side in sides)
    truth = [float(row["score"]) for row in test]
    return round(100 * float(spearmanr((one * other).sum(1), truth).statistic), 1)


def main(name: str, folder: str, count: str | None = None, *more: str) -> None:
    random.seed(0)
    torch.manual_seed(0)
    measure, usual, header = {
        "medquad": (medquad, 512, ["MedQuAD, test split", "nDCG@10, %"]),
        "stsb": (stsb, 1024, ["STS-B, test split", "Spearman, %"]),
    }[name]
    with TemporaryDirectory() as scratch:
        results = measure(Path(folder), Path(scratch), int(count or usual), more)
    print_table(header, results.items())


if __name__ == "__main__":
    main(*sys.argv[1:])
