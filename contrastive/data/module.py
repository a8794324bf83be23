"""What the data modules share: an order derived from a seed, and exact resume."""

from collections.abc import Generator, Iterable
from functools import partial
from typing import Any

from pytorch_lightning import LightningDataModule
from torch import Tensor

from contrastive.data.loader import FixedLoader, ResumableLoader
from contrastive.data.loading import load_batches
from contrastive.data.order import BatchOrder
from contrastive.data.shards.order import ShardOrder
from contrastive.data.shards.samples import Samples
from contrastive.errors import UserError
from contrastive.runtime import distributed
from contrastive.runtime.terminal import say

VALIDATION_ITEMS = 512  # behind validation/loss, or one whole batch if that is more


class ResumableDataModule(LightningDataModule):
    """Serves sets of items: anything with `len` whose `[item numbers]` is a batch.

    A subclass writes `load`, which sets `data`, `train_set` and `validation_set`.

    Args:
        batch_size: on each device. It is cut down where the data has fewer items.
        seed: of the order of batches. By default it is the module's.
        workers: loader processes. By default there are some only where files need decoding.
    """

    data: Any = None
    train_set: Any
    validation_set: Any
    order: BatchOrder

    def __init__(self, batch_size: int, seed: int | None, workers: int | None) -> None:
        super().__init__()
        if type(batch_size) is not int or batch_size < 2:
            raise UserError(f"batch_size must be a whole number, 2 or more, not {batch_size!r}.")
        self.batch_size, self.seed, self.workers = batch_size, seed, workers
        self._loader: ResumableLoader | None = None

    def load(self) -> None:
        """Read and split the data, unless that is done."""
        raise NotImplementedError

    def fetch(self, items: Any, batches: Iterable[Tensor]) -> Generator[Any, None, None]:
        """`items[numbers]` for each of `batches`, in order."""
        return load_batches(items, batches, self.workers)

    def make_order(self, seed: int, ranks: int) -> BatchOrder:
        if self.shards is not None:
            return ShardOrder.over(self.shards, self.train_set.rows, self.batch_size, seed, ranks)
        return BatchOrder.fitted(len(self.train_set), self.batch_size, seed, ranks)

    @property
    def shards(self) -> Samples | None:
        """The samples that `train_set.rows` are positions in, if they are read from shards."""
        return getattr(getattr(self.data, "source", None), "samples", None)

    @property
    def module(self) -> Any:
        """The Lightning module that is being served, if any."""
        return self.trainer.lightning_module if self.trainer else None

    def _options(self, given: dict[str, Any]) -> dict[str, Any]:
        """Outside `fit`, files are read as the encoder was trained on them."""
        as_trained = bool(self.trainer and self.trainer.state.fn != "fit")
        return {"workers": self.workers, "as_trained": as_trained} | given

    def setup(self, stage: str = "fit") -> None:
        self.load()
        seed = getattr(self.module, "seed", 0) if self.seed is None else self.seed
        self.order = self.make_order(seed, distributed.world_size())
        if stage == "fit" and self.order.batch_size < self.batch_size:
            say(
                f"Notice: batch_size is reduced to {self.order.batch_size}, as the training set is "
                "too small for a larger batch."
            )

    def train_dataloader(self) -> ResumableLoader:
        self.teardown()
        fetch, locate = partial(self.fetch, self.train_set), self._locate if self.trainer else None
        self._loader = ResumableLoader(fetch, self.order, distributed.rank(), locate)
        return self._loader

    def val_dataloader(self) -> FixedLoader:
        """Whole batches of a fixed sample, so that the loss can be compared between epochs."""
        items, ranks = self.validation_set, self.order.ranks
        if len(items) < 2 * ranks:
            items = self.train_set
        order = BatchOrder.fitted(len(items), self.order.batch_size, 0, ranks)
        whole = order.batch_size * ranks
        wanted = whole * max(1, min(order.per_epoch, VALIDATION_ITEMS // whole))
        return FixedLoader(partial(self.fetch, items), order.covering(wanted, distributed.rank()))

    def covering(self, wanted: int) -> FixedLoader:
        """This rank's share of `wanted` training items, to fill a queue or bank with."""
        batches = self.order.covering(wanted, distributed.rank())
        return FixedLoader(partial(self.fetch, self.train_set), batches)

    def teardown(self, stage: str = "fit") -> None:
        if self._loader is not None:
            self._loader.close()

    def on_exception(self, exception: BaseException) -> None:
        self.teardown()

    def _locate(self) -> tuple[int, int]:
        trainer: Any = self.trainer
        epoch = 0 if trainer.overfit_batches else trainer.current_epoch
        return epoch, trainer.fit_loop.epoch_loop.batch_progress.current.ready
