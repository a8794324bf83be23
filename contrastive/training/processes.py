"""Joining the other processes of a run, and the Trainer that suits them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.plugins.environments import (
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from contrastive import distributed
from contrastive.data.loading import cores_for_each_process
from contrastive.errors import UserError
from contrastive.training.keeper import SafeCheckpointIO
from contrastive.training.sync_norm import SyncNorms

# Flags that the run's own settings stand in for, or that would break an exact resume.
REPLACED_FLAGS = {
    "max_epochs": "epochs",
    "accumulate_grad_batches": "a larger batch_size, with micro_batch_size",
    "limit_train_batches": "trainer.max_steps",
    "fast_dev_run": "trainer.max_steps",
    "max_time": "SIGTERM, which saves and stops",
    "strategy": "trainer.devices, which chooses DDP",
    "logger": "logger=",
}
LOST_PEER = ("Connection closed by peer", "Connection reset by peer", "Broken pipe")


def was_launched() -> bool:
    """Whether a launcher (ours, torchrun or srun) started this process as one of several."""
    if "RANK" not in os.environ and int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        slurm = SLURMEnvironment()
        os.environ.update(
            RANK=str(slurm.global_rank()),
            LOCAL_RANK=str(slurm.local_rank()),
            GROUP_RANK=str(slurm.node_rank()),
            WORLD_SIZE=str(slurm.world_size()),
            LOCAL_WORLD_SIZE=str(slurm.world_size() // int(os.environ["SLURM_NNODES"])),
            MASTER_ADDR=slurm.main_address,
            MASTER_PORT=str(slurm.main_port),
        )
    return "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


def processes_to_launch(flags: dict[str, Any]) -> int:
    """How many processes these Trainer flags ask for; 1 if they have been started already."""
    if was_launched():
        return 1
    if flags.get("num_nodes", 1) != 1:
        raise UserError("Several machines need a launcher. Start each with torchrun, or with srun.")
    return make_trainer(flags, []).num_devices


@contextmanager
def process_group() -> Iterator[None]:
    """Meet the other ranks, if there are any, and put the loss of one in plain words."""
    if not was_launched():
        yield
        return
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(cores_for_each_process())
    # Gloo beside NCCL lets the ranks agree on small things without waiting for their GPUs.
    with_nccl = torch.cuda.is_available() and dist.is_nccl_available()
    dist.init_process_group("cpu:gloo,cuda:nccl" if with_nccl else "gloo")
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, dist.DistError) or any(sign in str(error) for sign in LOST_PEER):
            raise UserError(
                "Another process of this run has ended. The last checkpoint is intact: run the "
                "same command with resume=true."
            ) from error
        raise
    dist.destroy_process_group()


def make_trainer(flags: dict[str, Any], callbacks: list[Callback]) -> Trainer:
    """A Trainer with the user's flags, and without Lightning's own logging and saving."""
    for flag, instead in REPLACED_FLAGS.items():
        if flag in flags:
            raise UserError(f"trainer.{flag} is not supported. Use {instead}.")
    if str(flags.get("precision")) in ("16-true", "bf16-true"):
        raise UserError("Half-precision weights lose small updates. Use bf16-mixed or 16-mixed.")
    flags = flags | {"callbacks": [*flags.get("callbacks", []), *callbacks]}
    plugins: list[Any] = [SafeCheckpointIO(), LightningEnvironment()]
    if (ranks := distributed.world_size()) > 1:
        local = int(os.environ.get("LOCAL_WORLD_SIZE", ranks))
        chosen = flags.get("devices")
        on_gpus = torch.cuda.is_available() and flags.get("accelerator") != "cpu"
        plugins[1] = TorchElasticEnvironment()
        if flags.pop("sync_batchnorm", on_gpus):
            plugins.append(SyncNorms())
        flags |= {
            "devices": chosen if isinstance(chosen, list) or "," in str(chosen) else local,
            "num_nodes": ranks // local,
            # The learner keeps its buffers equal; DDP would send a whole bank at every step.
            "strategy": DDPStrategy(broadcast_buffers=False),
        }
    fixed: dict[str, Any] = {
        "max_epochs": -1,
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "use_distributed_sampler": False,
    }
    try:
        return Trainer(**flags | fixed, plugins=plugins)
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise UserError(f"Lightning refused a setting under trainer: {error}") from error
