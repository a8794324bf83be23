"""From the `trainer` and `callbacks` settings to Lightning's Trainer."""

import math
from typing import Any

import torch
from omegaconf import DictConfig
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.callbacks.progress import ProgressBar
from pytorch_lightning.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from contrastive.cli.building.build import build
from contrastive.cli.building.loggers import build_all
from contrastive.cli.job import Job
from contrastive.devices import choose_device
from contrastive.errors import UserError
from contrastive.precision import auto_precision
from contrastive.runs.run_folder import RunFolder
from contrastive.runtime import distributed
from contrastive.runtime.cluster import trainer_layout, was_launched
from contrastive.training.callbacks.checkpoint import SafeCheckpointIO
from contrastive.training.callbacks.progress_bar import StepBar
from contrastive.training.sync_norm import SyncNorms

REPLACED_FLAGS = {  # the run's own settings stand in for these
    "max_epochs": "epochs",
    "default_root_dir": "run_dir",
    "strategy": "trainer.devices, which chooses DDP",
    "logger": "logger=",
    "barebones": "logger=none",
}
VALIDATION_FLAGS = {"val_check_interval", "check_val_every_n_epoch"}
VALIDATION_SHARE = 0.03  # of the work, by default
FEWEST_VALIDATIONS, MOST_VALIDATIONS = 5, 200


def settle_precision(job: Job) -> None:
    """Replace `auto` by what this hardware does best, so that the run records what it used."""
    if (flags := job.config.trainer).precision == "auto":
        job.settle("trainer.precision", auto_precision(choose_device(flags.accelerator)))


def trainer_flags(config: DictConfig) -> dict[str, Any]:
    """The user's flags, with all their callbacks. Each is obeyed, or refused with the reason."""
    flags = build(config.trainer)
    for flag, instead in REPLACED_FLAGS.items():
        if flag in flags:
            raise UserError(f"trainer.{flag} is not supported. Use {instead}.")
    if flags.get("enable_checkpointing") is False:
        raise UserError(
            "trainer.enable_checkpointing=false would lose the trained weights: last.ckpt is a "
            "run's only copy. To save only at the end, raise checkpoint_minutes."
        )
    if str(flags.get("precision")) in ("16-true", "bf16-true"):
        raise UserError("Half-precision weights lose small updates. Use bf16-mixed or 16-mixed.")
    if config.epochs != "auto" and (flags.get("min_epochs") or 0) > config.epochs:
        raise UserError(f"trainer.min_epochs is above epochs, {config.epochs}. Raise epochs.")
    if config.monitor.every_n_steps is not None and flags.keys() & VALIDATION_FLAGS:
        raise UserError(
            "monitor.every_n_steps and the trainer both say when to validate. Drop one."
        )
    given = flags.get("callbacks") or []
    callbacks = [*(given if isinstance(given, list) else [given]), *build_all(config.callbacks)]
    if wrong := [type(one).__name__ for one in callbacks if not isinstance(one, Callback)]:
        raise UserError(f"callbacks must build Lightning callbacks, not a {wrong[0]}.")
    return flags | {"callbacks": callbacks, "max_steps": flags.get("max_steps") or -1}


def processes_to_launch(flags: dict[str, Any]) -> int:
    """How many processes these flags ask for; 1 if they have been started already."""
    if was_launched():
        return 1
    if flags.get("num_nodes", 1) != 1:
        raise UserError("Several machines need a launcher. Start each with torchrun, or with srun.")
    layout = {key: flags[key] for key in ("accelerator", "devices", "precision") if key in flags}
    return _trainer(**layout, logger=False, plugins=[LightningEnvironment()]).num_devices


def validation_flags(config: DictConfig, flags: dict[str, Any], cost: float) -> dict[str, Any]:
    """When to validate, if the user's flags do not say. `cost` is one validation's, in epochs."""
    if (steps := config.monitor.every_n_steps) == 0:
        return {"limit_val_batches": 0}
    if steps is not None:
        return {"val_check_interval": steps, "check_val_every_n_epoch": None}
    is_monitored = any(getattr(callback, "monitor", None) for callback in flags["callbacks"])
    if is_monitored or flags.keys() & VALIDATION_FLAGS:
        return {}
    epochs = math.ceil(max(cost / VALIDATION_SHARE, config.epochs / MOST_VALIDATIONS))
    return {"check_val_every_n_epoch": max(1, min(epochs, config.epochs // FEWEST_VALIDATIONS))}


def make_trainer(flags: dict[str, Any], built_in: list[Callback], folder: RunFolder) -> Trainer:
    """A Trainer with the run's own callbacks, `built_in`, and then the user's."""
    callbacks, given = flags["callbacks"], flags.get("plugins") or []
    savers = [callback for callback in callbacks if isinstance(callback, ModelCheckpoint)]
    for saver in savers:
        if saver.dirpath is None:  # beside last.ckpt, which the run keeps up to date itself
            saver.dirpath, saver.save_last = str(folder.checkpoint.parent.resolve()), None
    has_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
    own_bar = [] if has_bar or "enable_progress_bar" in flags else [StepBar()]
    plugins = [SafeCheckpointIO(), LightningEnvironment()]
    defaults = {
        "default_root_dir": folder.path,
        "enable_checkpointing": bool(savers),
        "enable_progress_bar": has_bar,
        "enable_model_summary": False,
        "enable_autolog_hparams": False,  # the loggers get the whole config
        "num_sanity_val_steps": 0,
    }
    flags = defaults | flags | {"callbacks": [*built_in, *own_bar, *callbacks]}
    if distributed.world_size() > 1:
        on_gpus = torch.cuda.is_available() and flags.get("accelerator") != "cpu"
        plugins[1] = TorchElasticEnvironment()
        if flags.pop("sync_batchnorm", on_gpus):
            plugins.append(SyncNorms())
        gpus = torch.cuda.device_count() if on_gpus else 0
        flags |= trainer_layout(flags.get("devices"), gpus) | {"strategy": "ddp"}
    flags["plugins"] = [*plugins, *(given if isinstance(given, list) else [given])]
    return _trainer(**flags)


def _trainer(**flags: Any) -> Trainer:
    try:
        return Trainer(**flags)
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise UserError(f"Lightning refused a setting under trainer: {error}") from error
