"""The Lightning data modules for single items."""

import copy
import os
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch

from contrastive.data.balanced import BalancedOrder, auto_samples_per_class, share_with_positives
from contrastive.data.items import Data, load_data
from contrastive.data.listing import Listing
from contrastive.data.loader import FixedLoader
from contrastive.data.module import ResumableDataModule
from contrastive.data.order import BatchOrder
from contrastive.data.tables.items import TableItems
from contrastive.data.tables.table import Heading
from contrastive.runtime.terminal import say


class ItemDataModule(ResumableDataModule):
    """Serves the rows of a `Listing`, or what `load_data` made of one."""

    data: Data

    def __init__(
        self,
        root: Any,
        batch_size: int = 256,
        samples_per_class: int | str | None = "auto",
        seed: int | None = None,
        workers: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(batch_size, seed, workers)
        self.root, self.samples_per_class, self.options = root, samples_per_class, options

    def load(self) -> None:
        if self.data is not None:
            return
        data, options = self.root, self._options(self.options)
        if not isinstance(data, Data):
            data = load_data(
                self._listing(options), encoder=self.module and self.module.encoder, **options
            )
        self.data, self.validation_set = data, copy.copy(data.validation)
        if data.has_positives:  # training on validation rows would show which are their positives
            self.train_set = copy.copy(data.fit)
            self.train_set.draws_partners = self.validation_set.draws_partners = True
        else:  # neither SupCon nor the online probe may see the labels of the validation rows
            self.train_set = copy.copy(data.train)
            self.train_set.labels = data.train.labels.index_fill(0, data.validation_ids, -1)

    def make_order(self, seed: int, ranks: int) -> BatchOrder:
        order, labels = super().make_order(seed, ranks), self.train_set.labels
        samples: Any = self.samples_per_class
        if samples == "auto":
            pairing = getattr(getattr(self.module, "learner", None), "pairing", None)
            whole, uses_labels = order.batch_size * ranks, getattr(pairing, "uses_labels", False)
            samples = (
                auto_samples_per_class(labels, whole)
                if uses_labels and not self.data.has_positives
                else None
            )
            if samples:
                say(
                    f"Notice: in random batches only {share_with_positives(labels, whole):.0%} of "
                    "the labelled items would share a batch with another of their class, so "
                    f"batches are drawn with samples_per_class={samples}. samples_per_class=null "
                    "turns that off."
                )
        if samples is None:
            return order
        balance = {"labels": labels, "samples_per_class": samples}
        return BalancedOrder.fitted(len(labels), self.batch_size, seed, ranks, **balance)

    def predict_dataloader(self) -> FixedLoader:
        """The rows of all splits, in the order of their source."""
        data = self.data
        rows = torch.cat(
            [split.rows for split in (data.train, data.validation, data.test)]
        ).unique()
        items = data.column.item_set(data.source, rows, None)
        return FixedLoader(
            partial(self.fetch, items), torch.arange(len(rows)).split(self.batch_size)
        )

    def _listing(self, options: dict[str, Any]) -> Any:
        """What `root` lists. The options that it needs are taken out of `options`."""
        return self.root


class TableDataModule(ItemDataModule):
    """A LightningDataModule for one column of a table, of any kind, or for rows of several.

    It splits the rows, its batch order resumes exactly, and each process gets its own part.

    Args:
        root: a table, a folder that holds `train.*` and perhaps `val.*` and `test.*`, or shards.
        input: the column of the items. A list of columns is a row of numbers and categories.
        positives: a column whose equal values mark positives. By default they are views.
        columns: the columns of `label`, `split`, `group`, `time`, `score` and `id`.
        kind: "image", "text", "vector", "id" or one of your own. By default the cells decide.
        within: rows are positives only if their times differ by this much at most.
        batch_size: per device. It is reduced if the training set has fewer rows.
        samples_per_class, seed, workers: as in `ImageDataModule`.
        options: the other settings of `data=table`, such as `test_fraction` and `image_dir`.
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
        batch_size: int = 256,
        samples_per_class: int | str | None = "auto",
        seed: int | None = None,
        workers: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(root, batch_size, samples_per_class, seed, workers, **options)
        self._table = partial(TableItems, root, input, kind, positives, within, columns)

    def training_items(self) -> Any:
        """The distinct training items, for `RowEncoder.fitted`, `IdEncoder` and the like."""
        self.load()
        return self.data.training_items()

    def _listing(self, options: dict[str, Any]) -> Listing:
        names = ("labels", "image_dir", "unknown_labels", "shuffle_window", "encoding", "na_filter")
        reading = {name: options.pop(name) for name in names if name in options}
        return self._table(**reading, cache_dir=options.get("cache_dir"))
