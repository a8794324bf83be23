"""Gradient-boosted trees, the baseline to beat on vectors and on a table's rows."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from torch import Tensor

from contrastive.data.batch import Items
from contrastive.modality import Estimator, Problem

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

MOST_ROUNDS, FEWEST_ROUNDS = 100, 20
MOST_LEVELS = 255  # of a categorical column, in scikit-learn
# Work is counted in cells read. A tree also pays for itself, and for each column's histograms.
TREE_WORK, COLUMN_WORK = 500_000, 15_000
BUDGET, BUDGET_A_ROW = 5 * 10**8, 25_000  # about two seconds, and a tenth of a millisecond


def boosting(matrix: Callable[[Items], Tensor], levels: Sequence[int] = ()) -> Estimator:
    """scikit-learn's histogram gradient boosting.

    Args:
        matrix: N items -> (N, F), with NaN for gaps.
        levels: for each of the last columns, which hold the codes of categories, their number.
    """
    from sklearn.preprocessing import FunctionTransformer

    inputs = FunctionTransformer(lambda items: matrix(items).numpy())
    return Estimator(inputs, partial(_trees, levels))


def _trees(levels: Sequence[int], problem: Problem) -> "BaseEstimator | None":
    """Where 100 rounds would take too long there are fewer, each with a longer step."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    task, rows, columns, outputs = problem
    trees = 1 if task == "classification" and outputs == 2 else outputs
    work = trees * (TREE_WORK + columns * (COLUMN_WORK + rows))
    affordable = (BUDGET + BUDGET_A_ROW * rows) // work
    if affordable < FEWEST_ROUNDS:
        return None
    rounds = min(affordable, MOST_ROUNDS, max(FEWEST_ROUNDS, rows // 2))
    is_categorical = [False] * (columns - len(levels)) + [n <= MOST_LEVELS for n in levels]
    is_regression = task == "regression"
    return (HistGradientBoostingRegressor if is_regression else HistGradientBoostingClassifier)(
        learning_rate=min(0.3, 10 / rounds),
        max_iter=rounds,
        min_samples_leaf=min(20, max(2, rows // 20)),
        l2_regularization=1.0,  # or long steps diverge on rare classes
        categorical_features=is_categorical,
        early_stopping=False,  # its stratified split fails on a class of one row
        random_state=0,
    )
