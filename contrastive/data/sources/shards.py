"""Rows that stay in their shards, at a few numbers of memory each."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from contrastive.data.shards.reader import ShardReader
from contrastive.data.sources.unused import implied_by
from contrastive.data.table import ROLES, SplitName, Table, number_classes
from contrastive.data.tables.reader import TableReader
from contrastive.modality import Modality


class ShardTable(Table):
    """A row for each sample, with items of its own. `kinds` holds each role's kind."""

    is_large = True

    def __init__(self, reader: ShardReader, kinds: Mapping[str, Modality]) -> None:
        self.samples = samples = reader.samples
        self.title, self.root, self.warnings = reader.title, reader.root, reader.warnings
        self.splits, self.columns = samples.splits(), []
        for role, kind in kinds.items():
            column = kind.in_shards(samples, role, reader.heading(role))
            assert column is not None
            if len(kinds) == 1:  # like a folder's, it is the whole table
                column = replace(column, heading="")
            elif column.checksums is None:  # those that files will get have too few bits
                column = replace(column, contents=samples.hashes(role).view(np.int64))
            self.columns.append(column)
        self.labels, self.classes = torch.tensor(-1).expand(len(self)), []
        if "label" in reader.roles:
            codes, names = samples.categories("label")
            trains = np.zeros(len(names) + 1, bool)
            trains[codes[self.splits.numpy() == SplitName.TRAIN]] = True
            splits = np.where(trains[:-1], SplitName.TRAIN, SplitName.TEST).tolist()
            numbers, self.classes = number_classes(names, splits)
            self.labels = torch.from_numpy(np.append(numbers.numpy(), -1)[codes])
            self.minus_ones = samples.minus_ones()
        if "group" in reader.roles:
            groups = torch.from_numpy(samples.categories("group")[0]).long()
            self.groups = torch.where(groups >= 0, groups, len(self) + torch.arange(len(self)))
        if self.has_pairs or self.classes:
            self.implied = implied_by(reader.unused(), self, reader.declined)


def pairs_in_shards(reader: TableReader, kinds: Mapping[str, str]) -> ShardTable | None:
    """None for kinds that cannot stay there, hard negatives and `data.columns`."""
    if not isinstance(reader, ShardReader) or reader.roles != set(ROLES) or reader.corpus:
        return None
    found = {role: reader.modality(role, kind) for role, kind in kinds.items()}
    can_stay = all(type(kind).in_shards is not Modality.in_shards for kind in found.values())
    table = ShardTable(reader, found) if can_stay else None
    return None if table is None or table.implied.attributes else table
