"""The accuracy and calibration of `predict`, and how `search` ranks planted copies.

python benchmarks/predict.py DIR OUT [OVERRIDE ...]

DIR has train/ and test/ class folders. The overrides name the encoder, as for `contrastive probe`.
OUT receives the run, the tables and the pages.
"""

import csv
import json
import shutil
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from contrastive.cli.main import main as contrastive

COPIES, BINS = 50, 10


def run(*words: str) -> None:
    if contrastive(words) != 0:
        raise SystemExit(f"This failed: {' '.join(words)}")


def rows_of(file: Path) -> list[dict[str, str]]:
    with file.open(newline="") as opened:
        return list(csv.DictReader(opened))


def labels(data: Path, out: Path) -> None:
    images = ["data=folder", f"data.root={data}/test"]
    run("predict", f"checkpoint={out}/probed", *images, f"output={out}/labels.csv")
    rows = rows_of(out / "labels.csv")
    right = np.array([row["path"].split("/")[0] == row["label"] for row in rows])
    confidence = np.array([float(row["confidence"]) for row in rows])
    bins = np.minimum(confidence * BINS, BINS - 1).astype(int)
    error = np.abs(np.bincount(bins, confidence - right)).sum() / len(rows)
    probed = json.loads((out / "probed" / "summary.json").read_text())["linear_top1"]
    print(f"Accuracy: predict {right.mean():.2%}, the probe {probed:.2%}")
    print(f"Mean confidence {confidence.mean():.1%}, expected calibration error {error:.1%}")


def duplicates(data: Path, out: Path) -> None:
    """Copies are at 0.75 to 2 times the size, as JPEG of quality 70 to 95."""
    photos = shutil.copytree(data / "test", out / "photos", dirs_exist_ok=True)
    files = sorted(path.relative_to(data / "test") for path in data.glob("test/*/*"))
    random, planted = np.random.default_rng(0), set()
    for file in files[:: len(files) // COPIES][:COPIES]:
        image, copy = Image.open(photos / file).convert("RGB"), f"{file.as_posix()}.copy.jpg"
        scale, quality = random.uniform(0.75, 2), int(random.integers(70, 96))
        image = image.resize([round(scale * side) for side in image.size])
        image.save(photos / copy, quality=quality)
        planted.add((file.as_posix(), copy))
    encoder, features = f"checkpoint={out}/probed", f"{out}/features.npz"
    run("embed", encoder, "data=folder", f"data.root={photos}", f"output={features}")
    for setting in ("nearest_only=false", "nearest_only=true"):
        run("search", f"input={features}", setting, f"output={out}/pairs.csv")
        pairs = [(row["query"], row["match"]) for row in rows_of(out / "pairs.csv")]
        found = {top: len(planted & set(pairs[:top])) for top in (COPIES, 4 * COPIES)}
        print(f"{setting}: copies among the first so many pairs: {found}")
    run("search", f"input={features}", f"query={features}", "top=2", f"output={out}/hits.csv")
    hits = {(row["match"], row["query"]) for row in rows_of(out / "hits.csv")}
    print(f"{len(planted & hits)} of {COPIES} copies have their original as the nearest image")


if __name__ == "__main__":
    data, out = map(Path, sys.argv[1:3])
    quiet = ["logger=none", "evaluation.baselines=false", "monitor.pictures=false"]
    run("probe", "data=folder", f"data.root={data}", *sys.argv[3:], *quiet, f"run_dir={out}/probed")
    labels(data, out)
    duplicates(data, out)
