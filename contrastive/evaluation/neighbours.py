"""Each row's nearest other rows, in a time that grows as N log N."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import normalize

from contrastive.evaluation.nearest import nearest
from contrastive.seeds import derive_generator

TREES, LEAF = 4, 4096  # up to their product, an exact search costs no more
SAMPLE, ROUNDS = 256, 3  # of the 2-means that chooses each cut


@torch.no_grad()
def neighbours_of(
    vectors: Tensor, count: int, device: torch.device | None = None, leaf: int = LEAF
) -> Tensor:
    """(N, count) the other rows of `vectors` (N, D) that are nearest by cosine, best first.

    Beyond `TREES * leaf` rows the search is approximate: several times, the rows are halved into
    leaves of like ones, and each is compared only with those of its leaf.
    """
    everything, generator = torch.arange(len(vectors)), derive_generator("neighbours")
    trees, leaf = (1, len(vectors)) if len(vectors) <= TREES * leaf else (TREES, leaf)
    best = torch.full((len(vectors), count), -torch.inf)
    found = torch.full((len(vectors), count), -1)
    for _ in range(trees):
        for rows in _leaves(vectors, everything, max(leaf, 2 * count + 2), generator):
            cosines, others = nearest(part := vectors[rows], part, count + 1, device)
            others, known = rows[others], torch.cat([found[rows], rows[:, None]], dim=1)
            cosines[(others[:, :, None] == known[:, None]).any(2)] = -torch.inf
            best[rows], kept = torch.cat([best[rows], cosines], dim=1).topk(count)
            found[rows] = torch.cat([found[rows], others], dim=1).gather(1, kept)
    return found


def _leaves(
    vectors: Tensor, rows: Tensor, size: int, generator: torch.Generator
) -> Iterator[Tensor]:
    """`rows` in parts of at most `size`. Each cut is at the median, across two clusters' axis."""
    if len(rows) <= size:
        yield rows
        return
    sample = normalize(vectors[rows[torch.randint(len(rows), (SAMPLE,), generator=generator)]])
    sample = sample - sample.mean(0)
    axis = sample[0] - sample[1]
    for _ in range(ROUNDS):
        axis = (sample @ axis).sign() @ sample
    along = torch.cat([normalize(vectors[part]) @ axis for part in rows.split(size)])
    for half in rows[along.argsort(stable=True)].chunk(2):
        yield from _leaves(vectors, half, size, generator)
