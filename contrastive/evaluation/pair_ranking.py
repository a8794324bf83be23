"""Which items are ranked for which, when a split of pairs is scored."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from contrastive.data.split import Split
from contrastive.data.table import ROLES
from contrastive.evaluation.retrieval import (
    Measures,
    Scorer,
    cosine_scorer,
    scorer_metrics,
    spearman_terms,
)
from contrastive.seeds import derive_generator

DIRECTIONS = {"query_to_key": ("query", "key"), "key_to_query": ("key", "query")}
MOST_SCORES, FEWEST_SAMPLED = 100_000_000, 2_000
PAIRS_AT_ONCE = 2**14


@dataclass(frozen=True)
class Ranking:
    """One direction of one split. Anchors and candidates are ascending item numbers."""

    anchors: Tensor  # (A,)
    candidates: Tensor  # (C,)
    relevant: Tensor  # (P, 2) positions in those two; -1 for an item that is no candidate
    excluded: Tensor  # (E, 2) the same, for what an anchor already has
    popularity: Tensor  # (C,) counts in training
    sampled_from: int | None = None  # how many anchors the split has, if these are a sample
    gains: Tensor | None = None  # (P,) the scores of `relevant`, if the pairs have any
    scored: tuple[Tensor, Tensor] | None = None  # every scored pair: positions (J, 2), scores (J,)
    documents: Tensor | None = None  # (C,) from 0, if the candidates are passages of longer texts

    @classmethod
    def of(
        cls,
        splits: Mapping[str, Split],
        name: str,
        direction: str,
        shared: bool = False,
        max_queries: int | str | None = None,
    ) -> "Ranking":
        """Images, texts and vectors are ranked within the split, and ids among training's.

        Where the queries are ids, such as users, they are ranked against all keys of training too,
        and the pairs of earlier splits are left out. With a `shared` tower an item is not its own
        candidate, and an earlier pair is left out both ways round. Nor is an item ranked for one
        with its id, as in BEIR, unless it is relevant.

        Of more than `max_queries` anchors, a sample is ranked that is the same in every run. "auto"
        allows as many as make `MOST_SCORES` scores, and `FEWEST_SAMPLED` in any case.
        """
        source, target = DIRECTIONS[direction]
        train, held = splits["train"], splits[name]
        recommends = train.has_users
        counts = train.side(target).counts()
        listed = held if held.qrels is None else held.qrels
        anchors, candidates = (listed.side(role).numbers.unique() for role in (source, target))
        if held.corpus is not None and target == "key":
            candidates = torch.cat([candidates, held.corpus]).unique()
        if train.side(target).column.modality.is_identifier:
            candidates = train.side(target).learned().nonzero()[:, 0]
        elif recommends:
            candidates = torch.cat([candidates, counts.nonzero()[:, 0]]).unique()
        sampled_from = None
        if max_queries == "auto":
            max_queries = max(FEWEST_SAMPLED, MOST_SCORES // len(candidates))
        if isinstance(max_queries, int) and len(anchors) > max_queries:
            order = torch.randperm(sampled_from := len(anchors), generator=derive_generator(name))
            anchors = anchors[order[:max_queries].sort().values]

        def positions(*parts: Split) -> Tensor:
            numbers = [
                torch.cat([p.side(role).numbers for p in parts]) for role in (source, target)
            ]
            codes = numbers[0] * len(counts) + numbers[1]  # faster than unique(dim=0)
            codes = codes[_find(anchors, numbers[0]) >= 0].unique()
            items, other = codes // len(counts), codes % len(counts)
            return torch.stack([_find(anchors, items), _find(candidates, other)], 1)

        def places(pairs: Split) -> Tensor:
            items, other = (pairs.side(role).numbers for role in (source, target))
            return torch.stack([_find(anchors, items), _find(candidates, other)], 1)

        relevant, gains, scored = positions(held), None, None
        if held.scores is not None and listed.scores is not None:
            graded = held.subset((held.scores > 0) & (places(held)[:, 0] >= 0))
            relevant, gains = places(graded), graded.scores
            is_ranked = ((every := places(listed)) >= 0).all(1)
            scored = every[is_ranked], listed.scores[is_ranked]
        earlier = [train, splits["validation"]] if name == "test" else [train]
        earlier = [pairs if pairs.qrels is None else pairs.qrels for pairs in earlier]
        excluded = positions(*earlier) if recommends else relevant[:0]
        excluded = excluded[(excluded >= 0).all(1)]
        itself = relevant[:0]
        if held.same_ids is not None:
            items, other = (held.same_ids[ROLES.index(role)] for role in (source, target))
            itself = torch.stack([_find(anchors, items), _find(candidates, other)], 1)
            itself = itself[(itself >= 0).all(1)]
        if shared:
            joint = dict(zip(ROLES, train.joint_numbers(), strict=True))
            items = joint[source][anchors]
            links = [torch.stack([items, items], 1)]
            for pairs in earlier if recommends else ():
                links.append(
                    torch.stack([joint[r][pairs.side(r).numbers] for r in (target, source)], 1)
                )
            found = _join(_join(torch.cat(links), items).flip(1), joint[target][candidates]).flip(1)
            is_same = items[found[:, 0]] == joint[target][candidates[found[:, 1]]]
            # A corpus that holds only a few of the queries has other things worded alike.
            if held.corpus is None or 2 * int(is_same.sum()) > len(anchors):
                itself = torch.cat([itself, found[is_same]])
            excluded = torch.cat([excluded, found[~is_same]])
        codes = [part[:, 0] * (len(candidates) + 1) + part[:, 1] for part in (itself, relevant)]
        excluded = torch.cat([excluded, itself[~torch.isin(*codes)]])
        documents, column = None, held.side(target).column
        if column.documents is not None:
            passages = candidates if column.order is None else column.order[candidates]
            documents = column.documents[passages].unique(return_inverse=True)[1]
        marked = relevant, excluded, counts[candidates], sampled_from, gains, scored
        return cls(anchors, candidates, *marked, documents)

    def score(self, anchors: Tensor, candidates: Tensor, device: torch.device) -> Measures:
        """The measures, given the vectors of the anchors (A, d) and of the candidates (C, d)."""
        measures = self._measures(cosine_scorer(anchors, candidates, device), self.sampled_from)
        if self.scored is not None and len(self.scored[1]):
            blocks = self.scored[0].split(PAIRS_AT_ONCE)
            cosines = [cosine_similarity(anchors[b[:, 0]], candidates[b[:, 1]]) for b in blocks]
            if (terms := spearman_terms(torch.cat(cosines), self.scored[1])) is not None:
                measures["spearman"], measures.per_item["spearman"] = terms.mean().item(), terms
        return measures

    def by_words(self, scores: Callable[[Sequence[str]], Tensor], texts: Sequence[str]) -> Measures:
        """The measures, given the candidates' `scores` for any texts, and the anchors' column."""

        def scorer(rows: Tensor) -> Tensor:
            return scores([texts[number] for number in self.anchors[rows].tolist()])

        return self._measures(scorer)

    def chance(self) -> Measures:
        return self._measures(lambda rows: torch.zeros(len(rows), len(self.candidates)))

    def most_popular(self) -> Measures:
        return self._measures(lambda rows: self.popularity.double().repeat(len(rows), 1))

    def _measures(self, scorer: Scorer, sampled_from: int | None = None) -> Measures:
        """A document is ranked by its best passage (MaxP; Dai and Callan 2019)."""
        marked, documents = (self.relevant, self.excluded), self.documents
        if documents is None:
            return scorer_metrics(scorer, len(self.candidates), *marked, self.gains, sampled_from)
        count = int(documents.max()) + 1

        def best(rows: Tensor) -> Tensor:
            scores = scorer(rows)
            owners = documents.to(scores.device).expand_as(scores)
            return scores.new_full((len(rows), count), -torch.inf).scatter_reduce_(
                1, owners, scores, "amax"
            )

        relevant, excluded = (
            torch.stack([pairs[:, 0], documents[pairs[:, 1]]], 1) for pairs in marked
        )
        return scorer_metrics(best, count, relevant, excluded, self.gains, sampled_from)


def _find(ascending: Tensor, numbers: Tensor) -> Tensor:
    """Each number's position, or -1."""
    places = torch.searchsorted(ascending, numbers.contiguous()).clamp(max=len(ascending) - 1)
    return torch.where(ascending[places] == numbers, places, -1)


def _join(pairs: Tensor, values: Tensor) -> Tensor:
    """(P, 2) with each first number replaced by every place at which `values` has it."""
    ascending, order = values.sort()
    first, end = (
        torch.searchsorted(ascending, pairs[:, 0].contiguous(), right=r) for r in (False, True)
    )
    rows = torch.arange(len(pairs)).repeat_interleave(counts := end - first)
    places = order[(first - counts.cumsum(0) + counts)[rows] + torch.arange(len(rows))]
    return torch.stack([places, pairs[rows, 1]], 1)
