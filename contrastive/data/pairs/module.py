"""The Lightning data module for pairs."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from contrastive.data.loader import FixedLoader
from contrastive.data.module import ResumableDataModule
from contrastive.data.pairs.pair_set import ROLES
from contrastive.data.pairs.prepare import USUAL_HEADINGS, PairData, load_pairs
from contrastive.data.shards.table import open_table
from contrastive.data.tables.table import Heading, with_roles


class PairDataModule(ResumableDataModule):
    """A LightningDataModule for pairs. It splits them, and its batch order resumes exactly.

    Each process of a distributed run gets its own part of that order.

    Args:
        root: a CSV, TSV, JSON Lines or Parquet file with an optional `split` column, or a folder
            that holds `train.*`, and perhaps `val.*` and `test.*`, or WebDataset or Parquet shards.
        query, key: the two columns, each of images, texts, vectors or ids.
        negatives: a column of hard negatives. A cell holds none, one or a list of keys.
        batch_size: per device. It is reduced if the training set has fewer pairs.
        image_size: for a column of images. By default it is the image encoder's.
        image_dir: the folder that image paths are relative to; by default the table's.
        shuffle_window: how many samples of shards are shuffled together, as in `Shards`.
        seed: the seed of the batch order. By default it is the module's.
        workers: DataLoader workers. By default they are used only if files need decoding.
        columns: the columns of `label`, `split`, `group`, `time`, `score` and `id`.
        encoding: of a text file, if that is not UTF-8.
        options: passed on to `load_pairs`, such as `query_kind`, `history` and `catalogue`.
    """

    data: PairData

    def __init__(
        self,
        root: str | os.PathLike[str] | PairData,
        query: str | None = None,
        key: str | None = None,
        negatives: str | None = None,
        *,
        batch_size: int = 256,
        image_size: Any = None,
        image_dir: str | os.PathLike[str] | None = None,
        shuffle_window: int | None = None,
        seed: int | None = None,
        workers: int | None = None,
        columns: Mapping[str, Heading] | None = None,
        encoding: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(batch_size, seed, workers)
        self.root, self.image_dir, self.encoding = root, image_dir, encoding
        self.columns = {"query": query, "key": key, "negatives": negatives, **with_roles(columns)}
        self.image_size, self.window, self.options = image_size, shuffle_window, options

    def load(self) -> None:
        if isinstance(self.root, PairData):
            self.data = self.root
        elif self.data is None:
            cache_dir = self.options.get("cache_dir")
            table = open_table(
                self.root,
                self.columns,
                self.image_dir,
                cache_dir,
                self.window,
                USUAL_HEADINGS,
                self.encoding,
            )
            encoders = (
                [tower.encoder for tower in self.module.learner.towers]
                if self.module
                else [None, None]
            )
            known = {
                "image_size": self.image_size,
                "share_towers": encoders[0] is not None and encoders[0] is encoders[1],
                "encoder_for": lambda role, _: encoders[ROLES.index(role)],
            }
            self.data = load_pairs(table, **self._options(known | self.options))
        self.train_set, self.validation_set = self.data.train, self.data.validation

    def training_items(self, role: str) -> Any:
        """The distinct training items of "query" or "key", for `IdEncoder` or `VectorEncoder`."""
        self.load()
        return self.data.training_items(role)

    def predict_dataloader(self) -> FixedLoader:
        """The pairs of all splits, in the table's order."""
        splits = self.data.splits.values()
        joined: dict[str, Any] = {
            name: torch.cat([getattr(split, name) for split in splits])
            for name in ("query_ids", "key_ids", "rows")
        }
        pairs = replace(self.data.train, negatives=None, **joined)
        return FixedLoader(partial(self.fetch, pairs), pairs.rows.argsort().split(self.batch_size))
