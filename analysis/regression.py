"""Fits of one column on others, scored only on groups of rows that they never saw."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.compose import TransformedTargetRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

Array = NDArray[np.float64]
Groups = NDArray[np.integer]
DEGREES = {"linear": 1, "quadratic": 2, "cubic": 3}
MAX_KERNEL_ROWS = 3000
_FOLDS = 5


@dataclass(frozen=True)
class Fit:
    """A model of all the rows, and how models of the other folds did on each."""

    arrays: dict[str, Array]
    held_out: Array
    """Each row's prediction by a model that saw nothing of its group."""
    folds: Groups
    metrics: dict[str, Any]


def _folds(groups: Groups) -> list[tuple[Groups, Groups]]:
    splitter = GroupKFold(min(_FOLDS, len(set(groups))), shuffle=True, random_state=0)
    return list(splitter.split(groups, groups=groups))


def _polynomial(x: Array, y: Array, degree: int) -> dict[str, Array]:
    scaler, terms, line = StandardScaler(), PolynomialFeatures(degree, include_bias=False), LinearRegression()
    make_pipeline(scaler, terms, line).fit(x, y)
    if line.rank_ < terms.n_output_features_:
        raise ValueError(
            f"the rows of a fold cannot fix its {terms.n_output_features_ + 1} coefficients: "
            "a column has too few different values, or follows from the others"
        )
    scaling = {"centre": scaler.mean_, "scale": scaler.scale_}
    return {**scaling, "powers": terms.powers_, "weights": line.coef_, "offset": np.array(line.intercept_)}


def _kernel(x: Array, y: Array, groups: Groups) -> dict[str, Array]:
    """Its width and smoothing are chosen by folds of these rows alone."""
    steps = make_pipeline(StandardScaler(), KernelRidge(kernel="rbf"))
    grid = {"regressor__kernelridge__alpha": [1e-6, 1e-4, 1e-2, 1], "regressor__kernelridge__gamma": [0.03, 0.3, 3]}
    model = TransformedTargetRegressor(steps, transformer=StandardScaler(), check_inverse=False)
    best = GridSearchCV(model, grid, cv=_folds(groups), scoring="neg_mean_squared_error").fit(x, y).best_estimator_
    scaler, ridge, target = best.regressor_[0], best.regressor_[1], best.transformer_
    arrays = {"centre": scaler.mean_, "scale": scaler.scale_, "points": ridge.X_fit_, "gamma": np.array(ridge.gamma)}
    return {**arrays, "weights": ridge.dual_coef_ * target.scale_[0], "offset": np.array(target.mean_[0])}


def predict(arrays: Mapping[str, Array], x: Any) -> Array:
    """A fit's values at `x`, which has one row for each point."""
    scaled = (np.asarray(x, dtype=float) - arrays["centre"]) / arrays["scale"]
    if "powers" in arrays:
        terms = np.column_stack([np.prod(scaled**powers, axis=1) for powers in arrays["powers"]])
    else:
        terms = rbf_kernel(scaled, arrays["points"], gamma=float(arrays["gamma"]))
    return terms @ arrays["weights"] + arrays["offset"]


def fit(x: Array, y: Array, groups: Groups, model: str) -> Fit:
    """`model` is one of DEGREES, or "kernel". Rows of one group always share a fold. Raises ValueError."""
    if (count := len(set(groups))) < 3:
        raise ValueError(f"cross-validation needs at least 3 groups of rows, and there are {count}")
    if model == "kernel" and len(y) > MAX_KERNEL_ROWS:
        raise ValueError(f"a kernel fit takes at most {MAX_KERNEL_ROWS} rows, not {len(y)}")

    def trained(rows: Groups | slice) -> dict[str, Array]:
        if model == "kernel":
            return _kernel(x[rows], y[rows], groups[rows])
        return _polynomial(x[rows], y[rows], DEGREES[model])

    held_out, guessed, folds = np.empty(len(y)), np.empty(len(y)), np.empty(len(y), dtype=int)
    for fold, (train, test) in enumerate(_folds(groups)):
        held_out[test], guessed[test], folds[test] = predict(trained(train), x[test]), y[train].mean(), fold
    metrics = {
        "rows": len(y),
        "groups": count,
        "folds": int(folds.max()) + 1,
        "mean_absolute_error": float(np.abs(held_out - y).mean()),
        "root_mean_square_error": float(np.sqrt(np.mean((held_out - y) ** 2))),
        "r_squared": float(1 - np.mean((held_out - y) ** 2) / y.var()) if np.ptp(y) else None,
        "mean_absolute_error_of_the_mean": float(np.abs(guessed - y).mean()),
    }
    return Fit(trained(slice(None)), held_out, folds, metrics)
