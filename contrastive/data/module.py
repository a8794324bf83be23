"""The Lightning data module: an order derived from a seed, and exact resume."""

import os
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor

from contrastive.data.loader import FixedLoader, ResumableLoader, load_batches
from contrastive.data.order import (
    BalancedOrder,
    BatchOrder,
    SetOrder,
    ShardOrder,
    auto_samples_per_class,
    share_with_positives,
)
from contrastive.data.prepare import Data, load_data, recipe_of
from contrastive.data.shards.samples import Samples
from contrastive.data.sources.items import TableItems
from contrastive.data.sources.pairs import read_pairs
from contrastive.data.split import Split
from contrastive.data.table import ROLES
from contrastive.data.tables.reader import Heading
from contrastive.errors import UserError
from contrastive.runtime import distributed
from contrastive.runtime.terminal import say

VALIDATION_ITEMS = 512  # behind validation/loss, or one whole batch if that is more
READING = (  # the options that go to a source, and not to `load_data`
    *("labels", "columns", "image_dir", "unknown_labels", "shuffle_window", "encoding"),
    *("na_filter", "query_kind", "key_kind", "history", "catalogue", "min_score", "corpus"),
    "below_min_score",
)


class DataModule(LightningDataModule):
    """Splits and serves any data. Its batch order resumes exactly, and each process gets a part.

    Args:
        source: a `Table`, a torch `Dataset`, what `load_data` returned, or a `partial` of a source,
            which is called when the data is needed.
        batch_size: per device; by default the recipe's. It is reduced if there are fewer rows.
        samples_per_class: rows per class in a class-balanced batch, or None for random batches.
            "auto" balances batches if the pairing uses labels and there are many classes.
        seed: of the batch order. By default it is the module's.
        workers: DataLoader workers. By default they are used only if files need decoding.
        options: the command line's `data.` settings, such as `test_fraction` and `cache`.
    """

    data: Data = None  # type: ignore[assignment]  # until `load`
    train_set: Split
    validation_set: Split
    order: BatchOrder

    def __init__(
        self,
        source: Any,
        batch_size: int | None = None,
        samples_per_class: int | str | None = "auto",
        seed: int | None = None,
        workers: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        if batch_size is not None and (type(batch_size) is not int or batch_size < 2):
            raise UserError(f"batch_size must be a whole number, 2 or more, not {batch_size!r}.")
        self.source, self.options, self.samples_per_class = source, options, samples_per_class
        self.batch_size, self.seed, self.workers = batch_size, seed, workers
        self._loader: ResumableLoader | None = None

    def load(self) -> None:
        """Read and split the data, unless that is done."""
        if self.data is not None:
            return
        self.data = data = self.source if isinstance(self.source, Data) else self._read()
        self.train_set, self.validation_set = data.train, data.validation
        if data.has_positives:  # training on validation rows would show which are their positives
            self.train_set = replace(data.fit, draws_partners=True)
            self.validation_set = replace(data.validation, draws_partners=True)
        elif len(data.validation_ids):  # neither SupCon nor the online probe may see their labels
            hidden = {"label": data.table.labels.index_fill(0, data.validation.rows, -1)}
            if data.table.targets is not None:
                hidden["target"] = data.table.targets.index_fill(0, data.validation.rows, 0)
            self.train_set = replace(data.train, fields={**data.train.fields, **hidden})

    def training_items(self, role: str = ROLES[0]) -> Any:
        """The distinct training items, or those of "query" or "key", to build an encoder from."""
        self.load()
        return self.data.training_items(role)

    @property
    def shards(self) -> Samples | None:
        """The samples that `train_set.rows` are positions in, if they are read from shards."""
        return self.data.table.samples

    @property
    def module(self) -> Any:
        """The Lightning module that is being served, if any."""
        return self.trainer.lightning_module if self.trainer else None

    def fetch(self, split: Split, batches: Iterable[Tensor]) -> Generator[Any, None, None]:
        """`split[positions]` for each of `batches`, in order."""
        return load_batches(split, batches, self.workers)

    def setup(self, stage: str = "fit") -> None:
        self.load()
        self.order = self.make_order(self.module)
        if stage == "fit" and self.order.batch_size < self._wanted_batch_size(self.module):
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
        if len(items) < 2 * ranks * max(1, len(self.data.table.sets)):
            items = self.train_set
        if self.data.table.sets:
            of_sets = SetOrder.over(items.sets, self.order.batch_size, 0, ranks)
            steps = min(of_sets.per_epoch, max(1, VALIDATION_ITEMS // (of_sets.batch_size * ranks)))
            batches = list(islice(of_sets.batches(0, distributed.rank()), steps))
            return FixedLoader(partial(self.fetch, items), batches)
        order = BatchOrder.fitted(len(items), self.order.batch_size, 0, ranks)
        whole = order.batch_size * ranks
        wanted = whole * max(1, min(order.per_epoch, VALIDATION_ITEMS // whole))
        return FixedLoader(partial(self.fetch, items), order.covering(wanted, distributed.rank()))

    def predict_dataloader(self) -> FixedLoader:
        """The rows of all splits, in the order of their source."""
        rows = self.data.all_rows()
        batches = torch.arange(len(rows)).split(self._wanted_batch_size(self.module))
        return FixedLoader(partial(self.fetch, rows), batches)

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

    def _read(self) -> Data:
        source, options = self.source, dict(self.options)
        if isinstance(source, partial):
            reading = {name: options.pop(name) for name in READING if name in options}
            source = source(**reading, cache_dir=options.get("cache_dir"))
        towers = self.module.learner.towers if hasattr(self.module, "learner") else ()
        encoders = [tower.encoder for tower in towers]
        known: dict[str, Any] = {
            "encoders": encoders,
            "share_towers": bool(towers) and encoders[0] is encoders[1],
            "workers": self.workers,
            # Outside `fit`, files are read as the encoder was trained on them.
            "as_trained": bool(self.trainer and self.trainer.state.fn != "fit"),
        }
        if teacher := getattr(self.module, "teacher", None):  # what it trained on is not tested on
            known["recorded"] = teacher.record()
        return load_data(source, **known | options)

    def make_order(self, module: Any) -> BatchOrder:
        """The order of the batches for this Lightning module, which may be None."""
        seed = getattr(module, "seed", 0) if self.seed is None else self.seed
        rows, size = self.train_set.rows, self._wanted_batch_size(module)
        order = BatchOrder.fitted(len(rows), size, seed, ranks := distributed.world_size())
        if self.data.table.sets:
            self._check_sets(ranks)
            return SetOrder.over(self.train_set.sets, size, seed, ranks)
        if (samples := self._samples_per_class(module, order.batch_size * ranks)) is not None:
            balance = {"labels": self.train_set.labels, "samples_per_class": samples}
            return BalancedOrder.fitted(len(rows), size, seed, ranks, **balance)
        return (
            order if self.shards is None else ShardOrder.over(self.shards, rows, size, seed, ranks)
        )

    def _check_sets(self, ranks: int) -> None:
        if self.samples_per_class not in ("auto", None):
            raise UserError("Each batch comes from one set of pairs. Drop samples_per_class.")
        sizes = self.train_set.sets.bincount().tolist()
        for one, size in zip(self.data.table.sets, sizes, strict=False):
            if 0 < size < 2 * ranks:
                raise UserError(
                    f"A batch needs two pairs of one set for each process, but {one.name} leaves "
                    f"{size} to train on. Add pairs to it, or leave it out of data.root."
                )

    def _wanted_batch_size(self, module: Any) -> int:
        recipe = getattr(module, "recipe_of", recipe_of)
        return self.batch_size or recipe(self.data.table).batch_size

    def _samples_per_class(self, module: Any, global_batch: int) -> int | str | None:
        if self.samples_per_class != "auto":
            return self.samples_per_class
        uses_labels = hasattr(module, "learner") and module.learner.pairing.uses_labels
        if not uses_labels or self.data.has_positives:
            return None
        if samples := auto_samples_per_class(labels := self.train_set.labels, global_batch):
            say(
                f"Notice: in random batches only {share_with_positives(labels, global_batch):.0%} "
                "of the labelled items would share a batch with another of their class, so "
                f"batches are drawn with samples_per_class={samples}. samples_per_class=null "
                "turns that off."
            )
        return samples


class TableDataModule(DataModule):
    """The `DataModule` of one column of a table, of any kind, or of rows of several.

    Args:
        root: a table, a folder that holds `train.*` and perhaps `val.*` and `test.*`, or shards.
        input: the column of the items. A list of columns is a row of numbers and categories.
        positives: a column whose equal values mark positives; "neighbours"; or "none" for views.
        columns: the columns of `label`, `split`, `group`, `time`, `score` and `id`.
        kind: "image", "text", "vector", "id" or one of your own. By default the cells decide.
        within: rows are positives only if their times differ by this much at most.
        options: those of `DataModule`, and the other settings of `data=table`.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        input: Heading = None,
        positives: str | None = None,
        columns: Mapping[str, Heading] | None = None,
        *,
        kind: str = "auto",
        within: float | None = None,
        **options: Any,
    ) -> None:
        source = partial(TableItems, root, input, kind, positives, within, columns)
        super().__init__(source, **options)


class PairDataModule(DataModule):
    """The `DataModule` of a table of pairs.

    Args:
        root: a table with an optional `split` column, a folder that holds `train.*` and perhaps
            `val.*` and `test.*`, or WebDataset or Parquet shards. A list of tables is several sets.
        query, key: the two columns, each of any kind. A list has a column for each set.
        negatives: a column of hard negatives. A cell holds none, one or a list of keys.
        options: those of `DataModule`, and the other settings of `data=pairs`, such as `columns`,
            `query_kind` and `history`.
    """

    def __init__(
        self,
        root: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
        query: Heading = None,
        key: Heading = None,
        negatives: Heading = None,
        **options: Any,
    ) -> None:
        super().__init__(partial(read_pairs, root, query, key, negatives), **options)
