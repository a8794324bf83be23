"""`contrastive train`: build the parts, find where to start, and hand over to a run."""

import copy
import math
import shlex
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any

from contrastive import distributed
from contrastive.cli.assembly import assemble, check_settings
from contrastive.cli.job import Job, build, claim, new_run_id
from contrastive.cli.launch import launch
from contrastive.cli.objective import choose_objective, returned_objective
from contrastive.cli.parts import make_data, make_encoder, make_source
from contrastive.data import Data
from contrastive.data.loading import BatchOrder
from contrastive.terminal import say
from contrastive.tracking.run_folder import RunFolder
from contrastive.training import resume
from contrastive.training.journal import Journal
from contrastive.training.keeper import Keeper
from contrastive.training.monitor import Monitor
from contrastive.training.processes import make_trainer, process_group, processes_to_launch
from contrastive.training.quiet import quiet_lightning
from contrastive.training.run import Run


def run(job: Job) -> float:
    """Train, and return the objective."""
    check_settings(job.config)
    with quiet_lightning():
        if (processes := processes_to_launch(build(job.config.trainer))) > 1:
            job.folder()  # named once, for all of them
            launch(job, processes)
        else:
            with process_group():
                job.config.run_dir = distributed.from_first_rank(str(job.folder().path))
                first = distributed.rank() == 0
                with claim(job.folder()) if first else nullcontext():
                    _train(job, job.folder(), first)
                if not first:
                    return math.nan
    return returned_objective(job.folder())


def _train(job: Job, folder: RunFolder, first: bool) -> None:
    config = job.config
    steps, saved = resume.saved_run(folder, config.resume)
    source = make_source(job)
    encoder = make_encoder(job, source, config.init_from, keep_size=False)
    if saved:
        resume.check_same_run(saved, job.settings())
    data = make_data(job, source)
    objective = choose_objective(config.objective, data)
    untrained = copy.deepcopy(encoder) if config.evaluation.baselines else None

    ranks = distributed.world_size()
    order = BatchOrder.fitted(len(data.train), config.batch_size, config.seed, ranks)
    if saved:
        resume.check_same_data(saved, data.fingerprint)
        order = order.continued(steps, saved["epochs_done"])
        say(f"Resuming from step {steps}.")
        for notice in resume.notices(saved, config.epochs, ranks):
            say(f"Notice: {notice}")
    module = assemble(config, encoder, data, order)

    # A run that was killed before its first checkpoint starts again, but keeps its id.
    run_id = (
        saved.get("id") or (config.resume and folder.read_summary().get("run_id")) or new_run_id()
    )
    monitor = Monitor(config.monitor.every_n_steps)
    keeper = Keeper(folder.checkpoint, config.checkpoint_minutes, _record(job, data, run_id))
    last_step = order.steps_for(config.epochs)
    if config.trainer.max_steps not in (None, -1):
        last_step = min(last_step, config.trainer.max_steps)
    trainer = make_trainer(build(config.trainer) | {"max_steps": last_step}, [monitor, keeper])

    with ExitStack() as stack:
        journal = None
        if first:
            folder.rewind_metrics(steps)
            dashboard = stack.enter_context(job.recorded(folder, "train", run_id))
            facts = {
                "kind": "train",
                "run_id": run_id,
                "choices": job.choices,
                "command": job.command,
            }
            journal = Journal(folder, dashboard, data, config.monitor.pictures, objective, **facts)
        again = f"{job.command} {shlex.quote(f'run_dir={folder.path}')} resume=true"
        run = Run(module, trainer, monitor, journal, folder.checkpoint, steps, again)
        run.complete(config.data.workers, untrained)


def _record(job: Job, data: Data, run_id: str) -> dict[str, Any]:
    """What a checkpoint says about the run that it belongs to."""
    root = job.config.data.root
    return {
        "id": run_id,
        "settings": job.settings(),
        "choices": job.choices,
        "data_root": root and str(Path(root).expanduser().resolve()),
        "data_fingerprint": data.fingerprint,
    }
