"""`contrastive evaluate`: score a saved or a published model, without training it."""

import json
from dataclasses import replace

from contrastive.cli.building.data import is_pairs
from contrastive.cli.building.models import named_towers, reduced
from contrastive.cli.commands import probe
from contrastive.cli.job import Job
from contrastive.data.splits.recorded import FILE_NAME
from contrastive.errors import UserError
from contrastive.evaluation.matching import check_answers_removed
from contrastive.reports.results import results_table
from contrastive.runtime.files import write_text
from contrastive.runtime.terminal import say
from contrastive.training.results.sets import pair_evaluation
from contrastive.training.summary import RunSummary


def run(job: Job) -> float:
    """Evaluate, and return the objective."""
    config = job.config
    if not is_pairs(config):
        if config.all_rows:
            raise UserError("all_rows is for pairs: a probe needs rows to be fitted on. Drop it.")
        return probe.run(replace(job, name="probe"))
    data, towers = named_towers(job, may_be_random=True, trains=False, all_test=config.all_rows)
    settings = job.settings()
    evaluation = pair_evaluation(reduced(job, towers, data), data, settings["widths"] or ())
    evaluation.answers_removed = check_answers_removed(config.evaluation.answers_removed)
    if not evaluation.rankings:
        raise UserError(
            f"{data.table.title} has no held-out pairs. To score all, set all_rows=true."
        )
    objective = evaluation.objective(config.objective)

    job.settle("objective", objective)
    choices = {"data": job.choices.get("data")}
    with job.tracked() as (folder, dashboard):
        facts = {"kind": "evaluate", "choices": choices, "command": job.command}
        summary = RunSummary(folder, dashboard, objective, **evaluation.facts() | facts)
        write_text(folder.path / FILE_NAME, json.dumps(data.record(), indent=1))
        summary.add_results(results := evaluation.results(start=[]))
        if config.monitor.pictures:
            summary.draw(evaluation.pictures(results))
        summary.close("finished", warnings=data.warnings)
        summary.write_report()
        say(f"Report: {folder.report}")
        say(results_table(summary.content))
    return folder.objective()
