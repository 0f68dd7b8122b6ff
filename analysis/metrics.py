"""Scores. One that the data cannot give is NaN."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist


def r_squared(truth: ArrayLike, predicted: ArrayLike) -> float:
    """The coefficient of determination."""
    truth = np.asarray(truth, dtype=float)
    return 1 - float(np.mean((truth - predicted) ** 2) / truth.var()) if len(truth) > 1 and truth.var() else math.nan


def rate(hits: int, total: int) -> list[float]:
    """A proportion, and the ends of its 95% Wilson interval."""
    if not total:
        return [math.nan] * 3
    share, spread = hits / total, 1.96**2 / total
    half = math.sqrt(spread * share * (1 - share) + spread**2 / 4)
    return [
        round(each, 4)
        for each in (share, (share + spread / 2 - half) / (1 + spread), (share + spread / 2 + half) / (1 + spread))
    ]


def accuracies(truth: NDArray[np.bool_], predicted: NDArray[np.bool_]) -> dict[str, list[float]]:
    """Total accuracy, and the true positive and true negative rates, each as `rate` gives it."""
    right = truth == predicted
    return {
        name: rate(int(right[rows].sum()), int(rows.sum()))
        for name, rows in (("ta", truth | True), ("tpr", truth), ("tnr", ~truth))
    }


def count_matches(truth: NDArray[np.floating], found: NDArray[np.floating], reach: float) -> int:
    """The most pairs of points within `reach` of each other, with each point used once."""
    near = cdist(truth, found) <= reach
    return int(near[linear_sum_assignment(near, maximize=True)].sum())


def detection_scores(matches: int, true: int, reported: int) -> dict[str, float]:
    """F1, with the counts behind it."""
    f1 = 2 * matches / (true + reported) if true else math.nan
    return {"f1": round(f1, 4), "found": matches, "missed": true - matches, "false": reported - matches}
