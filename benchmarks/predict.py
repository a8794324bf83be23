"""The accuracy and calibration of `predict`, and how `search` ranks planted copies.

python benchmarks/predict.py cifar10 FOLDER [OVERRIDE ...]
python benchmarks/predict.py eurosat FOLDER [OVERRIDE ...]

FOLDER has train/ and test/ class folders. The encoder is a pretrained ResNet-18 at 64 px.
"""

import csv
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
    figures = {
        "Accuracy": right.mean(),
        "Mean confidence": confidence.mean(),
        "Calibration error": error,
    }
    return {name: f"{figure:.1%}" for name, figure in figures.items()}


def duplicates(data: Path, out: Path) -> dict[str, int]:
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
    found = {}
    lists = {"Copies found": "nearest_only=false", "With `nearest_only=true`": "nearest_only=true"}
    for name, setting in lists.items():
        run("search", f"input={features}", setting, f"top={4 * COPIES}", f"output={out}/pairs.csv")
        pairs = [(row["query"], row["match"]) for row in rows_of(out / "pairs.csv")]
        found[name] = len(planted & set(pairs))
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
        row = labels(data, out) | duplicates(data, out)
        print_table(["Data", *row], [[name, *row.values()]])


if __name__ == "__main__":
    main(*sys.argv[1:])
