"""How much of a result is chance: that of the items it was scored on, and that of the seed."""

import math
from collections.abc import Sequence
from statistics import fmean, variance

import numpy as np
from numpy.typing import ArrayLike

ONE_SIDED, TWO_SIDED = 1.645, 1.96  # standard errors, for 95% confidence


def margin(share: float, count: int) -> float:
    """Half the 95% interval of a mean of `count` scores from 0 to 1 (Agresti and Coull 1998).

    Scores of only 0 and 1 vary the most, so for a measure such as nDCG this is an upper bound.

    >>> round(margin(0.9, 1000), 3), round(margin(1.0, 7), 2)
    (0.019, 0.23)
    """
    padded = count + TWO_SIDED**2
    centre = (min(1, max(0, share)) * count + TWO_SIDED**2 / 2) / padded
    return TWO_SIDED * math.sqrt(centre * (1 - centre) / padded)


def is_clear_gain(ours: float, theirs: float, count: int) -> bool:
    """Whether one mean of `count` scores is above another by more than sampling error.

    Both are of the same items, so their errors mostly cancel, and one score's error is allowed.
    """
    return ours - theirs > margin((ours + theirs) / 2, count) * ONE_SIDED / TWO_SIDED


def paired_margin(
    ours: ArrayLike, theirs: ArrayLike, groups: ArrayLike | None = None, are_shares: bool = True
) -> float:
    """Half the 95% interval of the mean difference between two models' (N,) scores of N items.

    Items with the same number in `groups` (N,) count as one observation: the variance is that of
    the groups' summed residuals. For shares one more disagreement is counted, so that a few
    items on which both models agree prove nothing (after Agresti and Min 2005).

    >>> round(paired_margin([1, 1, 1, 0] * 250, [1, 1, 0, 0] * 250), 3)
    0.027
    """
    from scipy.special import stdtrit

    differences = np.asarray(ours, np.float64) - np.asarray(theirs, np.float64)
    residuals = differences - differences.mean()
    if groups is not None:
        residuals = np.bincount(np.unique(groups, return_inverse=True)[1], residuals)
    if (count := len(residuals)) < 2:
        return math.inf
    squared_error = (residuals**2).sum() / len(differences) ** 2 * count / (count - 1)
    squared_error += 1 / count**2 if are_shares else 0
    return float(stdtrit(count - 1, 0.975) * math.sqrt(squared_error))


def differ_over_seeds(ours: Sequence[float], theirs: Sequence[float]) -> bool:
    """Welch's test at 5% of two settings' results, each from two seeds or more."""
    from scipy.special import stdtrit

    parts = [(variance(values) / len(values), len(values) - 1) for values in (ours, theirs)]
    gap, squared_error = abs(fmean(ours) - fmean(theirs)), sum(part for part, _ in parts)
    if squared_error == 0:
        return gap > 0
    freedom = 1 / sum((part / squared_error) ** 2 / degrees for part, degrees in parts)
    return bool(gap > stdtrit(freedom, 0.975) * math.sqrt(squared_error))
