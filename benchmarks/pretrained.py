"""What training without labels does to a pretrained encoder, with the default settings.

python benchmarks/pretrained.py eurosat EUROSAT_FOLDER [OVERRIDE ...]
python benchmarks/pretrained.py photos CIFAR10_FOLDER [OVERRIDE ...]

Each folder holds train/CLASS/ and test/CLASS/. `eurosat` is a new domain, where there is much to
gain. `photos` is 300 images that the start handles well already, where there is much to lose.
The figures are test accuracies of the last weights.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from measuring import train
from PIL import Image

from contrastive.evaluation.scores import ACCURACIES

RESNET = ["encoder=timm", "encoder.name=resnet18.a1_in1k", "encoder.pretrained=true"]
COMMON = ["data=folder", "epochs=10", "logger=none", "monitor.pictures=false"]
CLASSES, PHOTO_SIZE, IMAGES = ("automobile", "frog", "horse"), 96, {"train": 100, "test": 200}


def enlarge_some(cifar: Path, folder: Path) -> None:
    for split, count in IMAGES.items():
        for name in CLASSES:
            (folder / split / name).mkdir(parents=True)
            for file in sorted((cifar / split / name).iterdir())[:count]:
                image = Image.open(file).resize((PHOTO_SIZE, PHOTO_SIZE), Image.Resampling.BICUBIC)
                image.save(folder / split / name / f"{file.stem}.png")


def show(seed: int, summary: dict[str, Any]) -> None:
    start, best = summary["baselines"]["untrained"], summary["best"]
    for name in ACCURACIES:
        before, after = 100 * start[name], 100 * summary[name]
        print(f"seed {seed}  {name:15} {before:5.1f} -> {after:5.1f}  {after - before:+5.1f}")
    print(
        f"seed {seed}  best by validation: step {best['step']} of {summary['steps']}; "
        f"{summary['wall_seconds']:.0f} s in all"
    )


def main(work: str, root: str, *overrides: str) -> None:
    encoder = [] if any(text.startswith("encoder=") for text in overrides) else RESNET
    with TemporaryDirectory() as folder:
        seeds, size = {"eurosat": ([0], 64), "photos": ([0, 1, 2], PHOTO_SIZE)}[work]
        if work == "photos":
            enlarge_some(Path(root), Path(folder))
            root = folder
        settings = [*COMMON, *encoder, f"data.root={root}", f"data.image_size={size}"]
        for seed in seeds:
            show(seed, train(*settings, f"seed={seed}", *overrides))


if __name__ == "__main__":
    main(*sys.argv[1:])
