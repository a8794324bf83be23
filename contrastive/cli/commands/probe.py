"""`contrastive probe`: evaluate a saved or a pretrained encoder."""

import json
from pathlib import Path

import torch

from contrastive.cli.building.assembly import more_probes
from contrastive.cli.building.encoders import EncoderMaker, make_views
from contrastive.cli.building.models import data_and_models, named_items, placed, reduced
from contrastive.cli.job import Job
from contrastive.data.prepare import Data
from contrastive.data.splits.recorded import FILE_NAME
from contrastive.errors import UserError
from contrastive.evaluation.linear import Labelled
from contrastive.evaluation.scores import ProbeSettings
from contrastive.evaluation.suspects import Suspects, suspect_labels
from contrastive.models.base import device_of
from contrastive.models.loading import rebuild_model
from contrastive.models.tower import Model, Tower, describe_encoder, describe_tower, encoder_of
from contrastive.reports.results import results_table
from contrastive.runs.outputs import SUSPECTS_FILE
from contrastive.runtime.files import write_text
from contrastive.runtime.terminal import say, warn
from contrastive.seeds import derive_seed
from contrastive.training.results.items import ItemEvaluation
from contrastive.training.results.suspects import write_suspects
from contrastive.training.summary import RunSummary


def run(job: Job) -> float:
    """Probe, and return the objective."""
    config = job.config
    settings = ProbeSettings.of(**more_probes(config))
    table, maker = named_items(job)
    data, (model,) = data_and_models(job, table, [maker])
    (model,) = reduced(job, [placed(job, model)], data)
    encoder_of(model).fit_views(views := make_views(config, data.column.modality, maker.encoder))
    evaluation = ItemEvaluation(model, views, data)
    evaluation.configure(settings)
    objective = evaluation.objective(config.objective)
    twins = _untrained_twins(maker, data) if config.evaluation.baselines else []
    untrained = [reduced(job, [placed(job, twin)], data)[0] for twin in twins]

    job.settle("objective", objective)
    choices = {group: job.choices.get(group) for group in ("encoder", "data")}
    with job.tracked() as (folder, dashboard):
        facts = evaluation.facts() | {"kind": "probe", "choices": choices, "command": job.command}
        summary = RunSummary(folder, dashboard, objective, **facts)
        write_text(folder.path / FILE_NAME, json.dumps(data.record(), indent=1))
        suspects: list[Suspects] = []

        def check_labels(features: Labelled) -> None:
            if config.evaluation.get("suspect_labels", True):
                suspects.append(suspect_labels(features, len(data.classes), device_of(model)))

        summary.add_results(results := evaluation.results(untrained, check_labels))
        write_suspects(suspects[0] if suspects else None, data, folder)
        if suspects:
            summary.save(suspect_labels=len(suspects[0].rows))
            say(f"Suspect labels: {len(suspects[0].rows):,}, in {folder.path / SUSPECTS_FILE}")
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


def _untrained_twins(maker: EncoderMaker, data: Data) -> list[Model]:
    """The model with new weights, if it can be built again."""
    model = maker.model
    saved = describe_tower(model, "") if isinstance(model, Tower) else describe_encoder(model)
    torch.manual_seed(derive_seed(maker.config.seed, "encoder"))
    try:
        twin = rebuild_model(saved, Path())
    except UserError:  # the user's own architecture
        if isinstance(model, Tower):
            return []
        twin = maker.new(data.training_items() if data.column.modality.needs_items else None)
    encoder_of(twin).adapt_to(data.column)
    return [twin]
