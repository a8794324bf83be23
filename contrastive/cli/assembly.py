"""From the settings of a training run to the objects of the Python interface."""

from typing import Any

import torch
from omegaconf import DictConfig
from pytorch_lightning import Callback

from contrastive.cli.build import build
from contrastive.cli.job import Job
from contrastive.cli.pairs import assemble_pairs, is_pairs
from contrastive.cli.parts import make_data, make_encoder, make_source, require_count
from contrastive.data.module import ResumableDataModule
from contrastive.data.pairs.module import PairDataModule
from contrastive.errors import UserError
from contrastive.modalities.image.module import ImageDataModule
from contrastive.models.base import encoders_in
from contrastive.seeds import derive_seed
from contrastive.training import callbacks
from contrastive.training.module import ContrastiveModule

LEAST = {"epochs": 1, "batch_size": 2, "seed": 0, "trainer.log_every_n_steps": 1}
LEAST_IF_SET = {"data.workers": 0, "monitor.every_n_steps": 0}


def check_settings(config: DictConfig) -> None:
    """Refuse what can be refused before the data is read, which may take long."""
    for key, least in (LEAST | LEAST_IF_SET).items():
        require_count(config, key, least, optional=key in LEAST_IF_SET)
    if config.micro_batch_size != "auto":
        require_count(config, "micro_batch_size", 2, optional=True)
    for key in ("compile", "tf32"):
        if not isinstance(config[key], bool):
            raise UserError(f"{key} must be true or false, not {config[key]!r}.")
    if config.trainer.max_steps != -1:
        require_count(config, "trainer.max_steps", 1, optional=True)
    if config.samples_per_class not in ("auto", None):
        require_count(config, "samples_per_class", 1)
        if is_pairs(config):
            raise UserError("samples_per_class is for labelled images, not pairs. Drop it.")
    if not isinstance(config.checkpoint_minutes, int | float):
        raise UserError(f"checkpoint_minutes must be a number, not {config.checkpoint_minutes!r}.")
    if not isinstance(config.resume, bool):
        raise UserError("resume must be true or false. Name the run to continue with run_dir=DIR.")
    for part in ("head", "noise", "schedule"):
        build(config[part])


def assemble(job: Job) -> tuple[Job, ContrastiveModule, ResumableDataModule]:
    """The module, the data module, and the job with the settings that the data has decided."""
    if is_pairs(job.config):
        pairs, towers = assemble_pairs(job.config)
        config = (job := job.resolved()).config
        loading = {
            "batch_size": config.batch_size,
            "seed": config.seed,
            "workers": config.data.workers,
        }
        return job, make_module(config, **towers), PairDataModule(pairs, **loading)

    source = make_source(job)
    encoder = make_encoder(job, source, job.config.init_from, keep_size=False)
    job = job.resolved()
    config = job.config
    data = make_data(job, source)
    datamodule = ImageDataModule(
        data,
        batch_size=config.batch_size,
        seed=config.seed,
        workers=config.data.workers,
        samples_per_class=config.samples_per_class,
    )
    return job, make_module(config, encoder), datamodule


def make_module(config: DictConfig, encoder: Any, **own: Any) -> ContrastiveModule:
    """`own` holds the parts that are built already."""
    torch.manual_seed(derive_seed(config.seed, "parts"))  # for a user's own that draw numbers
    names = ("head", "noise", "projector", "optimizer", "schedule")
    parts = {name: build(config[name]) for name in names if name not in own}
    parts |= build(config.method) | own
    views = parts.pop("views") if "views" in own else build(config.augment)
    try:  # some parts are only called here, so this is where their settings are first checked
        module = ContrastiveModule(
            encoder,
            views=views,
            micro_batch_size=None if config.micro_batch_size == "auto" else config.micro_batch_size,
            seed=config.seed,
            **parts,
        )
        module.configure_optimizers()
    except UserError:
        raise
    except (TypeError, ValueError) as error:
        raise UserError(
            f"{error}. Check the settings under method, projector and optimizer."
        ) from error
    return module


def make_callbacks(
    config: DictConfig, module: ContrastiveModule, recorder: callbacks.RunRecorder
) -> list[Callback]:
    """The callbacks that every run has. The weights are on disk before any evaluation."""
    is_pretrained = any(encoder.pretrained for encoder in encoders_in(module).values())
    keeps_best = is_pretrained and "best_checkpoint" not in (config.callbacks or {})
    return [
        *([callbacks.AutoMicroBatch()] if config.micro_batch_size == "auto" else []),
        *([callbacks.CompileEncoders()] if config.compile else []),
        *([callbacks.TF32()] if config.tf32 else []),
        callbacks.NaNGuard(),
        callbacks.PeriodicCheckpoint(minutes=config.checkpoint_minutes),
        callbacks.StopOnSignal(),
        callbacks.SpeedMonitor(),
        callbacks.Diagnostics(),
        callbacks.FinalEvaluation(config.evaluation.baselines),
        *([callbacks.BestCheckpoint()] if keeps_best else []),
        callbacks.HealthWarnings(),
        recorder,
        callbacks.Report(config.monitor.pictures),
    ]
