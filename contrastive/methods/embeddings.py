"""The embeddings of one batch, as a pairing sees them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from contrastive.heads.rows import Rows


@dataclass
class Embeddings:
    """A batch's embeddings as `Rows`, for each view. A view is encoded when first requested."""

    views: range  # all views
    full: range  # the full-size ones, which come first
    group: Tensor
    item: Tensor
    project: Callable[[int], Tensor]  # view -> projector(encoder(view))
    predict: Callable[[Tensor], Tensor] | None
    _encoded: dict[tuple[str, int], Tensor] = field(default_factory=dict)
    _rows: dict[tuple[str, tuple[int, ...]], Rows] = field(default_factory=dict)
    encode_momentum: Callable[[int], Tensor] | None = None  # view -> the momentum encoder's output
    tags: Sequence[tuple[Tensor, Tensor]] = ()  # each view's own (group, item), where they differ

    @property
    def keys_are_queries(self) -> bool:
        return self.predict is None and self.encode_momentum is None

    @property
    def are_distinct(self) -> bool:
        """Whether each row is known to be a group of its own, the same in every view.

        It is checked only on the CPU, where that needs no wait.
        """
        if not self.group.is_cpu or any(group is not self.group for group, _ in self.tags):
            return False
        return 1 < len(self.group) == len(set(self.group.tolist()))

    def queries(self, views: Iterable[int]) -> Rows:
        """These views' embeddings, passed through the predictor if there is one."""
        return self._tagged("predicted" if self.predict else "projected", tuple(views))

    def keys(self, views: Iterable[int]) -> Rows:
        """These views' embeddings, from the momentum encoder if there is one."""
        return self._tagged("momentum" if self.encode_momentum else "projected", tuple(views))

    def raw_query(self, view: int) -> Tensor:
        """(N, d) as `queries` encodes a view, not normalised."""
        return self._encode("predicted", view)

    def raw_key(self, view: int) -> Tensor:
        """(N, d) as `keys` encodes a view, not normalised."""
        return self._encode("momentum", view)

    def others(self, view: int) -> list[int]:
        return [other for other in self.views if other != view]

    def _tagged(self, kind: str, views: tuple[int, ...]) -> Rows:
        if (kind, views) not in self._rows:
            tags = [self.tags[view] if self.tags else (self.group, self.item) for view in views]
            group, item = map(_joined, zip(*tags, strict=True))
            z = _joined([self._encode(kind, view) for view in views])
            numbers = [torch.full_like(ids, v) for v, (_, ids) in zip(views, tags, strict=True)]
            self._rows[kind, views] = Rows.tag(z, group, item, _joined(numbers))
        return self._rows[kind, views]

    def _encode(self, kind: str, view: int) -> Tensor:
        if kind == "momentum" and self.encode_momentum:
            return self.encode_momentum(view)
        if ("projected", view) not in self._encoded:
            self._encoded["projected", view] = self.project(view)
        if kind != "predicted" or not self.predict:
            return self._encoded["projected", view]
        if (kind, view) not in self._encoded:
            self._encoded[kind, view] = self.predict(self._encoded["projected", view])
        return self._encoded[kind, view]


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat(list(parts)) if len(parts) > 1 else parts[0]
