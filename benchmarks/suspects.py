"""How many of 40 flipped labels head the list of suspects, beside logistic regression's list.

python benchmarks/suspects.py DIR

DIR has class folders of 64 px images in train/.
"""

import sys
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import numpy as np
import torch
from measuring import print_table
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import scale

from contrastive.cli.main import main as contrastive
from contrastive.evaluation.linear import Labelled
from contrastive.evaluation.suspects import suspect_labels

FLIPS, DRAWS, PENALTIES = 40, 5, (0.001, 0.01, 0.1)
ENCODER = ["encoder=timm", "encoder.name=resnet18.a1_in1k", "encoder.pretrained=true"]


def main(folder: str) -> None:
    with TemporaryDirectory() as scratch:
        file = Path(scratch, "features.npz")
        data = ["data=folder", f"data.root={folder}/train", "data.image_size=64"]
        if contrastive(["embed", *ENCODER, *data, f"output={file}"]) != 0:
            raise SystemExit(1)
        x, true = (np.load(file)[name] for name in ("embeddings", "labels"))
    classes, found = int(true.max()) + 1, {}
    for draw in range(DRAWS):
        random, y = np.random.default_rng(draw), true.copy()
        flipped = random.choice(len(y), FLIPS, replace=False)
        y[flipped] = (y[flipped] + random.integers(1, classes, FLIPS)) % classes
        features = Labelled(torch.from_numpy(x), torch.from_numpy(y))
        lists = {"ours": suspect_labels(features, classes, torch.device("cpu")).rows.numpy()}
        for c in PENALTIES:
            model = LogisticRegression(C=c, max_iter=300)
            p = cross_val_predict(model, scale(x), y, cv=5, method="predict_proba")
            lists[f"C={c}"] = p[np.arange(len(y)), y].argsort()
        for name, rows in lists.items():
            found.setdefault(name, []).append(int(np.isin(rows[:FLIPS], flipped).sum()))
    ours, peer = found.pop("ours"), max(found.values(), key=fmean)
    rows = {"`suspect_labels.csv`": ours, "scikit-learn's logistic regression": peer}
    print_table(
        ["List", "Found"],
        ([name, f"{fmean(n):.1f} ({min(n)} to {max(n)})"] for name, n in rows.items()),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
