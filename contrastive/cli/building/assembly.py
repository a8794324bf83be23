"""From the settings of a training run to the objects of the Python interface."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from omegaconf import DictConfig, ListConfig, OmegaConf
from pytorch_lightning import Callback
from torch import nn

from contrastive.cli.building.build import build, require_count
from contrastive.cli.building.data import make_table
from contrastive.cli.building.encoders import make_pair_views, make_views
from contrastive.cli.building.models import data_and_models, start_models
from contrastive.cli.building.towers import tower_projector
from contrastive.cli.job import Job
from contrastive.cli.resume.saved import SavedRun
from contrastive.data.module import DataModule
from contrastive.errors import UserError
from contrastive.evaluation.matching import check_answers_removed
from contrastive.evaluation.scores import ProbeSettings
from contrastive.models.tower import encoder_of
from contrastive.seeds import derive_seed
from contrastive.training import callbacks
from contrastive.training.finetuning import FineTuning, serve_labelled
from contrastive.training.module import ContrastiveModule
from contrastive.training.teacher import Teacher

LEAST = {"batch_size": 2, "seed": 0, "trainer.log_every_n_steps": 1}
LEAST_IF_SET = {"data.workers": 0, "monitor.every_n_steps": 0}


def check_settings(config: DictConfig) -> None:
    """Refuse what can be refused before the data is read, which may take long."""
    for key, least in (LEAST | LEAST_IF_SET).items():
        require_count(config, key, least, optional=key in LEAST_IF_SET)
    if not config.epochs == config.get("recipe", {}).get("epochs") == "auto":
        require_count(config, "epochs", 1)
    if config.micro_batch_size != "auto":
        require_count(config, "micro_batch_size", 2, optional=True)
    for key in ("compile", "tf32"):
        if not isinstance(config[key], bool):
            raise UserError(f"{key} must be true or false, not {config[key]!r}.")
    if config.trainer.max_steps != -1:
        require_count(config, "trainer.max_steps", 1, optional=True)
    if config.samples_per_class != "auto":
        require_count(config, "samples_per_class", 1, optional=True)
    if not isinstance(config.checkpoint_minutes, int | float):
        raise UserError(f"checkpoint_minutes must be a number, not {config.checkpoint_minutes!r}.")
    if not isinstance(config.resume, bool):
        raise UserError("resume must be true or false. Name the run to continue with run_dir=DIR.")
    check_answers_removed(config.evaluation.answers_removed)
    ProbeSettings.of(**more_probes(config))
    for part in ("head", "noise", "schedule"):
        build(config.get(part))
    if "labels_per_class" not in config:
        _module_class(config.module)


def assemble(job: Job, resumed: SavedRun | None = None) -> tuple[ContrastiveModule, DataModule]:
    """The module and its data. The job's settings then hold the values in effect."""
    config, table = job.config, make_table(job)
    table = resumed.own_files(job, table) if resumed else table
    data, models = data_and_models(job, table, start_models(job, table, job.start_path()))
    encoders, parts = list(map(encoder_of, models)), dict[str, Any]()
    if table.has_pairs:
        parts = {"key_encoder": models[1], "views": make_pair_views(config, encoders)}
        if parts["views"] is None:
            job.ignore("augment", "it is for neither column's kind")
        parts |= tower_projector(job, models)
    else:
        parts["views"] = make_views(config, data.column.modality, encoders[0])
    loading = config.batch_size, config.samples_per_class, config.seed, config.data.workers
    datamodule = DataModule(data, *loading)
    datamodule.load()
    if "labels_per_class" in config:  # a run of `finetune`
        serve_labelled(datamodule, config.labels_per_class)
        few = config.labels_per_class is not None
        parts["make"] = partial(FineTuning, classes=len(data.outputs), has_few_labels=few)
    module = make_module(job, models[0], **parts)

    if module.task.neighbours and not table.has_pairs and config.data.get("positives") is None:
        job.settle("data.positives", "neighbours")
    if module.encoder.freeze == "adapter" and not table.has_pairs:  # which the recipe may choose
        job.settle("encoder.freeze", module.encoder.freeze)
        job.settle("encoder.lr_scale", module.encoder.lr_scale)
    order = datamodule.make_order(module)
    datamodule.samples_per_class = getattr(order, "samples_per_class", None)
    job.settle("samples_per_class", datamodule.samples_per_class)
    job.settle("batch_size", order.batch_size)
    return module, datamodule


def make_module(
    job: Job, encoder: Any, make: Callable[..., ContrastiveModule] | None = None, **given: Any
) -> ContrastiveModule:
    """`given` holds the parts that are built already."""
    config = job.config
    torch.manual_seed(derive_seed(config.seed, "parts"))  # for a user's own that draw numbers
    if OmegaConf.select(config, "projector.hidden", default=()) is None:
        given.setdefault("projector", nn.Identity)
    names = ("head", "noise", "projector", "optimizer", "schedule")
    parts = {name: build(config[name]) for name in names if name in config and name not in given}
    parts |= (build(config.get("method")) or {}) | given
    if job.name == "train":
        parts["neighbours"] = 0 if job.ignores("neighbours") else config.neighbours
        if config.teacher is not None:
            parts["teacher"] = Teacher(str(config.teacher), **build(config.distillation))
    make = make or _module_class(config.module)
    widths = None if job.ignores("widths") else config.widths
    try:  # some parts are only called here, so this is where their settings are first checked
        module = make(
            encoder,
            micro_batch_size=None if config.micro_batch_size == "auto" else config.micro_batch_size,
            seed=config.seed,
            widths=list(widths) if isinstance(widths, ListConfig) else widths,
            **parts,
        )
        module.configure_optimizers()
    except UserError:
        raise
    except (TypeError, ValueError) as error:
        raise UserError(
            f"{error}. Check the settings under module, method, projector and optimizer."
        ) from error
    return module


def _module_class(node: DictConfig) -> Callable[..., ContrastiveModule]:
    """With the arguments that the config gives it."""
    make: partial[ContrastiveModule] = build(node, _partial_=True)
    if not (isinstance(make.func, type) and issubclass(make.func, ContrastiveModule)):
        raise UserError(f"module._target_ must subclass ContrastiveModule, unlike {node._target_}.")
    return make


def more_probes(config: DictConfig) -> dict[str, Any]:
    """The arguments of `ProbeSettings.of`."""
    given = {key: config.evaluation[key] for key in ("layers", "shots", "knn", "probe")}
    if isinstance(given["probe"], DictConfig):
        given["probe"] = build(given["probe"])
    return given


def make_callbacks(
    config: DictConfig, module: ContrastiveModule, recorder: callbacks.RunRecorder
) -> list[Callback]:
    """The callbacks that every run has. The weights are on disk before any evaluation."""
    return [
        *([callbacks.AutoMicroBatch()] if config.micro_batch_size == "auto" else []),
        *([callbacks.CompileEncoders()] if config.compile else []),
        callbacks.TF32(config.tf32),
        callbacks.NaNGuard(),
        callbacks.PeriodicCheckpoint(minutes=config.checkpoint_minutes),
        callbacks.StopOnSignal(),
        callbacks.SpeedMonitor(),
        callbacks.Diagnostics(),
        callbacks.FinalEvaluation(
            config.evaluation.baselines, config.evaluation.answers_removed, **more_probes(config)
        ),
        callbacks.HealthWarnings(),
        recorder,
        callbacks.Report(config.monitor.pictures),
    ]
