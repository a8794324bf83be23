"""The embeddings of one batch, as a pairing sees them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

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
    _projected: dict[int, Tensor] = field(default_factory=dict)
    _rows: dict[tuple[str, int], Rows] = field(default_factory=dict)
    encode_momentum: Callable[[int], Tensor] | None = None  # view -> the momentum encoder's output
    tags: Sequence[tuple[Tensor, Tensor]] = ()  # each view's own (group, item), where they differ

    @property
    def keys_are_queries(self) -> bool:
        return self.predict is None and self.encode_momentum is None

    def queries(self, views: Iterable[int]) -> Rows:
        """These views' embeddings, passed through the predictor if there is one."""
        return self._cat("predicted" if self.predict else "projected", views)

    def keys(self, views: Iterable[int]) -> Rows:
        """These views' embeddings, from the momentum encoder if there is one."""
        return self._cat("momentum" if self.encode_momentum else "projected", views)

    def raw_query(self, view: int) -> Tensor:
        """(N, d) as `queries` encodes a view, not normalised."""
        return self._encode("predicted", view)

    def raw_key(self, view: int) -> Tensor:
        """(N, d) as `keys` encodes a view, not normalised."""
        return self._encode("momentum", view)

    def others(self, view: int) -> list[int]:
        return [other for other in self.views if other != view]

    def _cat(self, kind: str, views: Iterable[int]) -> Rows:
        return Rows.cat([self._tagged(kind, view) for view in views])

    def _tagged(self, kind: str, view: int) -> Rows:
        if (kind, view) not in self._rows:
            group, item = self.tags[view] if self.tags else (self.group, self.item)
            self._rows[kind, view] = Rows.tag(self._encode(kind, view), group, item, view)
        return self._rows[kind, view]

    def _encode(self, kind: str, view: int) -> Tensor:
        if kind == "momentum" and self.encode_momentum:
            return self.encode_momentum(view)
        if view not in self._projected:
            self._projected[view] = self.project(view)
        z = self._projected[view]
        return self.predict(z) if kind == "predicted" and self.predict else z
