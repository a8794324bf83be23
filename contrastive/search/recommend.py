"""Each user's best items, of those that they have not seen."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from contrastive.evaluation.nearest import check_top
from contrastive.runtime.terminal import track

HEADER = ("user", "item", "score")
SCORES_AT_ONCE = 2**23

WasSeen = Callable[[Tensor, Tensor], Tensor]  # users (B, 1) and items (B, K) -> bool (B, K)


@torch.no_grad()
def recommend(
    users: Tensor,
    items: Tensor,
    seen: Tensor,
    popularity: Tensor,
    top: int,
    also_seen: WasSeen | None = None,
) -> Iterator[tuple[int, int, float]]:
    """Yield a user's row, an item's row and their cosine: by user, and then best first.

    An item whose vector is zero is never recommended. A user whose vector is zero gets the most
    popular items, each with the score 0.

    Args:
        users, items: unit vectors (U, d) and (C, d).
        seen: (P, 2) rows of a user and of an item that they have.
        popularity: (C,) each item's count.
        also_seen: tells of more such pairs, which cannot be listed.
    """
    check_top(top)
    top, is_unknown, popularity = min(top, len(items)), ~items.any(1), popularity.to(items)
    owners, order = seen[:, 0].sort()
    blocks = torch.arange(len(users)).split(max(1, SCORES_AT_ONCE // len(items)))
    for block in track(blocks, "Recommending", len(blocks)):
        vectors = users[block].to(items)
        scores, is_new = vectors @ items.T, ~vectors.any(1)
        scores[is_new], scores[:, is_unknown] = popularity, -torch.inf
        history = seen[order[slice(*torch.searchsorted(owners, block[[0, -1]] + torch.arange(2)))]]
        scores[history[:, 0] - block[0], history[:, 1]] = -torch.inf
        best, rows = _best(scores, top, block, also_seen)
        is_left = best > -torch.inf
        shown = best.masked_fill(is_new.cpu()[:, None], 0)
        columns = block[:, None].expand_as(rows), rows, shown
        yield from zip(*(column[is_left].tolist() for column in columns), strict=True)


def _best(
    scores: Tensor, top: int, users: Tensor, is_seen: WasSeen | None
) -> tuple[Tensor, Tensor]:
    """The `top` scores of each row and their columns, looking further while any are seen."""
    width = top
    while True:
        best, rows = (part.cpu() for part in scores.topk(width))
        seen = is_seen(users[:, None], rows) & (best > -torch.inf) if is_seen else rows < 0
        if not seen[:, :top].any():
            return best[:, :top], rows[:, :top]
        scores[seen.nonzero()[:, 0], rows[seen]] = -torch.inf
        width = min(4 * width, scores.shape[1])
