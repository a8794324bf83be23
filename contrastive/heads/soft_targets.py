"""A teacher's opinion of which candidate is the positive, in place of a one-hot mask."""

import copy
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from contrastive.precision import full_precision


class SoftTargets:
    """Turns the masks of a `Problem` into weights. With the teacher's score t of each candidate:

    positive = weight * softmax(t / temperature) + (1 - weight) * the one-hot positive
    negative = 1 - positive

    A loss that is linear in its masks, such as InfoNCE's or NCE's, is then its own expectation
    over which candidate is the positive (Hinton et al. 2015).
    """

    draws = False  # whether one positive is drawn by the weights, for a loss that needs masks
    lends_vectors = False  # whether the candidates are the teacher's own, from `vectors_of`
    _is_reversed = False

    def __init__(self, temperature: float, weight: float = 1.0) -> None:
        self.temperature, self.weight = temperature, weight

    def scores(self, queries: Tensor, keys: Tensor) -> Tensor:
        """(Q, K) the teacher's, for items by their numbers; -inf where it has none."""
        raise NotImplementedError

    def vectors_of(self, keys: Tensor) -> Tensor:
        """(K, d) the teacher's, in the student's width."""
        raise NotImplementedError

    def reversed(self) -> Self:
        """For anchors that are the keys of pairs."""
        twin = copy.copy(self)
        twin._is_reversed = True
        return twin

    @torch.no_grad()
    def weights(
        self,
        anchors: Tensor,
        candidates: Tensor,
        positive: Tensor,
        negative: Tensor,
        log_q: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        """Items' numbers (B,) and (M,), and their masks (B, M) -> weights of the same shape."""
        is_ranked = positive | negative
        if self._is_reversed:
            scores = self.scores(candidates, anchors).T
        else:
            scores = self.scores(anchors, candidates)
        logits = scores / self.temperature
        logits = logits if log_q is None else logits - log_q  # as the student's scores are
        target = logits.masked_fill(~is_ranked, -torch.inf).softmax(1).nan_to_num(0)
        if self.weight < 1:
            target = torch.lerp(positive.to(target), target, self.weight)
        if not self.draws:
            return target, (1 - target) * is_ranked
        drawn = (target / torch.empty_like(target).exponential_()).argmax(1, keepdim=True)
        positive = torch.zeros_like(positive).scatter_(1, drawn, True) & is_ranked
        return positive, is_ranked & ~positive


class Cosines(SoftTargets):
    """The teacher has a unit vector for each query and each key, which may be the same items.

    Args:
        vectors: (M, D) those of the queries, and those of the keys.
        places: for each side, the row of `vectors` for each item's number.
    """

    def __init__(
        self, vectors: list[Tensor], places: list[Tensor], temperature: float, weight: float = 1.0
    ) -> None:
        super().__init__(temperature, weight)
        self.queries, self.keys = vectors[0], vectors[-1]
        self.query_places, self.key_places = places[0], places[-1]

    def scores(self, queries: Tensor, keys: Tensor) -> Tensor:
        with full_precision(self.keys):
            return self.queries[self.query_places[queries]] @ self.keys[self.key_places[keys]].T

    def lend_vectors(self, width: int) -> None:
        """Have the student predict the keys: their leading principal axes, if they are wider."""
        self.lends_vectors, spare = True, width - self.keys.shape[1]
        if spare >= 0:
            self._lent = pad(self.keys, (0, spare))
            return
        with full_precision(self.keys):
            axes = torch.linalg.eigh((self.keys.T @ self.keys).cpu().double())[1][:, -width:]
            axes *= axes.gather(0, axes.abs().argmax(0)[None]).sign()  # alike on every machine
            self._lent = self.keys @ axes.to(self.keys)

    def vectors_of(self, keys: Tensor) -> Tensor:
        return self._lent[self.key_places[keys]]


class PairScores(SoftTargets):
    """The teacher has scored only some pairs (2, P), as a cross-encoder does."""

    def __init__(self, pairs: Tensor, scores: Tensor, temperature: float, weight: float) -> None:
        super().__init__(temperature, weight)
        self.codes, order = _codes(*pairs).sort(stable=True)
        self.known = scores[order]

    def scores(self, queries: Tensor, keys: Tensor) -> Tensor:
        codes = _codes(queries[:, None], keys)
        places = torch.searchsorted(self.codes, codes).clamp(max=len(self.codes) - 1)
        return torch.where(self.codes[places] == codes, self.known[places], -torch.inf)


def _codes(queries: Tensor, keys: Tensor) -> Tensor:
    return queries * 2**31 + keys
