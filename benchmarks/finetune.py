"""`contrastive finetune` of a pretrained ResNet-18 on EuroSAT at 64 px, beside its linear probe.

python benchmarks/finetune.py FOLDER [KEY=VALUE ...]    # train/ and test/ class folders
"""

import json
import sys
from pathlib import Path
from statistics import fmean, stdev
from tempfile import TemporaryDirectory

from measuring import UNWATCHED, print_table

from contrastive.cli.main import main

START = ["encoder=timm", "encoder.name=resnet18.a1_in1k", "encoder.pretrained=true"]
SEEDS = range(3)


def accuracies(folder: str, *overrides: str) -> tuple[float, float]:
    """With the encoder frozen, and fine-tuned."""
    with TemporaryDirectory() as run:
        data = ["data=folder", f"data.root={folder}", "data.image_size=64"]
        assert main(["finetune", *START, *data, *UNWATCHED, *overrides, f"run_dir={run}"]) == 0
        summary = json.loads(Path(run, "summary.json").read_text())
    return 100 * summary["baselines"]["frozen"]["finetuned_top1"], 100 * summary["finetuned_top1"]


if __name__ == "__main__":
    runs = [accuracies(*sys.argv[1:], f"seed={seed}") for seed in SEEDS]
    cells = [f"{fmean(each):.1f} ± {stdev(each):.1f}" for each in zip(*runs, strict=True)]
    print_table(["Test accuracy, %", "Linear probe", "Fine-tuned"], [["EuroSAT", *cells]])
