"""Before the first step: real items for the momentum encoder, the queue and the bank."""

from collections.abc import Sized
from typing import Any

from pytorch_lightning.utilities.data import sized_len

from contrastive.data.module import DataModule
from contrastive.runtime import distributed
from contrastive.runtime.terminal import track

IDS_IN_A_BATCH, BATCHES_BEFORE_IDS_REPEAT = 2**17, 2**20


def first_id(batch: int) -> int:
    """Where the ids of a batch that has none begin, so that no other batch or rank shares them."""
    slot = batch % BATCHES_BEFORE_IDS_REPEAT * distributed.world_size() + distributed.rank()
    return slot * IDS_IN_A_BATCH


def training_items(module: Any) -> int:
    """The size of the training set, or 0 if a loader of the user's does not tell."""
    if isinstance(source := module.trainer.datamodule, DataModule):
        return len(source.train_set)
    dataset = getattr(_users_loader(module), "dataset", None)
    return len(dataset) if isinstance(dataset, Sized) else 0


def prefill(module: Any) -> None:
    learner, source = module.learner, module.trainer.datamodule
    wanted = max(learner.capacity, int(learner.momentum is not None))
    if wanted == 0:
        return
    is_ours = isinstance(source, DataModule)
    loader = source.covering(wanted) if is_ours else _users_loader(module)
    for number, given in enumerate(track(loader, "Encoding noise", sized_len(loader) or wanted)):
        moved = module.transfer_batch_to_device(given, module.device, 0)
        batch = module.task.as_batch(moved, first_id(-1 - number), training=True)
        views = learner.plan(batch, module.generator("fill", number, module.global_rank))
        module.seed_dropout("fill", number)
        with module.trainer.precision_plugin.forward_context():
            if number == 0:
                learner.calibrate(views)
            if learner.capacity and (is_ours or len(batch.ids) > 1):
                learner.fill(batch, views)
        # A loader of the user's is not yet shared out, so each rank goes through it alone.
        wanted -= len(batch.ids)
        if wanted <= 0 and not is_ours:
            break


def _users_loader(module: Any) -> Any:
    # `trainer.train_dataloader` is set only once the loop has begun to draw from it.
    return module.trainer.fit_loop._data_source.dataloader()
