"""`contrastive probe`: evaluate a saved or a pretrained encoder."""

import torch
from omegaconf import OmegaConf

from contrastive.cli.job import Job, build
from contrastive.cli.objective import choose_objective, returned_objective
from contrastive.cli.parts import choose_device, make_data, make_source, named_encoder, new_encoder
from contrastive.encoders import Encoder
from contrastive.encoders.backbones import rebuild
from contrastive.evaluation.probes import evaluate
from contrastive.evaluation.sample import encode_sample
from contrastive.seeds import derive_seed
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

    kept = {key: job.settings()[key] for key in SETTINGS}
    job.config = OmegaConf.create(kept | {"encoder": encoder.description()})
    choices = {"data": job.choices["data"]}
    with job.tracked("probe") as (folder, dashboard):
        facts = {"kind": "probe", "choices": choices, "command": job.command}
        journal = Journal(folder, dashboard, data, config.monitor.pictures, objective, **facts)
        results = evaluate(encoder, untrained, data)
        sample = encode_sample(encoder, views, data.validation)
        results["label_free"] = sample.label_free() if sample else {}
        if sample:
            journal.picture_sample(sample, encoder.image_size)
        journal.finish(results)
    return returned_objective(folder)


def _untrained_twin(job: Job, encoder: Encoder) -> Encoder:
    if encoder.architecture is None:
        return new_encoder(job.config)
    torch.manual_seed(derive_seed(job.config.seed, "encoder"))
    return rebuild(encoder.architecture, encoder.image_size)
