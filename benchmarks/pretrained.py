"""What training without labels does to a pretrained encoder, with the default settings.

python benchmarks/pretrained.py eurosat EUROSAT_FOLDER [OVERRIDE ...]
python benchmarks/pretrained.py dinov2 EUROSAT_FOLDER [OVERRIDE ...]
python benchmarks/pretrained.py photos CIFAR10_FOLDER [OVERRIDE ...]

Each folder holds train/CLASS/ and test/CLASS/. `eurosat` is a new domain, where there is much to
gain. `photos` is 300 images that the start handles well already, where there is much to lose.
The figures are test accuracies of the last weights, whichever the run would choose.
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from measuring import PROBES, QUIET, print_table, train_in
from PIL import Image

from contrastive.cli.main import main as command

RESNET = ["encoder=timm", "encoder.name=resnet18.a1_in1k", "encoder.pretrained=true"]
DINOV2 = ["encoder=transformers", "encoder.name=facebook/dinov2-small", "epochs=1"]
COMMON = ["data=folder", "epochs=10", *QUIET]
CLASSES, PHOTO_SIZE, IMAGES = ("automobile", "frog", "horse"), 96, {"train": 100, "test": 200}
WORKS = {  # the rows' name, the encoder, the image size and the seeds
    "eurosat": ("EuroSAT", RESNET, 64, [0]),
    "dinov2": ("EuroSAT, DINOv2", DINOV2, 64, [0]),
    "photos": ("Photos", RESNET, PHOTO_SIZE, [0, 1, 2]),
}


def enlarge_some(cifar: Path, folder: Path) -> None:
    for split, count in IMAGES.items():
        for name in CLASSES:
            (folder / split / name).mkdir(parents=True)
            for file in sorted((cifar / split / name).iterdir())[:count]:
                image = Image.open(file).resize((PHOTO_SIZE, PHOTO_SIZE), Image.Resampling.BICUBIC)
                image.save(folder / split / name / f"{file.stem}.png")


def last_weights(*overrides: str) -> dict[str, Any]:
    """A run's summary, with the probes of its last weights."""
    with TemporaryDirectory() as folder:
        run, probed = Path(folder, "run"), Path(folder, "probed")
        summary = train_in(run, *overrides)
        if summary["weights"]["chosen"] != "last":
            last = f"checkpoint={run / 'checkpoints' / 'last.ckpt'}"
            assert command(["probe", last, *QUIET, f"run_dir={probed}"]) == 0
            scores = json.loads((probed / "summary.json").read_text())
            summary |= {probe: scores[probe] for probe in PROBES.values()}
        return summary


def adapted(runs: list[dict[str, Any]], probe: str) -> str:
    """Each seed's accuracy or, if there is only one, its gain too."""
    gain = runs[0][probe] - runs[0]["baselines"]["untrained"][probe]
    accuracies = ", ".join(f"{100 * run[probe]:.1f}" for run in runs)
    return accuracies if len(runs) > 1 else f"{accuracies} ({100 * gain:+.1f})"


def main(work: str, root: str, *overrides: str) -> None:
    name, encoder, size, seeds = WORKS[work]
    if any(text.startswith("encoder=") for text in overrides):
        encoder = []
    with TemporaryDirectory() as folder:
        if work == "photos":
            enlarge_some(Path(root), Path(folder))
            root = folder
        settings = [*COMMON, *encoder, f"data.root={root}", f"data.image_size={size}"]
        runs = [last_weights(*settings, f"seed={seed}", *overrides) for seed in seeds]
    for run in runs:
        print(f"Chosen by validation: step {run['weights']['step']} of {run['steps']}")
    start = runs[0]["baselines"]["untrained"]
    rows = [
        [f"{name}, pretrained", *(f"{100 * start[probe]:.1f}" for probe in PROBES.values())],
        [f"{name}, adapted", *(adapted(runs, probe) for probe in PROBES.values())],
    ]
    print_table(["Test accuracy, %", *PROBES], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
