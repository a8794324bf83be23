"""`experiment=clip` on UCM captions: the mean recall of SigLIP, before and after.

python benchmarks/clip.py FOLDER [EVERY [OVERRIDE ...]]

FOLDER is as for ucm.py. With EVERY, only one training and validation image in so many is used.
The rate is chosen on the validation pairs, and only that run is scored on the test split.
"""

import csv
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from measuring import UNWATCHED, print_table
from torch import nn
from ucm import mean_recall

from contrastive import load_encoder
from contrastive.cli.main import main as command
from contrastive.data import read_image

RATES = (3e-5, 3e-4)


def read(file: Path, every: int = 1) -> list[dict[str, str]]:
    rows = list(csv.DictReader(file.open(newline="")))
    kept = set(sorted({row["image"] for row in rows})[::every])
    return [row for row in rows if row["image"] in kept]


@torch.no_grad()
def report(run: Path, folder: Path) -> None:
    rows, (query, key) = (
        read(folder / "test.csv"),
        (load_encoder(run, tower=t) for t in ("query", "key")),
    )
    paths, texts = (sorted({row[column] for row in rows}) for column in ("image", "caption"))
    images = torch.cat([query.encoder([read_image(folder / path)]) for path in paths])
    captions = torch.cat([key.encoder(texts[i : i + 16]) for i in range(0, len(texts), 16)])
    captions = captions[[texts.index(row["caption"]) for row in rows]]
    owners = torch.tensor([paths.index(row["image"]) for row in rows])
    maps = {
        "SigLIP, zero-shot": [nn.Identity()] * 2,
        "`experiment=clip`": [query.projector, key.projector],
    }
    recalls = (mean_recall(left(images), right(captions), owners) for left, right in maps.values())
    rows = [[name, f"{recall:.1f}"] for name, recall in zip(maps, recalls, strict=True)]
    print_table(["UCM captions, test split", "Mean recall"], rows)


def main(given: str, every: str = "1", *more: str) -> None:
    folder, found = Path(given), {}
    with TemporaryDirectory() as name:
        scratch = Path(name)
        # The validation pairs stand in as the test split, so that no run sees the real one.
        for split, file in (("train", "train"), ("val", "val"), ("test", "val")):
            rows = read(folder / f"{file}.csv", int(every))
            (scratch / f"{split}.jsonl").write_text("".join(json.dumps(r) + "\n" for r in rows))
        data = [f"data.root={scratch}", f"data.image_dir={folder}", "data.cache=disk"]
        data += ["experiment=clip", "data.query=image", "data.key=caption", *UNWATCHED, *more]
        for rate in RATES:
            run = scratch / f"run{rate}"
            assert command(["train", *data, f"optimizer.lr={rate}", f"run_dir={run}"]) == 0
            summary = json.loads((run / "summary.json").read_text())
            found[run], start = (
                results["validation"]["ndcg_at_10"]
                for results in (summary, summary["baselines"]["untrained"])
            )
            print(
                f"rate {rate}: validation nDCG@10 from {start:.3f} to {found[run]:.3f}", flush=True
            )
        report(max(found, key=found.__getitem__), folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
