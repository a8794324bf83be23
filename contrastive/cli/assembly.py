"""From the settings of a training run to its Lightning module."""

import torch
from omegaconf import DictConfig

from contrastive.cli.job import build
from contrastive.cli.parts import require_count
from contrastive.data import Data
from contrastive.data.loading import BatchOrder
from contrastive.encoders import Encoder
from contrastive.errors import UserError
from contrastive.evaluation.probes import can_probe
from contrastive.methods.learner import Learner
from contrastive.seeds import derive_seed
from contrastive.terminal import say
from contrastive.training.module import ContrastiveModule

LEAST = {"epochs": 1, "batch_size": 2, "seed": 0, "trainer.log_every_n_steps": 1}
LEAST_IF_SET = {"micro_batch_size": 2, "data.workers": 0, "monitor.every_n_steps": 0}


def check_settings(config: DictConfig) -> None:
    """Refuse what can be refused before the data is read, which may take long."""
    for key, least in (LEAST | LEAST_IF_SET).items():
        require_count(config, key, least, optional=key in LEAST_IF_SET)
    if config.trainer.max_steps != -1:
        require_count(config, "trainer.max_steps", 1, optional=True)
    if not isinstance(config.checkpoint_minutes, int | float):
        raise UserError(f"checkpoint_minutes must be a number, not {config.checkpoint_minutes!r}.")
    if not isinstance(config.resume, bool):
        raise UserError("resume is true or false. Name the run to continue with run_dir=DIR.")
    if config.resume and config.run_dir is None:
        raise UserError("resume=true needs the run_dir of the run to continue. Add run_dir=DIR.")
    for part in ("head", "noise", "schedule", "logger"):
        build(config[part])


def assemble(
    config: DictConfig, encoder: Encoder, data: Data, order: BatchOrder
) -> ContrastiveModule:
    torch.manual_seed(derive_seed(config.seed, "projector"))
    method = build(config.method)
    if method["pairing"].uses_labels and not can_probe(data):
        raise UserError(
            "This method needs labels of two or more classes, and the data has none. "
            "Use class folders or a label column, or method=simclr."
        )
    projector, views = build(config.projector), build(config.augment)
    # A fused optimiser unscales gradients itself, too late for them to be clipped.
    unfuse = config.trainer.get("gradient_clip_val") and config.optimizer.get("fused")
    optimizer = build(config.optimizer, **({"fused": False} if unfuse else {}))
    schedule = build(config.schedule)
    try:  # these are only called here, so this is where their settings are first checked
        learner = Learner(
            encoder.train(),
            projector,
            views,
            noise=build(config.noise),
            head=build(config.head),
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
