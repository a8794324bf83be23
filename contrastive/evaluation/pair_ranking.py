"""Which items are ranked for which, when a split of pairs is scored."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from contrastive.data.pairs.pair_set import PairSet
from contrastive.evaluation.retrieval import baseline_metrics, retrieval_metrics

DIRECTIONS = {"query_to_key": ("query", "key"), "key_to_query": ("key", "query")}


@dataclass(frozen=True)
class Ranking:
    """One direction of one split. Anchors and candidates are ascending item numbers."""

    anchors: Tensor  # (A,)
    candidates: Tensor  # (C,)
    relevant: Tensor  # (P, 2) positions in those two; -1 for an item that is no candidate
    excluded: Tensor  # (E, 2) the same, for what an anchor already has
    popularity: Tensor  # (C,) counts in training

    @classmethod
    def of(cls, splits: Mapping[str, PairSet], name: str, direction: str) -> "Ranking":
        """Images, texts and vectors are ranked within the split, and ids among training's.

        Where the queries are ids, such as users, they are ranked against all keys of training too,
        and the pairs of earlier splits are left out.
        """
        source, target = DIRECTIONS[direction]
        train, held = splits["train"], splits[name]
        recommends = train.query.kind == "id"
        counts = train.counts(target)
        anchors, candidates = (held.side(role)[1].unique() for role in (source, target))
        if train.side(target)[0].kind == "id":
            candidates = counts.nonzero()[:, 0]
        elif recommends:
            candidates = torch.cat([candidates, counts.nonzero()[:, 0]]).unique()

        def positions(*parts: PairSet) -> Tensor:
            numbers = [torch.cat([p.side(role)[1] for p in parts]) for role in (source, target)]
            codes = (numbers[0] * len(counts) + numbers[1]).unique()  # faster than unique(dim=0)
            own, other = codes // len(counts), codes % len(counts)
            return torch.stack([_find(anchors, own), _find(candidates, other)], 1)

        relevant = positions(held)
        earlier = [train, splits["validation"]] if name == "test" else [train]
        excluded = positions(*earlier) if recommends else relevant[:0]
        excluded = excluded[(excluded >= 0).all(1)]
        return cls(anchors, candidates, relevant, excluded, counts[candidates])

    def score(self, anchors: Tensor, candidates: Tensor, device: torch.device) -> dict[str, float]:
        """The measures, given the vectors of the anchors (A, d) and of the candidates (C, d)."""
        return retrieval_metrics(anchors, candidates, self.relevant, self.excluded, device)

    def chance(self) -> dict[str, float]:
        return baseline_metrics(torch.zeros(len(self.candidates)), self.relevant, self.excluded)

    def most_popular(self) -> dict[str, float]:
        return baseline_metrics(self.popularity, self.relevant, self.excluded)


def _find(ascending: Tensor, numbers: Tensor) -> Tensor:
    """Each number's position, or -1."""
    places = torch.searchsorted(ascending, numbers.contiguous()).clamp(max=len(ascending) - 1)
    return torch.where(ascending[places] == numbers, places, -1)
