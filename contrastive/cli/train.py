"""`contrastive train`: check the settings, build the parts, and hand them to a run."""

import copy
import math
import shlex
from contextlib import ExitStack
from typing import Any

import torch
from omegaconf import DictConfig

from contrastive import distributed
from contrastive.checkpoints import read_checkpoint
from contrastive.cli.job import Job, build, claim, new_run_id
from contrastive.cli.launch import launch
from contrastive.cli.objective import choose_objective, objective_of
from contrastive.cli.parts import make_data, make_encoder, make_source, require_count
from contrastive.data import Data
from contrastive.data.loading import BatchOrder
from contrastive.encoders import Encoder
from contrastive.errors import UserError
from contrastive.evaluation.probes import can_probe
from contrastive.methods.learner import Learner
from contrastive.seeds import derive_seed
from contrastive.terminal import say
from contrastive.tracking import RunFolder
from contrastive.training import resume
from contrastive.training.allocator import keep_freed_memory
from contrastive.training.journal import Journal
from contrastive.training.keeper import Keeper
from contrastive.training.module import ContrastiveModule
from contrastive.training.monitor import Monitor
from contrastive.training.processes import make_trainer, process_group, processes_to_launch
from contrastive.training.quiet import quiet_lightning
from contrastive.training.run import Run


def run(job: Job) -> float:
    """Train, and return the objective."""
    _check(job.config)
    with quiet_lightning():
        if (processes := processes_to_launch(build(job.config.trainer))) > 1:
            job.folder()  # named once, for all of them
            launch(job, processes)
        else:
            with process_group():
                job.config.run_dir = distributed.from_first_rank(str(job.folder().path))
                _train(job, job.folder())
                if distributed.rank() > 0:
                    return math.nan
    value = job.folder().read_summary()["objective"]["value"]
    return math.nan if value is None else value


def _check(config: DictConfig) -> None:
    for key, least in {
        "epochs": 1,
        "batch_size": 2,
        "seed": 0,
        "trainer.log_every_n_steps": 1,
    }.items():
        require_count(config, key, least)
    for key, least in {
        "micro_batch_size": 2,
        "data.workers": 0,
        "monitor.every_n_steps": 0,
    }.items():
        require_count(config, key, least, optional=True)
    if config.trainer.max_steps != -1:
        require_count(config, "trainer.max_steps", 1, optional=True)
    if not isinstance(config.checkpoint_minutes, int | float):
        raise UserError(f"checkpoint_minutes must be a number, not {config.checkpoint_minutes!r}.")
    if not isinstance(config.resume, bool):
        raise UserError("resume is true or false. Name the run to continue with run_dir=DIR.")
    if config.resume and config.run_dir is None:
        raise UserError("resume=true needs the run_dir of the run to continue. Add run_dir=DIR.")


def _train(job: Job, folder: RunFolder) -> None:
    config, first = job.config, distributed.rank() == 0
    keep_freed_memory()
    with ExitStack() as stack:
        # A folder that is taken is refused before the data is read, and a new one is made after.
        existed = distributed.from_first_rank(folder.path.exists())
        if first and existed:
            stack.enter_context(claim(folder))
        steps, saved = _find_checkpoint(folder, config.resume)

        head, noise = build(config.head), build(config.noise)
        source = make_source(job)
        encoder = make_encoder(job, source, config.init_from, keep_size=False)
        if saved:
            resume.check_same_run(saved, job.settings())
        data = make_data(job, source)
        objective = choose_objective(config.objective, data)
        untrained = copy.deepcopy(encoder) if config.evaluation.baselines else None
        order = BatchOrder.fitted(
            len(data.train), config.batch_size, config.seed, distributed.world_size()
        )
        if saved:
            resume.check_same_data(saved, data.fingerprint)
            order = order.continued(steps, saved["epochs_done"])
            say(f"Resuming from step {steps}.")
            for notice in resume.notices(saved, config.epochs, order.ranks):
                say(f"Notice: {notice}")
        module = _assemble(config, encoder, head, noise, data, order)

        record: dict[str, Any] = {
            "id": saved["id"] if saved else _run_id(folder, config.resume),
            "settings": job.settings(),
            "choices": job.choices,
            "data_root": config.data.root and str(data.root or config.data.root),
            "data_fingerprint": data.fingerprint,
        }
        monitor = Monitor(config.monitor.every_n_steps)
        keeper = Keeper(folder.checkpoint, config.checkpoint_minutes, record)
        total = order.steps_for(config.epochs)
        limit = (
            min(total, config.trainer.max_steps) if (config.trainer.max_steps or -1) > 0 else total
        )
        trainer = make_trainer(build(config.trainer) | {"max_steps": limit}, [monitor, keeper])

        journal = None
        if first:
            if not existed:
                stack.enter_context(claim(folder))
            folder.rewind_metrics(steps)
            dashboard = stack.enter_context(job.recorded(folder, "train", record["id"]))
            facts = {"run_id": record["id"], "choices": job.choices, "command": job.command}
            journal = Journal(
                folder, dashboard, data, config.monitor.pictures, kind="train", **facts
            )
        again = f"{job.command} {shlex.quote(f'run_dir={folder.path}')} resume=true"
        Run(module, trainer, monitor, journal, folder.checkpoint, steps, again).complete(
            config.data.workers, untrained, lambda results: objective_of(objective, results)
        )


def _find_checkpoint(folder: RunFolder, resuming: bool) -> tuple[int, dict[str, Any]]:
    """The steps done and the run's record; 0 and nothing for a new run."""
    if not folder.checkpoint.exists():
        if others := sorted(folder.checkpoint.parent.glob("*.ckpt")):
            raise UserError(
                f"{folder.checkpoint} is missing, but there is {others[-1]}. Move that to "
                f"{folder.checkpoint} to resume from it, or choose another run_dir."
            )
        return 0, {}
    if not resuming:
        raise UserError(
            f"{folder.path} already holds a checkpoint. Add resume=true to continue that run, "
            "or choose another run_dir."
        )
    checkpoint = read_checkpoint(folder.checkpoint)
    return checkpoint["global_step"], checkpoint["run"]


def _run_id(folder: RunFolder, resuming: bool) -> str:
    """A run that was killed before its first checkpoint starts again, but keeps its id."""
    return (resuming and folder.read_summary().get("run_id")) or new_run_id()


def _assemble(
    config: DictConfig, encoder: Encoder, head: Any, noise: Any, data: Data, order: BatchOrder
) -> ContrastiveModule:
    torch.manual_seed(derive_seed(config.seed, "projector"))
    method = build(config.method)
    if method["pairing"].uses_labels and not can_probe(data):
        raise UserError(
            "This method needs labels of two or more classes, and the data has none. "
            "Use class folders or a label column, or method=simclr."
        )
    projector, views = build(config.projector), build(config.augment)
    optimizer, schedule = build(config.optimizer), build(config.schedule)
    try:  # these are only called here, so this is where their settings are first checked
        learner = Learner(
            encoder.train(),
            projector,
            views,
            noise=noise,
            head=head,
            images=len(data.train),
            micro_batch_size=config.micro_batch_size,
            **method,
        )
        module = ContrastiveModule(learner, data, order, config.epochs, optimizer, schedule)
        module.configure_optimizers()
    except UserError:
        raise
    except (TypeError, ValueError) as error:
        raise UserError(
            f"{error}. Check the settings under method, projector and optimizer."
        ) from error
    if order.batch_size < config.batch_size:
        say(f"Notice: batch_size is cut to {order.batch_size}, as there are no more images.")
    return module
