"""An encoder for users, products and other things that are known only by a name."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from contrastive.errors import UserError
from contrastive.models.base import ItemEncoder, as_strings
from contrastive.models.embedding_table import ABSENT, EmbeddingTable
from contrastive.models.freezing import Freeze
from contrastive.recipe import Recipe

NO_FEATURES = (
    "This is a plain table of ids, which would ignore their features. Drop data.features, or train "
    "a new tower with them (key_encoder=hybrid)."
)


class IdEncoder(ItemEncoder):
    """An embedding table with a learned row for each id: a list of N ids -> (N, width).

    Ids are compared as text, so "007" and "7" differ. An id outside the table gets zeros.
    A state dict records the id of each row, so it loads into a table of those ids in any order.

    Args:
        ids: those seen in training. Repeats count once.
        init_std: the standard deviation of the rows' random initialisation.
        freeze, lr_scale: see `BaseEncoder.tune`.
    """

    kind = "id"
    trains_by_rows = True
    backbone: EmbeddingTable

    def __init__(
        self,
        ids: Sequence[str],
        width: int = Recipe.id_width,
        init_std: float = 0.01,
        freeze: Freeze = "auto",
        lr_scale: float | str = "auto",
    ) -> None:
        super().__init__()
        distinct = dict.fromkeys(map(str, as_strings(ids, "ids")))
        self.rows, self.width = {name: row for row, name in enumerate(distinct)}, width
        self.backbone, self.init_std = EmbeddingTable(len(self.rows), width, init_std), init_std
        self.tune(freeze, lr_scale)
        self.register_state_dict_post_hook(_record_ids)
        self.register_load_state_dict_pre_hook(_match_ids)

    def from_loader(self, items: Any) -> Any:
        """A loader may have collated whole numbers into a tensor."""
        if not isinstance(items, Tensor):
            return list(items)
        if items.ndim != 1 or items.is_floating_point():
            raise UserError(f"An id encoder takes strings, not shape {tuple(items.shape)}.")
        return [str(number) for number in items.tolist()]

    def prepare(self, items: Sequence[str]) -> Tensor:
        """N ids -> their rows in the table, int64 (N,), or -1."""
        return torch.tensor([self.rows.get(name, ABSENT) for name in as_strings(items, "ids")])

    def notices(self, items: Sequence[str]) -> list[str]:
        unseen = [name for name in items if name not in self.rows]
        if not unseen:
            return []
        return [
            f"{len(unseen):,} of {len(items):,} ids, such as {unseen[0]!r}, were not seen in "
            "training. Their vectors are zero."
        ]

    def features(self, rows: Tensor) -> Tensor:
        return self.backbone(rows.clamp(min=0)) * (rows != ABSENT)[:, None]

    def description(self) -> dict[str, Any]:
        return {"ids": list(self.rows), "width": self.width}

    def knows(self, items: Sequence[str]) -> Tensor:
        return self.prepare(items) != ABSENT

    def known_items(self) -> list[str]:
        return list(self.rows)

    def adapt_to(self, column: Any) -> None:
        if column.catalogue is not None:
            raise UserError(NO_FEATURES)

    def extended(self, items: Sequence[str]) -> "IdEncoder":
        if hasattr(items, "catalogue"):
            raise UserError(NO_FEATURES)
        grown = IdEncoder([*self.rows, *items], self.width)
        grown.backbone.weight.data[: len(self.rows)] = self.backbone.weight
        return grown


def _record_ids(encoder: IdEncoder, state: Any, prefix: str, metadata: dict[str, Any]) -> None:
    """In the state dict's metadata, so that its values are still all tensors."""
    metadata["ids"] = list(encoder.rows)


def _match_ids(
    encoder: IdEncoder, state: Any, prefix: str, metadata: dict[str, Any], *_: Any
) -> None:
    """Take the saved order of the rows, which is also that of a saved optimiser's state."""
    if (saved := metadata.get("ids")) is None:
        return
    if differing := sorted(encoder.rows.keys() ^ set(saved)):
        raise UserError(
            f"The saved table has other ids than this IdEncoder: {len(differing):,}, such as "
            f"{differing[0]!r}, are in only one of the two. Build it from the ids that it was "
            "trained on, or get the trained one from load_encoder."
        )
    encoder.rows = {name: row for row, name in enumerate(saved)}
