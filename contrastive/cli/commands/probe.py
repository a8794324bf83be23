"""`contrastive probe`: evaluate a saved or a pretrained encoder."""

from pathlib import Path
from typing import Any

import torch
from omegaconf import OmegaConf

from contrastive.cli.job import Job, build
from contrastive.cli.objective import choose_objective, returned_objective
from contrastive.cli.parts import choose_device, make_data, make_source, named_encoder, new_encoder
from contrastive.cli.saved import saved_record
from contrastive.data import Data
from contrastive.encoders import Encoder
from contrastive.encoders.backbones import rebuild
from contrastive.evaluation.probes import evaluate
from contrastive.evaluation.sample import encode_sample
from contrastive.seeds import derive_seed
from contrastive.terminal import warn
from contrastive.training.journal import Journal

# The rest of the composed config is about training, and is not recorded.
SETTINGS = ["checkpoint", "encoder", "data", "augment", "evaluation", "seed", "run_dir", "logger"]


def run(job: Job) -> float:
    """Probe, and return the objective."""
    config = job.config
    source = make_source(job)
    encoder = named_encoder(job, source).to(choose_device(config.trainer.accelerator))
    data, views = make_data(job, source), build(config.augment)
    objective = choose_objective(config.objective, data)
    untrained = _untrained_twin(job, encoder) if config.evaluation.baselines else None

    if config.checkpoint is not None:
        _check_splits(saved_record(config.checkpoint), config.data.root, data)

    settings = job.settings()
    job.config = OmegaConf.create({key: settings[key] for key in SETTINGS})
    choices = {group: job.choices[group] for group in ("encoder", "data")}
    with job.tracked("probe") as (folder, dashboard):
        facts = {"kind": "probe", "choices": choices, "command": job.command}
        journal = Journal(folder, dashboard, data, config.monitor.pictures, objective, **facts)
        results = evaluate(encoder, untrained, data)
        sample = encode_sample(encoder, views, data)
        results["label_free"] = sample.label_free() if sample else {}
        if sample:
            journal.picture_sample(sample, encoder.image_size)
        journal.finish(results)
    return returned_objective(folder)


def _check_splits(run: dict[str, Any], root: str | None, data: Data) -> None:
    same_place = root and run.get("data_root") == str(Path(root).expanduser().resolve())
    if same_place and run["data_fingerprint"] != data.fingerprint:
        warn(
            "These images or splits are not the ones that the run had, so the test split may hold "
            "images that the encoder was trained on."
        )


def _untrained_twin(job: Job, encoder: Encoder) -> Encoder:
    if encoder.architecture is None:
        return new_encoder(job.config)
    torch.manual_seed(derive_seed(job.config.seed, "encoder"))
    return rebuild(encoder.architecture, encoder.image_size)
