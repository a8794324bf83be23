"""Joining the other processes of a run."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist

from contrastive.errors import UserError
from contrastive.runtime.cluster import cores_for_each_process, was_launched

LOST_PEER = ("Connection closed by peer", "Connection reset by peer", "Broken pipe")
SECONDS_TO_SETTLE = 0.5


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
                "Another process of this run has ended. The last checkpoint is intact: continue "
                "with `contrastive resume RUN`."
            ) from error
        raise
    dist.destroy_process_group()
    # Gloo's threads outlive the group, and free the last exchange's tensors under the GIL. If the
    # interpreter has begun to exit by then, the process aborts.
    time.sleep(SECONDS_TO_SETTLE)
