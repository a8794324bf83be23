"""A MkDocs hook that makes the reference pages from the code and the configs.

It also brings in README.md and CONTRIBUTING.md, which live outside docs/.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import yaml

from contrastive.cli.help import COMMANDS, RECIPE, groups_of, settings_of
from contrastive.recipe import Recipe

ROOT = Path(__file__).parents[1]
CONF = ROOT / "conf"

# What users are meant to call. A class shows its constructor, and only the members named here.
PUBLIC = {
    "contrastive": """ContrastiveModule ContrastiveModule.extra_losses ImageDataModule
        TableDataModule TableDataModule.training_items PairDataModule PairDataModule.training_items
        Teacher load_encoder InfoNCE NCE Head Head.forward Head.loss Head.paired Head.solve Modality
        Modality.recognise Modality.item Modality.steps Modality.collate Modality.encoder
        Modality.contents Modality.copies Modality.warnings Modality.raw_features Modality.baselines
        Modality.layers Modality.column Modality.pictures Modality.views_pictures
        Modality.thumbnail""",
    "contrastive.augment": """Views ItemViews Operation Operation.apply ResizedCrop CenterCrop Flip
        QuarterTurn Affine ColorJitter Grayscale GaussianBlur GaussianNoise Solarize Erase
        Corruption TimeCrop Jitter BandWarp Equalizer BackgroundNoise Microphone""",
    "contrastive.data": """load_data Folder Shards TorchDataset Catalogue Catalogue.read Batch
        DataModule read_image BadCell""",
    "contrastive.density": """NCEDensity NCEDensity.fit NCEDensity.score_samples NCEDensity.save
        NCEDensity.load MLPEnergy GaussianEnergy mixture_noise gaussian_noise nce_loss FitCheck
        FitWarning""",
    "contrastive.devices": "to_device",
    "contrastive.encoders": """small_cnn plain_cnn from_torchvision from_timm from_transformers
        Encoder
        Encoder.adapt Encoder.tune PixelFormat text_encoder static_encoder VectorEncoder
        VectorEncoder.standardizing RowEncoder RowEncoder.fitted IdEncoder IdListEncoder
        hybrid_encoder SeriesEncoder SeriesEncoder.fitted AudioEncoder speech_encoder
        ItemEncoder MLP Tower
        with_pca""",
    "contrastive.evaluation": """linear_probe knn_probe few_shot_probe retrieval_metrics
        label_retrieval""",
    "contrastive.evaluation.mining": "mine_negatives",
    "contrastive.heads": """Decoupled Debiased Sigmoid NegativeSampling CoSENT BYOLLoss VICRegLoss
        Problem Problem.with_hard_negatives paired_problem Rows Rows.cat Rows.tag masked_logsumexp
        masked_mean masked_sum""",
    "contrastive.methods": "Pairing AllViews QueryKey NearestNeighbour OwnBankRow Paired Outputs",
    "contrastive.noise": "InBatch Queue Bank Noise Noise.allocate Noise.store Noise.supply",
    "contrastive.precision": "auto_precision",
    "contrastive.predict": "load_classifier Classifier Classifier.predict Predictions",
    "contrastive.search": "read_embeddings Embeddings Embeddings.name nearest closest_pairs",
    "contrastive.seeds": "derive_seed",
    "contrastive.training.callbacks": """PeriodicCheckpoint BestCheckpoint StopOnSignal NaNGuard
        TF32 CompileEncoders AutoMicroBatch SpeedMonitor Diagnostics FinalEvaluation HealthWarnings
        RunRecorder Report""",
    "contrastive.training.muon": "Muon",
    "contrastive.training.optimizers": "LARS WarmupCosine",
    "contrastive.training.sparse": "RowAdagrad",
}


def recipe_keys() -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """For each key under `recipe`: the configs that read it, and those that set it."""
    readers, setters = defaultdict(list), defaultdict(list)
    for path in sorted(CONF.rglob("*.yaml")):
        name, text = path.relative_to(CONF).with_suffix("").as_posix(), path.read_text()
        for key in dict.fromkeys(re.findall(r"(?m)^[^#]*?\{recipe\.([a-z_]+)", text)):
            readers[key].append(name)
        for key in (yaml.safe_load(text) or {}).get("recipe", {}):
            setters[key].append(name)
    return readers, setters


def python_page() -> Iterator[str]:
    yield "# Python reference\n\nImport each name from the module of its section."
    for module, listed in PUBLIC.items():
        yield f"## {module}"
        names = listed.split()
        for name in (name for name in names if "." not in name):
            members = [one.partition(".")[2] for one in names if one.startswith(f"{name}.")]
            source = resolve_name(f"{module}:{name}").__module__  # some are exported lazily
            options = {"members": members or False, "inherited_members": members}
            yield f"::: {source}.{name}\n    options: {json.dumps(options)}"


def commands_page() -> Iterator[str]:
    yield "# Commands\n\nThe config groups and keys that each command reads, as in its `--help`."
    yield f"The [config reference](config.md) has the keys of each option. {RECIPE}"
    for name, command in COMMANDS.items():
        yield f"## {name}\n\n{command.purpose}: `contrastive {name} {command.example}`"
        groups = groups_of(name).items()
        rows = [f"| `{group}` | | One of {', '.join(options)} |" for group, options in groups]
        rows += [
            f"| `{key}` | `{value}` | {meaning} |" for key, value, meaning in settings_of(name)
        ]
        if rows:
            yield "\n".join(["| Key | Default | Meaning |", "| --- | --- | --- |", *rows])


def config_page() -> Iterator[str]:
    yield "# Config reference\n\nThe options of each config group, with their keys and defaults."
    yield (
        "`${recipe.KEY}` is the [recipe's](recipe.md) value, and `${default:}` the default in the "
        "[signature](python.md) of the `_target_`. `--explain` prints both."
    )
    groups = defaultdict(list)
    for path in sorted(CONF.glob("*/*.yaml")):
        groups[path.parent.name].append(path)
    for group, paths in sorted(groups.items()):
        yield f"## {group}"
        for path in paths:
            is_option = not path.stem.startswith("_")
            yield f"### `{group}={path.stem}`" if is_option else f"### `{path.name}`"
            yield f"```yaml\n{path.read_text()}```"


def recipe_page() -> Iterator[str]:
    yield "# Recipe keys"
    yield (
        "The base value of each key, which the [layers](../configuration.md#where-defaults-come-"
        "from) of a kind, a data set, a method or an experiment may change."
    )
    readers, setters = recipe_keys()
    rows = (
        f"| `{key}` | `{value}` | {', '.join(readers[key])} | {', '.join(setters[key])} |"
        for key, value in asdict(Recipe()).items()
    )
    yield "\n".join(["| Key | Base | Read by | Set by |", "| --- | --- | --- | --- |", *rows])


def on_files(files: Any, config: Any) -> Any:
    from mkdocs.structure.files import File

    pages = {
        "reference/python.md": "\n\n".join(python_page()),
        "reference/commands.md": "\n\n".join(commands_page()),
        "reference/config.md": "\n\n".join(config_page()),
        "reference/recipe.md": "\n\n".join(recipe_page()),
    }
    for page, source in {"index.md": "README.md", "contributing.md": "CONTRIBUTING.md"}.items():
        text = (ROOT / source).read_text()
        pages[page] = text.replace("](docs/", "](").replace("](CONTRIBUTING", "](contributing")
    for page, content in pages.items():
        files.append(File.generated(config, page, content=content))
    return files
