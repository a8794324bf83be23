"""What `--help` prints, and where the built-in configs are."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"

COMMANDS = {
    "train": (
        "Train an encoder and evaluate it",
        "data=folder data.root=~/photos encoder=resnet18",
    ),
    "resume": ("Continue a run, with its own settings", "RUN epochs=200"),
    "probe": (
        "Evaluate an encoder with linear and kNN probes",
        "checkpoint=RUN data=folder data.root=DIR",
    ),
    "evaluate": (
        "Score a model on pairs or labels, without training",
        "model=NAME data=beir data.root=DIR",
    ),
    "mine": ("Find hard negatives for pairs", "checkpoint=RUN negatives=5 output=mined.jsonl"),
    "finetune": (
        "Train an encoder and a classifier on labels",
        "checkpoint=RUN data=folder data.root=DIR labels_per_class=0.1",
    ),
    "views": ("Preview the augmentations", "data=folder data.root=DIR output=views.png"),
    "embed": ("Save embeddings", "checkpoint=RUN data=folder data.root=DIR output=features.npz"),
    "predict": (
        "Label new items",
        "checkpoint=PROBED data=folder data.root=DIR output=labels.csv",
    ),
    "search": (
        "Find similar items or, without a query, duplicates",
        "input=features.npz checkpoint=RUN query=FILE_OR_TEXT output=hits.csv",
    ),
    "recommend": (
        "List each user's best unseen items",
        "checkpoint=RUN top=10 output=recommendations.csv",
    ),
    "export": (
        "Save weights as .safetensors or .onnx",
        "checkpoint=RUN output=encoder.safetensors",
    ),
    "density": ("Find outliers by density estimation", "input=features.npz"),
    "report": ("Report on a run, or compare all the runs in a folder", "DIR"),
}
GROUPS = (
    "method",
    "head",
    "noise",
    "data",
    "encoder",
    "augment",
    "optimizer",
    "logger",
    "callbacks",
    "experiment",
)
FLAGS = """Flags:
  -m, --multirun      sweep over values with commas: -m head=nce,infonce
  --config-dir DIR    look for configs in DIR first
  --config-path DIR --config-name NAME
                      start from DIR/NAME.yaml, such as a run's config.yaml
  --cfg job           print every setting, and stop"""
RESUME_FLAGS = """Flags:
  --trust             let the run import the classes that it names, such as your own
  --config-dir DIR    allow the classes that the configs in DIR name"""


def options_of(group: str) -> list[str]:
    return sorted(path.stem for path in (CONF / group).glob("[!_]*.yaml"))


def help_text(command: str | None) -> str:
    lines = [f"usage: contrastive {command or 'COMMAND'} [KEY=VALUE ...]", ""]
    for name, (purpose, example) in COMMANDS.items():
        if command in (None, name):
            lines += [f"  {name:<9} {purpose}", f"            contrastive {name} {example}"]
    if command in (None, "train"):
        lines += [
            "",
            "Config groups. Choose as in head=nce, and adjust as in head.temperature=0.1:",
        ]
        for group in GROUPS:
            lines.append(f"  {group:<11} {', '.join(options_of(group))}")
        lines += [
            "",
            "Also: epochs, batch_size, micro_batch_size, seed, run_dir, resume, init_from,",
        ]
        lines += ["objective, and Lightning's flags as in trainer.devices=2."]
    flags = RESUME_FLAGS if command == "resume" else FLAGS
    return "\n".join(lines if command == "report" else [*lines, "", flags])
