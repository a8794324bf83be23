"""The accuracy and calibration of `predict`, and how `search` ranks planted copies.

python benchmarks/predict.py cifar10 FOLDER [OVERRIDE ...]
python benchmarks/predict.py eurosat FOLDER [OVERRIDE ...]

FOLDER has train/ and test/ class folders. The encoder is a pretrained ResNet-18 at 64 px.
"""

import csv
import json
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from measuring import print_table
from PIL import Image

from contrastive.cli.main import main as contrastive

COPIES, BINS = 50, 10
SETS = {"cifar10": ("CIFAR-10", 100), "eurosat": ("EuroSAT", None)}  # with the images of a class
ENCODER = ["encoder=timm", "encoder.name=resnet18.a1_in1k", "encoder.pretrained=true"]
QUIET = ["logger=none", "evaluation.baselines=false", "monitor.pictures=false"]


def run(*words: str) -> None:
    if contrastive(words) != 0:
        raise SystemExit(f"This failed: {' '.join(words)}")


def rows_of(file: Path) -> list[dict[str, str]]:
    with file.open(newline="") as opened:
        return list(csv.DictReader(opened))


def labels(data: Path, out: Path) -> dict[str, str]:
    images = ["data=folder", f"data.root={data}/test"]
    run("predict", f"checkpoint={out}/probed", *images, f"output={out}/labels.csv")
    rows = rows_of(out / "labels.csv")
    right = np.array([row["path"].split("/")[0] == row["label"] for row in rows])
    confidence = np.array([float(row["confidence"]) for row in rows])
    bins = np.minimum(confidence * BINS, BINS - 1).astype(int)
    error = np.abs(np.bincount(bins, confidence - right)).sum() / len(rows)
    probed = json.loads((out / "probed" / "summary.json").read_text())["linear_top1"]
    figures = {
        "Accuracy of the probe": probed,
        "Of `predict`": right.mean(),
        "Mean confidence": confidence.mean(),
        "Calibration error": error,
    }
    return {name: f"{figure:.1%}" for name, figure in figures.items()}


def duplicates(data: Path, out: Path) -> dict[str, object]:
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
    run("search", f"input={features}", f"query={features}", "top=2", f"output={out}/hits.csv")
    hits = {(row["match"], row["query"]) for row in rows_of(out / "hits.csv")}
    found: dict[str, object] = {"Nearest to their original": len(planted & hits)}
    lists = {
        f"In the {COPIES} and the {4 * COPIES} closest pairs": "nearest_only=false",
        "The same with `nearest_only=true`": "nearest_only=true",
    }
    for name, setting in lists.items():
        run("search", f"input={features}", setting, f"output={out}/pairs.csv")
        pairs = [(row["query"], row["match"]) for row in rows_of(out / "pairs.csv")]
        found[name] = ", ".join(str(len(planted & set(pairs[:n]))) for n in (COPIES, 4 * COPIES))
    return found


def main(work: str, folder: str, *overrides: str) -> None:
    name, count = SETS[work]
    with TemporaryDirectory() as scratch:
        out, data = Path(scratch), Path(scratch, "data")
        for source in (path for path in Path(folder).glob("*/*") if path.is_dir()):
            (copy := data / source.relative_to(folder)).mkdir(parents=True)
            for file in sorted(source.iterdir())[:count]:
                shutil.copy(file, copy)
        images = "data=folder", f"data.root={data}", "data.image_size=64"
        run("probe", *images, *ENCODER, *QUIET, *overrides, f"run_dir={out}/probed")
        for title, row in (("Labels", labels(data, out)), ("Copies", duplicates(data, out))):
            print_table([title, *row], [[name, *row.values()]])


if __name__ == "__main__":
    main(*sys.argv[1:])
