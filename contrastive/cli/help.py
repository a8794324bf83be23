"""What `--help` prints, and where the built-in configs are."""

import textwrap
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple, cast

import yaml

_PACKAGE = Path(__file__).parents[1]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


class Setting(NamedTuple):
    key: str
    default: str  # as the file spells it
    meaning: str


class Command(NamedTuple):
    purpose: str
    example: str
    reads: str = ""  # config groups, keys, and sections of keys; any other is refused


_MODEL = "checkpoint model tower prompts encoder"
_DEVICE = "trainer.accelerator micro_batch_size"
_SPLITS = "data recorded_splits"
_TOWERS = "query_encoder key_encoder share_towers"
_RUN = "run_dir logger objective seed"
MORE_PROBES = "evaluation.layers evaluation.shots evaluation.knn evaluation.probe"
_PROBES = f"augment evaluation.baselines evaluation.suspect_labels {MORE_PROBES} monitor.pictures"
_FITTING = (
    "augment optimizer schedule epochs batch_size samples_per_class micro_batch_size compile tf32 "
    f"trainer callbacks monitor {_RUN} resume checkpoint_minutes plugins"
)
COMMANDS = {
    "train": Command(
        "Train an encoder and evaluate it",
        "data=folder data.root=~/photos encoder=resnet18",
        f"experiment method module head noise {_SPLITS} init_from model prompts encoder "
        f"{_TOWERS} projector widths teacher distillation neighbours {_FITTING} "
        "evaluation.baselines "
        f"evaluation.answers_removed {MORE_PROBES}",
    ),
    "resume": Command("Continue a run, with its own settings", "RUN epochs=200"),
    "probe": Command(
        "Evaluate an encoder with linear and kNN probes",
        "checkpoint=RUN data=folder data.root=DIR",
        f"{_MODEL} pca {_SPLITS} {_PROBES} {_RUN} {_DEVICE} plugins",
    ),
    "evaluate": Command(
        "Score a model on pairs or labels, without training",
        "model=NAME data=beir data.root=DIR",
        f"{_MODEL} {_TOWERS} {_SPLITS} all_rows pca widths evaluation.answers_removed "
        f"{_PROBES} {_RUN} {_DEVICE} plugins",
    ),
    "mine": Command(
        "Find hard negatives for pairs",
        "checkpoint=RUN negatives=5 output=mined.jsonl",
        f"checkpoint model prompts {_TOWERS} {_SPLITS} negatives margin output {_DEVICE} plugins",
    ),
    "finetune": Command(
        "Train an encoder and a classifier on labels",
        "checkpoint=RUN data=folder data.root=DIR labels_per_class=0.1",
        f"{_MODEL} {_SPLITS} labels_per_class {_FITTING} evaluation.baselines",
    ),
    "views": Command(
        "Preview the augmentations",
        "data=folder data.root=DIR output=views.png",
        "experiment data encoder augment output seed plugins",
    ),
    "embed": Command(
        "Save embeddings",
        "checkpoint=RUN data=folder data.root=DIR output=features.npz",
        f"{_MODEL} data output width seed {_DEVICE} plugins",
    ),
    "predict": Command(
        "Label new items",
        "checkpoint=PROBED data=folder data.root=DIR output=labels.csv",
        f"{_MODEL} data classes template output {_DEVICE} plugins",
    ),
    "search": Command(
        "Find similar items or, without a query, duplicates",
        "input=features.npz checkpoint=RUN query=FILE_OR_TEXT output=hits.csv",
        f"input query top min_similarity min_probability nearest_only check_encoder output "
        f"{_MODEL} seed data.image_size data.channels data.range data.page data.channel_axis "
        f"{_DEVICE} plugins "
        "data.encoding data.passage",
    ),
    "recommend": Command(
        "List each user's best unseen items",
        "checkpoint=RUN top=10 output=recommendations.csv",
        "checkpoint data top output trainer.accelerator plugins",
    ),
    "export": Command(
        "Save weights as .safetensors or .onnx",
        "checkpoint=RUN output=encoder.safetensors",
        f"{_MODEL} output width int8 pca {_SPLITS} {_TOWERS} {_DEVICE} plugins",
    ),
    "density": Command(
        "Find outliers by density estimation",
        "input=features.npz",
        "input model run_dir logger seed energy density_noise k whiten dimensions polar held_out "
        "batch_size lr max_steps patience accelerator check_encoder",
    ),
    "report": Command("Report on a run, or compare all the runs in a folder", "DIR [--watch]"),
}
RECIPE = "RECIPE depends on the data, the encoder and the experiment: see --explain."
SWEEP_FLAG = "  -m, --multirun      sweep over values with commas: -m seed=0,1,2"
FLAGS = """Flags:
  --config-dir DIR    look for configs in DIR first
  --config-path DIR --config-name NAME
                      start from DIR/NAME.yaml, such as a run's config.yaml
  --explain           print each setting, with the layer that set it, and stop
  --cfg job           print the settings as YAML, and stop"""
RESUME_FLAGS = """KEY=VALUE changes a key of `train`: epochs, or one that does not affect learning.

Flags:
  --trust             let the run import the classes that it names, such as your own
  --config-dir DIR    allow the classes that the configs in DIR name"""


def options_of(group: str) -> list[str]:
    return sorted(path.stem for path in (CONF / group).glob("[!_]*.yaml"))


def groups_of(command: str) -> dict[str, list[str]]:
    """The config groups that a command reads, each with its options."""
    folders = {"query_encoder": "encoder", "key_encoder": "encoder"}
    found = {name: options_of(folders.get(name, name)) for name in COMMANDS[command].reads.split()}
    return {group: options for group, options in found.items() if options}


def settings_of(command: str) -> Iterator[Setting]:
    """The other keys that it reads."""
    if not (names := COMMANDS[command].reads.split()):
        return
    known: dict[str, Setting] = {}
    of_data = [
        *settings_in(CONF / "data/_common.yaml", "data."),
        *settings_in(CONF / "data/pairs.yaml"),
    ]
    for key, default, meaning in (*of_data, *_inherited(command)):
        inherited = known[key].meaning if key in known else ""
        known[key] = Setting(key, "RECIPE" if "${" in default else default, meaning or inherited)
    groups = groups_of(command)
    for name in (name for name in names if name not in groups):
        yield from (entry for key, entry in known.items() if f"{key}.".startswith(f"{name}."))


def settings_in(path: Path, prefix: str = "") -> Iterator[Setting]:
    """Each dotted key of a config, with the comments above and after it, which a parser drops."""
    lines = (text := path.read_text()).splitlines()

    def under(mapping: yaml.MappingNode, prefix: str) -> Iterator[Setting]:
        for name, node in mapping.value:
            if isinstance(node, yaml.MappingNode):
                yield from under(node, f"{prefix}{name.value}.")
            elif not name.value.startswith("_") or prefix == "module.":  # which has no group
                default = text[node.start_mark.index : node.end_mark.index]
                yield Setting(
                    f"{prefix}{name.value}", default, _comment(lines, name.start_mark.line)
                )

    return under(cast(yaml.MappingNode, yaml.compose(text)), prefix)


def _comment(lines: list[str], number: int) -> str:
    above = [*takewhile(lambda line: line.lstrip().startswith("#"), reversed(lines[:number]))]
    return " ".join(line.partition("# ")[2] for line in [*above[::-1], lines[number]]).strip()


def _inherited(config: str) -> Iterator[Setting]:
    """The settings of the configs that this one builds on, and then its own."""
    path = CONF / f"{config}.yaml"
    for parent in yaml.safe_load(path.read_text())["defaults"]:
        if isinstance(parent, str) and parent not in ("_self_", "_recipe"):
            yield from _inherited(parent)
    yield from settings_in(path)


def help_text(command: str | None) -> str:
    lines = [f"usage: contrastive {command or 'COMMAND'} [KEY=VALUE ...]", ""]
    for name, (purpose, example, _) in COMMANDS.items():
        if command in (None, name):
            lines += [f"  {name:<9} {purpose}", f"            contrastive {name} {example}"]
    if command is None:
        lines += ["", "`contrastive COMMAND --help` lists the keys that a command reads."]
    elif groups := groups_of(command):
        lines += ["", "Config groups. Choose with GROUP=OPTION, and adjust with GROUP.KEY=VALUE:"]
        lines += [_entry(group, ", ".join(options)) for group, options in groups.items()]
        settings = list(settings_of(command))
        note = f" {RECIPE}" * any(setting.default == "RECIPE" for setting in settings)
        lines += ["", f"Keys, with their defaults.{note}"]
        lines += [_entry(f"{key}={default}", meaning) for key, default, meaning in settings]
    flags = RESUME_FLAGS if command == "resume" else FLAGS
    if command is None or "run_dir" in COMMANDS[command].reads:  # each job needs a folder
        flags += f"\n{SWEEP_FLAG}"
    return "\n".join(lines if command == "report" else [*lines, "", flags])


def _entry(name: str, text: str) -> str:
    return textwrap.fill(f"{name:<29} {text}", 100, initial_indent="  ", subsequent_indent=" " * 32)
