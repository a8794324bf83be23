"""Where a run stands: the share of its schedule that is done, and Lightning's counts of it."""

import math
from typing import Any

from pytorch_lightning import Trainer


def schedule_progress(trainer: Trainer, epochs_done: float, steps_done: int) -> float | None:
    """The share of training done at the middle of the next step, so that no step has a rate of 0.

    It follows `max_epochs` where that is set, and else `max_steps`. None if there is no end.
    """
    batches, epochs = trainer.num_training_batches, trainer.max_epochs or -1
    if epochs > 0 and batches < math.inf:
        done = round(epochs_done * batches)
        step = min(trainer.accumulate_grad_batches, batches - done % batches)
        return min(1, (done / batches + 0.5 * step / batches) / epochs)
    if trainer.max_steps > 0:
        return min(1, (steps_done + 0.5) / trainer.max_steps)
    return (epochs_done + 0.5) / epochs if epochs > 0 else None


def steps_in_all(trainer: Trainer, epochs_done: float) -> int | None:
    """The step at which `max_epochs` will be done, if that can be known."""
    batches, epochs = trainer.num_training_batches, trainer.max_epochs or -1
    if epochs < 0 or batches == math.inf:
        return None
    epoch, batch = divmod(round(epochs_done * batches), int(batches))
    per_epoch = math.ceil(batches / trainer.accumulate_grad_batches)
    left = (epochs - epoch) * per_epoch - batch // trainer.accumulate_grad_batches
    return trainer.global_step + left


def is_last_step(trainer: Trainer) -> bool:
    in_last_epoch = trainer.current_epoch + 1 == trainer.max_epochs
    ends_epochs = in_last_epoch and trainer.is_last_batch
    return trainer.should_stop or trainer.global_step == trainer.max_steps or ends_epochs


def align_loops(checkpoint: dict[str, Any], trainer: Trainer, per_epoch: int) -> None:
    """Set a checkpoint's loop counts from its `epochs_done`, for a loader that can start anywhere.

    Lightning's counts depend on the hook that saved them, and some do not survive a second resume.
    They are also wrong once the number of processes, and so of batches in an epoch, has changed.
    """
    limit = trainer.limit_train_batches
    batches = min(per_epoch, limit) if isinstance(limit, int) else int(per_epoch * limit)
    if "loops" not in checkpoint or batches == 0:
        return
    epoch, batch = divmod(round(checkpoint["epochs_done"] * batches), batches)
    loop = checkpoint["loops"]["fit_loop"]
    # Where Lightning takes a run to be restarting, it completes the last batch by itself.
    unfinished = int(batch > 0 or trainer.max_steps != -1)

    def counts(begun: int, processed: int, completed: int) -> dict[str, int]:
        return {"ready": begun, "started": begun, "processed": processed, "completed": completed}

    total = loop["epoch_loop.batch_progress"]["total"]["processed"]
    loop["epoch_loop.batch_progress"] = {
        "total": counts(total, total, total - unfinished),
        "current": counts(batch, batch, batch - unfinished),
        "is_last_batch": False,
    }
    loop["epoch_loop.state_dict"]["_batches_that_stepped"] = checkpoint["global_step"] - unfinished
    epochs = counts(epoch + (batch > 0), epoch, epoch)
    loop["epoch_progress"] = {"total": epochs, "current": epochs}
    loop.pop("epoch_loop.val_loop.batch_progress", None)
    loop["state_dict"].pop("combined_loader", None)
    checkpoint["epoch"] = epoch
