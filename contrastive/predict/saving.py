"""A run's probe.safetensors: an export of the encoder, with the linear probe added.

It holds only tensors and JSON, so loading it runs no code.
"""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import nn

from contrastive.data.splits.recorded import read_record, trained_on
from contrastive.errors import UserError
from contrastive.evaluation.linear import Linear
from contrastive.models.export import PROBE_KEYS, export_contents
from contrastive.models.loading import load_encoder
from contrastive.predict.classifier import Classifier
from contrastive.runs.checkpoints import PROBE_FILE, check_version, find_checkpoint, run_of
from contrastive.runtime.files import atomic_write

PROBE_VERSION = 3  # which has a `task`. Version 2 needs no `stored_size`
METADATA_KEY = "probe"
FITTED_KEY = PROBE_KEYS + "fitted"


def save_classifier(classifier: Classifier, path: Path) -> None:
    tensors, metadata = export_contents(classifier.encoder)
    for name, tensor in classifier.linear._asdict().items():
        tensors[PROBE_KEYS + name] = tensor.cpu().clone(memory_format=torch.contiguous_format)
    if classifier.fitted is not None:
        tensors[FITTED_KEY] = classifier.fitted
    described: dict[str, object] = {
        "format_version": 1 if classifier.stored_size else 2,
        "stored_size": classifier.stored_size,
        "temperature": classifier.temperature,
        "calibration_images": classifier.calibration_images,
        "classes": classifier.classes,
    }
    if classifier.task != "classification":  # whose outputs earlier readers would take for logits
        described |= {"format_version": PROBE_VERSION, "task": classifier.task}
    with atomic_write(path) as file:
        file.write(save(tensors, metadata | {METADATA_KEY: json.dumps(described)}))


def load_classifier(path: str | os.PathLike[str], backbone: nn.Module | None = None) -> Classifier:
    """The classifier that `train` or `probe` saved, on the CPU.

    Args:
        path: the run's folder, or its probe.safetensors.
        backbone: your own architecture, if the run used one. It receives the weights.
    """
    file = find_probe(path)
    return read_classifier(file, lambda: load_encoder(file, backbone))


def read_classifier(file: Path, encoder: Callable[[], Any]) -> Classifier:
    """`encoder` loads the file's encoder, and is called once the rest is known to be sound."""
    try:
        with safe_open(file, "pt") as saved:
            if METADATA_KEY not in (metadata := saved.metadata() or {}):
                raise _no_probe(file)
            described = json.loads(metadata[METADATA_KEY])
            check_version(described["format_version"], PROBE_VERSION, file)
            # Copies, since the file may be replaced while they are in use.
            linear = Linear(*(saved.get_tensor(PROBE_KEYS + key).clone() for key in Linear._fields))
            if FITTED_KEY in saved.keys():  # noqa: SIM118
                fitted = saved.get_tensor(FITTED_KEY).clone()
            else:  # the run's record also has those that it trained on without a label
                fitted = torch.tensor(trained_on(read_record(file)))
        size: Any = described["stored_size"] and tuple(described["stored_size"])
        facts = described["temperature"], described["calibration_images"]
        classes, task = described["classes"], described.get("task", "classification")
    except (KeyError, TypeError, json.JSONDecodeError, SafetensorError) as error:
        raise UserError(
            f"{file} is damaged ({error!r}). Restore it from a copy, or run `contrastive probe`."
        ) from error
    return Classifier(encoder(), linear, classes, size, *facts, fitted=fitted, task=task)


def find_probe(given: str | os.PathLike[str]) -> Path:
    """The file that `given` means: itself, or the probe of the chosen weights that it names."""
    path = Path(given).expanduser()
    if not path.exists():
        raise UserError(f"There is no {path}. Give the folder of a run of `train` or `probe`.")
    if path.is_file() and path.suffix == ".safetensors":
        return path
    run = run_of(path)
    if run is None or not (run / PROBE_FILE).is_file():
        find_checkpoint(path)  # which tells of a collapse
        raise _no_probe(path)
    return run / PROBE_FILE


def _no_probe(path: Path) -> UserError:
    return UserError(
        f"{path} has no saved probe. Fit one on labelled data with `contrastive probe "
        f"checkpoint={path} data=folder data.root=LABELLED run_dir=PROBED`, and then give "
        "checkpoint=PROBED."
    )
