"""`contrastive train`: build a module, a data module, callbacks and loggers, and call `fit`."""

import math
from contextlib import nullcontext
from typing import Any

from pytorch_lightning.utilities.exceptions import MisconfigurationException

from contrastive.cli.building.assembly import assemble, check_settings, make_callbacks
from contrastive.cli.building.loggers import make_loggers
from contrastive.cli.building.trainer import (
    make_trainer,
    processes_to_launch,
    settle_precision,
    trainer_flags,
    validation_flags,
)
from contrastive.cli.job import Job
from contrastive.cli.launch import launch, process_group
from contrastive.cli.resume.command import resume_command
from contrastive.cli.resume.saved import RunRecord, keep_start, saved_run
from contrastive.cli.resume.settings import check_same_run, continued, notices
from contrastive.errors import UserError
from contrastive.reports.results import results_table
from contrastive.runtime import distributed
from contrastive.runtime.signals import Stopped
from contrastive.runtime.terminal import say
from contrastive.training.callbacks import RunRecorder
from contrastive.training.quiet import quiet_lightning

LIGHTNINGS_REFUSALS = ("val_check_interval", "Early stopping conditioned on")


def run(job: Job) -> float:
    """Train, and return the objective."""
    check_settings(job.config)
    settle_precision(job)
    with quiet_lightning():
        if (processes := processes_to_launch(trainer_flags(job.config))) > 1:
            launch(job, processes)
        else:
            with process_group():
                job.config.run_dir = distributed.from_first_rank(job.config.run_dir)
                is_first = distributed.rank() == 0
                with job.claimed() if is_first else nullcontext():
                    _train(job)
                if not is_first:
                    return math.nan
    return job.folder().objective()


def _train(job: Job) -> None:
    folder = job.folder()
    if saved := saved_run(folder, job.config.resume):
        job = continued(job, saved)
    else:
        say(f"Recipe: {job.recipe}")
    dashboard, loggers = make_loggers(job.config.logger, True, job.run_name)
    module, datamodule = assemble(job, saved)
    config, data = job.config, datamodule.data
    if saved:
        check_same_run(saved, job, data)
        say(f"Resuming from step {saved.step}.")
        for notice in notices(saved, job, distributed.world_size()):
            say(f"Notice: {notice}")
    module.attach(data)
    job.settle("objective", module.task.evaluation.objective(config.objective))
    if not saved:
        module.task.check_training()
    settings = job.settings_read()

    # A run that was killed before its first checkpoint starts again, but keeps its id.
    run_id = folder.read_summary().get("run_id") if config.resume else None
    facts: dict[str, Any] = {"choices": job.choices, "command": job.command, "group": job.group}
    facts["recipe"] = job.recipe
    recorder = RunRecorder(None, dashboard, settings, config.objective, run_id=run_id, **facts)
    callbacks = [
        *make_callbacks(config, module, recorder),
        RunRecord(job, data, saved),
    ]
    flags = trainer_flags(config) | {"max_epochs": config.epochs, "logger": loggers}
    cost = module.task.evaluation.cost() / len(datamodule.train_set)
    trainer = make_trainer(validation_flags(config, flags, cost) | flags, callbacks, folder)

    if not saved and distributed.rank() == 0:
        keep_start(job)
    try:
        trainer.fit(module, datamodule, ckpt_path=folder.checkpoint if saved else None)
    except Stopped:
        say(f"Stopped at step {trainer.global_step}. To resume:\n  {resume_command(job)}")
        raise
    except (MisconfigurationException, RuntimeError, ValueError) as error:
        is_refusal = any(sign in str(error) for sign in LIGHTNINGS_REFUSALS)
        if is_refusal or isinstance(error, MisconfigurationException):
            raise UserError(f"Lightning refused a setting: {str(error).strip()}") from error
        raise
    if trainer.is_global_zero:
        summary = folder.read_summary()
        if summary["steps"] != summary["total_steps"]:
            ending = f"Ended at step {summary['steps']} of {summary['total_steps']}"
            say(f"{ending}: {summary['stop_reason']}")
        say(f"Report: {folder.report}")
        say(results_table(summary))
