"""What describes the keys of a log, so that one can be ranked before anybody has chosen it."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from contrastive.data.columns import Column, digest_of
from contrastive.data.tables.items import TableItems
from contrastive.data.tables.table import COLUMN_ROLES, Heading
from contrastive.errors import UserError
from contrastive.runtime.terminal import warn

SETTINGS = {  # those of a table of items -> the catalogue's, for messages
    "data.input": "data.features",
    "data.kind": "data.features_kind",
    "data.columns.id": "data.catalogue_id",
}


@dataclass(frozen=True, eq=False)
class Catalogue:
    """M ids, each with its features: an item of any kind, such as a title or a vector."""

    ids: list[str]
    column: Column
    numbers: Tensor  # (M,) in `column`

    @classmethod
    def read(
        cls,
        root: str | os.PathLike[str],
        id: str,
        features: Heading,
        kind: str = "auto",
        encoding: str | None = None,
    ) -> Self:
        """From two columns of a table. Of an id's rows, the last one that has features counts."""
        columns = dict.fromkeys(COLUMN_ROLES, "none") | {"id": id}
        try:
            table = TableItems(
                root, features, kind, columns=columns, labels="none", encoding=encoding
            )
        except UserError as error:
            message = str(error)
            for general, own in SETTINGS.items():
                message = message.replace(general, own)
            raise UserError(message) from None
        assert table.ids is not None and table.numbers is not None
        rows = [row for row in zip(table.ids, table.numbers.tolist(), strict=True) if row[1] >= 0]
        found = dict(rows)
        if changed := {name for name, number in rows if found[name] != number}:
            warn(
                f"In {table.title}, {len(changed):,} ids, such as {min(changed)!r}, have rows with "
                "different features. Each gets those of its last row."
            )
        return cls(list(found), table.column(), torch.tensor(list(found.values())))

    @property
    def features(self) -> Any:
        """Those of each id, as their encoder takes them."""
        return self.column[self.numbers]

    @property
    def digest(self) -> str:
        return digest_of(ascii((self.ids, self.column.digest, self.numbers.tolist())).encode())


class DescribedIds(list[str]):
    """The ids of training, and a catalogue that may have more."""

    def __init__(self, ids: Iterable[str], catalogue: Catalogue) -> None:
        super().__init__(ids)
        self.catalogue = catalogue
