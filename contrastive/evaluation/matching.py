"""The probability that a match is right, from its cosine and those of its rivals."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, pad

from contrastive.errors import UserError
from contrastive.evaluation.nearest import ROUNDING, nearest
from contrastive.seeds import derive_generator

RIVALS = 32  # a query's nearest candidates, among which a match's share is taken
TEMPERATURES = (0.01, 0.02, 0.04, 0.08, 0.16)
DRAWS, BINS = 4, 10
MAX_QUERIES, MIN_QUERIES, MAX_SCORES = 2_000, 200, 10_000_000  # for each draw
FAR_OFF, BEYOND_NOISE = 0.1, 1.5  # see `is_far_off`
PRIOR = 0.4  # the precision of a Gaussian prior on the weights, for when there are few queries


class Trials(NamedTuple):
    """Q searches whose outcome is known, each with its K nearest candidates, best first."""

    cosines: Tensor  # (Q, K)
    right: Tensor  # (Q, K) Boolean
    counted: Tensor  # (Q, K) false for what a query has already, which is neither right nor wrong


def check_answers_removed(share: Any) -> float:
    if type(share) not in (int, float) or not 0 <= share < 1:
        raise UserError(f"evaluation.answers_removed must be from 0 to below 1, not {share!r}.")
    return float(share)


def trials(
    queries: Tensor,
    candidates: Tensor,
    relevant: Tensor,
    excluded: Tensor,
    removed: float,
    device: torch.device | None = None,
) -> Trials | None:
    """Search with a share of the answers taken out, in several draws. None if nothing is left.

    Args:
        queries, candidates: (A, d) and (C, d).
        relevant, excluded: (P, 2) rows of a query and a candidate, as for `retrieval_metrics`.
    """
    generator, size = derive_generator("trials"), len(candidates)
    most = min(MAX_QUERIES, max(MIN_QUERIES, MAX_SCORES // size))
    asked = torch.randperm(len(queries), generator=generator)[:most]
    relevant = relevant[relevant[:, 1] >= 0]
    answers = relevant[:, 1].unique()
    if (gone := round(removed * len(answers))) >= size:
        return None
    cosines, codes = [], []
    for _ in range(DRAWS if gone else 1):
        taken = answers[torch.randperm(len(answers), generator=generator)[:gone]]
        kept = torch.ones(size, dtype=torch.bool).index_fill_(0, taken, False).nonzero()[:, 0]
        found, rows = nearest(queries[asked], candidates[kept], RIVALS, device)
        cosines.append(found)
        codes.append(asked[:, None] * size + kept[rows])
    right, has = (
        torch.isin(torch.cat(codes), p[:, 0] * size + p[:, 1]) for p in (relevant, excluded)
    )
    return None if has.all() else Trials(torch.cat(cosines), right, ~has)


class MatchModel(NamedTuple):
    """A logistic regression on a match's cosine, its share, and how far it is behind the best.

    A match's share is its softmax at `temperature` among the query's nearest candidates. It takes
    out each query's own log Z, which a softmax loss leaves free; the cosine tells whether any
    candidate is near at all. The best match has terms of its own, since most users take only it.
    """

    weights: Sequence[float]
    temperature: float

    @classmethod
    def fit(cls, known: Trials) -> Self:
        """By maximum likelihood, with the best of a few temperatures."""
        # Platt's targets, so that a few queries without a mistake do not promise certainty.
        right = known.right[known.counted].double()
        right *= 1 - 1 / (right.sum() / DRAWS + 2)
        fits = {
            t: _logistic(_features(known.cosines, t)[known.counted], right) for t in TEMPERATURES
        }
        best = min(fits, key=lambda t: fits[t][0])
        return cls(fits[best][1].tolist(), best)

    def __call__(self, cosines: Tensor) -> Tensor:
        """(Q, K) probabilities, given each query's `RIVALS` nearest or more, or else all."""
        logits = _features(cosines, self.temperature) @ torch.tensor(self.weights).double()
        return logits.cummin(1).values.sigmoid()  # a further match is never likelier

    def reliability(self, known: Trials) -> dict[str, Any]:
        """For each query's first counted match: bins of probability, and the expected error."""
        first = known.counted & (known.counted.cumsum(1) == 1)
        said, right = self(known.cosines)[first], known.right[first].double()
        bins = list(_bins(said, right))
        error = sum(b["share"] * abs(b["probability"] - b["right"]) for b in bins)
        return {"calibration_error": error, "bins": bins}


def is_far_off(results: Mapping[str, Any], direction: str) -> bool:
    """Whether a run's summary shows a calibration error that is large, and not due to chance.

    With n test queries, a bin that has the share s of them and the probability p is off by
    sqrt(2 p (1 - p) / (pi s n)) on average even if p is right.
    """
    fit = results.get("match_probability", {}).get(direction, {})
    if fit.get("scored_on") != "test":
        return False
    queries = min(MAX_QUERIES, results.get("sample_sizes", {}).get(direction, MAX_QUERIES))
    variances = (b["share"] * b["probability"] * (1 - b["probability"]) for b in fit["bins"])
    noise = sum(math.sqrt(2 * variance / (math.pi * queries)) for variance in variances)
    return bool(fit["calibration_error"] > max(FAR_OFF, BEYOND_NOISE * noise))


def _features(cosines: Tensor, temperature: float) -> Tensor:
    """(Q, K) -> (Q, K, 7)."""
    cosines = cosines.double()
    rivals = cosines[:, :RIVALS]
    is_copy = pad(rivals.diff() > -ROUNDING, (1, 0))  # copies of an answer do not split its share
    log_z = (rivals / temperature).masked_fill(is_copy, -torch.inf).logsumexp(1, keepdim=True)
    share, behind = (cosines / temperature - log_z).exp(), cosines[:, :1] - cosines
    terms = torch.stack([torch.ones_like(share), 10 * cosines, share], 2)
    return torch.cat([terms, 10 * behind[..., None], terms * (behind < ROUNDING)[..., None]], 2)


def _logistic(x: Tensor, y: Tensor) -> tuple[float, Tensor]:
    """The least loss of a logistic regression, and its weights, by Newton's method."""
    centre = pad(x[:, 1:].mean(0), (1, 0))
    x, weights = x - centre, x.new_zeros(x.shape[1])

    def loss(w: Tensor) -> float:
        fit = binary_cross_entropy_with_logits(x @ w, y, reduction="sum")
        return float(fit + PRIOR / 2 * w @ w)

    least = loss(weights)
    for _ in range(50):
        p = (x @ weights).sigmoid()
        slope = x.T @ (p - y) + PRIOR * weights
        curvature = x.T * (p * (1 - p)) @ x + PRIOR * torch.eye(len(weights))
        step = torch.linalg.solve(curvature, slope)
        if slope @ step < 1e-6:
            break
        while (tried := loss(weights - step)) > least:
            step /= 2
        least, weights = tried, weights - step
    weights[0] -= weights @ centre
    return least, weights


def _bins(said: Tensor, right: Tensor) -> Iterator[dict[str, float]]:
    places = (said * BINS).long().clamp(max=BINS - 1)
    for place in places.unique():
        in_bin = places == place
        values = {"probability": said[in_bin], "right": right[in_bin], "share": in_bin.double()}
        yield {name: value.mean().item() for name, value in values.items()}
