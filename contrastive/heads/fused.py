"""The fast engine, for heads that only need a sum over each anchor's negatives.

The few positives are fetched by index, and the sum runs over square tiles. Where the anchors are
their own noise, or two problems are each other's mirror image, each score is computed only once.
"""

from collections.abc import Sequence
from functools import cached_property, reduce
from typing import Literal, Self

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, softplus

from contrastive.heads.matches import Matches, count_any
from contrastive.heads.rows import Problem, Rows
from contrastive.heads.tiles import SumExp, SumSoftplus, Tags, Tiles, sum_sigmoid

MIN_FUSED_TEMPERATURE = 0.02  # below this, a sum of exp(score) may leave float32's range


def data_loss(h: Tensor) -> Tensor:
    """-log P(data | x) = softplus(-h), where P(data | x) = sigmoid(h)."""
    return -logsigmoid(h)


def noise_loss(h: Tensor) -> Tensor:
    """-log P(noise | x) = softplus(h)."""
    return softplus(h, threshold=40)  # beyond which it is h, even in float64


class Scores:
    """The scores, scale * cosine - log_q, of one problem or of two mirrored ones.

    N counts the anchors of both. `k` (N,) counts each anchor's negatives, and `positives` (N, P)
    holds its positives' scores.
    """

    @classmethod
    def of(
        cls, problems: Sequence[Problem], scale: Tensor | float, tile_size: int | None
    ) -> Self | None:
        """None where this engine cannot solve the problems as one."""
        first = problems[0]
        if first.positives is None or first.spans is not None or len(first.noise) == 0:
            return None
        if len(problems) > 1 and not (len(problems) == 2 and _are_mirrored(*problems)):
            return None
        if first.is_in_order:
            return cls(problems, scale, tile_size)
        index, tags, excluded = _read_tags(problems)
        return None if index is None else cls(problems, scale, tile_size, (index, tags, excluded))

    def __init__(
        self,
        problems: Sequence[Problem],
        scale: Tensor | float,
        tile_size: int | None,
        found: tuple[Tensor, Tags, Tensor] | None = None,
    ) -> None:
        """`found` is from `_read_tags`. Rows in order need none, and sorting tags is slow."""
        self.problems, self.scale = problems, scale
        first = problems[0]
        anchors, noise = first.anchors, first.noise
        self._has_negative: Tensor | None = None  # None where all anchors have one
        views: int | None = None
        tags: Tags = []
        if found is None:
            views = 1 + (first.positives or 0)
            self.k = anchors.z.new_full((len(anchors),), len(anchors) - views)
        else:
            index, tags, excluded = found
            self._has_negative = excluded < len(noise)
            self.k = (len(noise) - excluded).clamp(1).to(anchors.z.dtype)
            self.positives = _positives_at(index, problems, scale)

        kind: Literal["one_way", "mirrored", "symmetric"] = "one_way"
        self._log_q = None  # of the anchors, where they are noise too, and then of the noise
        left = problems[1].noise if len(problems) == 2 else anchors
        if noise.log_q is not None or (len(problems) == 2 and left.log_q is not None):
            parts = (x.z.new_zeros(len(x)) if x.log_q is None else x.log_q for x in (left, noise))
            self._log_q = torch.cat(list(parts))
        if len(problems) == 2:
            kind = "mirrored"
        elif noise is anchors and self._log_q is None:
            kind = "symmetric"
        linked = None if first.links is None else (first.links, anchors.item, noise.unpaired)
        self._sides = anchors.z, noise.z
        self._tiles = Tiles(*self._sides, tags, kind, tile_size, linked, views)

    @cached_property
    @torch.enable_grad()  # the loss needs their gradient, whoever asks for them first
    def positives(self) -> Tensor:
        first = self.problems[0]
        return _positives_in_order(first.anchors.z, 1 + (first.positives or 0)) * self.scale

    @property
    def has_negative(self) -> Tensor:
        return self.k > 0 if self._has_negative is None else self._has_negative

    def logsumexp(self, positives: Tensor | None = None, keep: bool = False) -> Tensor:
        """(N,) log of the sum of exp(score) over each anchor's negatives, and any `positives`.

        With `keep`, it has no gradient, and scores that fit in one tile serve the next sum too.
        """
        weights, least = None, None
        if self._log_q is not None:  # each side's weights are at most 1, so that no sum overflows
            sides = self._log_q.split([len(z) for z in self._sides])
            weights = torch.cat([(side.min() - side).exp() for side in sides])
            of_noise = sides[::-1][: len(self.problems)]
            least = torch.cat([side.min().expand(len(sides[0])) for side in of_noise])
        sums = SumExp.apply(*self._sides, self.scale, weights, self._tiles, keep)
        logs = (
            sums if self._has_negative is None else torch.where(self._has_negative, sums, 1)
        ).log()
        logs = logs if least is None else logs - least
        return logs if positives is None else reduce(torch.logaddexp, positives.unbind(1), logs)

    def softmax_loss(self) -> Tensor:
        """(N,) log of the sum of exp(score) over all candidates, less the positives' mean score."""
        if (positives := self.positives).shape[1] == 1:  # the same, in fewer operations
            return softplus(self.logsumexp() - positives.squeeze(1), threshold=40)
        return self.logsumexp(positives) - positives.mean(1)

    def logistic_loss(self, offset: Tensor, ratio: float | None, alike: bool = True) -> Tensor:
        """(N,) values with the mean of the loss that classifies by h = score + offset (N,).

        That is the mean of softplus(-h) over the positives, plus the sum of softplus(h) over the
        negatives or, with a `ratio`, that times its mean over all candidates. `alike` promises
        that an anchor's offset depends only on its k.
        """
        h, weights = self.positives + offset[:, None], self._weights(ratio)
        losses = self.over_positives(data_loss(h))
        if weights is not None:
            losses = losses + weights * noise_loss(h).sum(1)
        return losses + self._mean_softplus(offset, weights, alike)

    def logistic_errors(self, offset: Tensor, ratio: float | None) -> Tensor:
        """(2,) that loss's two terms with sigmoid for softplus. It keeps a single tile for it."""
        h, weights = self.positives + offset[:, None], self._weights(ratio)
        total = sum_sigmoid(*self._sides, self.scale, offset, self._log_q, weights, self._tiles)
        mistaken = self._per_anchor(total).expand(len(h))
        if weights is not None:
            mistaken = mistaken + weights * torch.sigmoid(h).sum(1)
        return self.mean(torch.stack([self.over_positives(torch.sigmoid(-h)), mistaken]))

    def mean(self, values: Tensor) -> Tensor:
        """The mean of (..., N) values over the anchors that have a negative, or a scalar itself."""
        if self._has_negative is None:
            return values.mean(-1) if values.ndim else values
        return self.problems[0].mean(values, self._has_negative)

    @staticmethod
    def over_positives(values: Tensor) -> Tensor:
        """(N,) the row means of (N, P) values."""
        return values.squeeze(1) if values.shape[1] == 1 else values.mean(1)

    def _weights(self, ratio: float | None) -> Tensor | None:
        return None if ratio is None else ratio / (self.k + self.positives.shape[1])

    def _mean_softplus(self, offset: Tensor, weights: Tensor | None, alike: bool) -> Tensor:
        """The weighted sum of softplus(h) over the negatives, for the average anchor with any."""
        if weights is not None and self._tiles.symmetric:  # where all anchors have the same k
            return weights[0] * self._mean_softplus(offset, None, alike)
        inputs = *self._sides, self.scale, offset, self._log_q, weights
        total = SumSoftplus.apply(*inputs, self._tiles, alike, torch.is_grad_enabled())
        return self._per_anchor(total)

    def _per_anchor(self, total: Tensor) -> Tensor:
        counted = self._has_negative
        return total / (len(self.k) if counted is None else counted.sum().clamp(1))


def _positives_in_order(z: Tensor, views: int) -> Tensor:
    """(N, views - 1) each row's cosines with the other views of its item."""
    if views == 2:  # which share each cosine
        return torch.cat([torch.mul(*z.chunk(2)).sum(1, keepdim=True)] * 2)
    shifts = range(len(z) // views, len(z), len(z) // views)
    return torch.stack([(z * z.roll(-shift, 0)).sum(1) for shift in shifts], 1)


def _positives_at(index: Tensor, problems: Sequence[Problem], scale: Tensor | float) -> Tensor:
    """(N, P) the scores of the targets at `index`."""
    anchors, z = problems[0].anchors.z, problems[0].targets.z
    if len(problems) == 1:  # in mirrored ones, row i's partner is row i
        z = z.index_select(0, index.flatten())
    scores = (anchors[:, None] * z.unflatten(0, index.shape)).sum(2) * scale
    log_qs = (problem.targets.log_q for problem in problems)
    each = [scores if log_q is None else scores - log_q[index] for log_q in log_qs]
    return torch.cat(each) if len(each) > 1 else each[0]


def _read_tags(problems: Sequence[Problem]) -> tuple[Tensor | None, Tags, Tensor]:
    """(N, P) where the positives stand, the tags of `Tiles`, and (N,) the counts of `_match`."""
    first = problems[0]
    matches, tags, excluded = _match(first)
    if len(problems) == 2:  # the two sides of a pair have as many negatives, unless they mix
        excluded = torch.cat([excluded, _match(problems[1])[2] if first.shared_ids else excluded])
    if first.anchors.partner is not None:
        return first.anchors.partner[:, None], tags, excluded
    return (
        _find_positives(first, matches[0] if first.noise is first.targets else None),
        tags,
        excluded,
    )


def _match(problem: Problem) -> tuple[list[Matches], Tags, Tensor]:
    """The matches of each tag, their numbers, and (N,) how many noise rows are no negatives."""
    matches = [Matches(*pair) for pair in problem.tags(problem.anchors, problem.noise)]
    numbers = [match.renumbered() for match in matches]
    excluded = count_any(matches, numbers)
    return (
        matches,
        numbers,
        excluded if problem.links is None else excluded + problem.count_linked(),
    )


def _find_positives(problem: Problem, groups: Matches | None) -> Tensor | None:
    """(N, P) each anchor's positives among the targets; None if some anchor has another number.

    Repeated ids can cause that. It is checked only on the CPU, where it needs no wait.
    """
    anchors, targets, count = problem.anchors, problem.targets, problem.positives
    assert count is not None
    groups = groups or Matches(anchors.group, targets.group)
    steps = torch.arange(count + 1, device=anchors.z.device)  # one may be the anchor itself
    index = groups.order[(groups.first[:, None] + steps).clamp_(max=len(targets) - 1)]
    itself = (targets.source[index] == anchors.source[:, None]) & (steps < groups.count[:, None])
    passed = itself.cumsum(1)
    if index.is_cpu and (passed.max() > 1 or not torch.equal(groups.count, count + passed[:, -1])):
        return None
    return torch.where(passed[:, :-1] > 0, index[:, 1:], index[:, :-1])


def _are_mirrored(one: Problem, other: Problem) -> bool:
    """Whether these are the two directions of one batch of pairs, with no other noise."""

    def same(a: Rows, b: Rows) -> bool:
        return a.z is b.z and a.group is b.group and a.source is b.source

    return one.shared_ids == other.shared_ids and all(
        a.anchors.partner is not None and a.noise is a.targets and same(a.noise, b.anchors)
        for a, b in ((one, other), (other, one))
    )
