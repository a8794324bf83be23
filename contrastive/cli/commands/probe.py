"""`contrastive probe`: evaluate a saved or a pretrained encoder."""

import json

import torch
from omegaconf import OmegaConf

from contrastive.cli.build import build
from contrastive.cli.job import Job, escaped
from contrastive.cli.parts import choose_device, make_data, make_source, named_encoder, new_encoder
from contrastive.data.splits.recorded import FILE_NAME
from contrastive.methods.network import fit_views
from contrastive.modalities.image.encoders.backbones import rebuild
from contrastive.modalities.image.encoders.encoder import Encoder
from contrastive.reports.results import results_table
from contrastive.runtime.files import write_text
from contrastive.runtime.terminal import say, warn
from contrastive.seeds import derive_seed
from contrastive.training.summary import RunSummary
from contrastive.training.tasks.image_evaluation import ImageEvaluation

# The rest of the composed config is about training, and is not recorded.
SETTINGS = [
    *("checkpoint", "recorded_splits", "encoder", "data", "augment", "evaluation"),
    *("seed", "run_dir", "logger"),
]


def run(job: Job) -> float:
    """Probe, and return the objective."""
    config = job.config
    source = make_source(job)
    encoder = named_encoder(job, source).to(choose_device(config.trainer.accelerator))
    data, views = make_data(job, source), build(config.augment)
    fit_views(views, encoder)
    evaluation = ImageEvaluation(encoder, views, data)
    objective = evaluation.objective(config.objective)
    untrained = _untrained_twin(job, encoder) if config.evaluation.baselines else None

    settings = job.settings()
    job.config = OmegaConf.create(escaped({key: settings[key] for key in SETTINGS}))
    choices = {group: job.choices.get(group) for group in ("encoder", "data")}
    with job.tracked() as (folder, dashboard):
        facts = evaluation.facts() | {"kind": "probe", "choices": choices, "command": job.command}
        summary = RunSummary(folder, dashboard, objective, **facts)
        write_text(folder.path / FILE_NAME, json.dumps(data.record(), indent=1))
        summary.add_results(results := evaluation.results(untrained))
        evaluation.save_probe(folder.path)
        warnings = list(evaluation.warnings(results))
        for warning in warnings[len(data.warnings) :]:
            warn(warning)
        if config.monitor.pictures:
            summary.draw(evaluation.pictures(results))
        summary.close("finished", warnings=warnings)
        summary.write_report()
        say(f"Report: {folder.report}")
        say(results_table(summary.content))
    return folder.objective()


def _untrained_twin(job: Job, encoder: Encoder) -> Encoder:
    if encoder.architecture is None:
        twin = new_encoder(job.config)
    else:
        torch.manual_seed(derive_seed(job.config.seed, "encoder"))
        twin = rebuild(encoder.architecture, encoder.image_size)
    twin.adapt(encoder.pixel_format)
    return twin
