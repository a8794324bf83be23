"""`contrastive finetune` of a pretrained ResNet-18 on EuroSAT at 64 px, beside its linear probe.

python benchmarks/finetune.py FOLDER [KEY=VALUE ...]    # train/ and test/ class folders
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from measuring import UNWATCHED, print_table

from contrastive.cli.main import main

START = ["encoder=timm", "encoder.name=resnet18.a1_in1k", "encoder.pretrained=true"]

if __name__ == "__main__":
    folder, *overrides = sys.argv[1:]
    with TemporaryDirectory() as run:
        data = ["data=folder", f"data.root={folder}", "data.image_size=64"]
        assert main(["finetune", *START, *data, *UNWATCHED, *overrides, f"run_dir={run}"]) == 0
        summary = json.loads(Path(run, "summary.json").read_text())
    title = f"`{' '.join(overrides)}`" if overrides else "The defaults"
    cells = (
        f"{100 * one['finetuned_top1']:.1f}" for one in (summary["baselines"]["frozen"], summary)
    )
    print_table(["Test accuracy, %", "Linear probe", "Fine-tuned"], [[title, *cells]])
