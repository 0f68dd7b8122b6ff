"""Fit the tight-binding model to DFT levels, and calibrate its uncertainty."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import least_squares, minimize
from sklearn.base import BaseEstimator, RegressorMixin

from analysis.gap.hamiltonian import PRIOR_MEAN, PRIOR_STD, Array, Terms
from analysis.gap.predictor import GapPredictor
from analysis.gap.tight_binding import Solution

LEVELS = 3
"""Filled levels, and empty ones, that a flake contributes."""
# Rows: the gap, then the spacings on each side of it, which count for less the further out they are.
_SPACINGS = np.diff(np.eye(2 * LEVELS), axis=0)[[2, 1, 3, 0, 4]]
_SPACING_ERROR_EV = np.array([0.008, 0.025, 0.025, 0.05, 0.05])
_ROUGH_FLAKES = 50


class TightBindingRegressor(RegressorMixin, BaseEstimator):
    """Gaps (eV) of flakes, given as Terms.

    After `fit`, `predictor_` is the model and `held_out_errors_` has each training flake's error
    under a fit without it (leave-one-out, to first order).
    """

    def __init__(self, max_steps: int = 40) -> None:
        self.max_steps = max_steps

    def fit(self, X: Sequence[Terms], y: ArrayLike, levels: ArrayLike | None = None) -> Self:
        """Fit to gaps `y`, and to `levels` (flakes, 2 LEVELS) around the gap where they are finite."""
        known = np.full((len(X), 2 * LEVELS), np.nan) if levels is None else np.asarray(levels, dtype=float)
        targets = known @ _SPACINGS.T
        targets[:, 0] = y
        weights = np.isfinite(targets) / _SPACING_ERROR_EV
        charges: list[Array | None] = [None] * len(X)
        errors, slopes = np.zeros_like(targets), np.zeros((*targets.shape, len(PRIOR_MEAN)))
        evaluated = np.full_like(PRIOR_MEAN, np.nan)

        # A deep level may be a sigma state, which the model lacks, so large errors count linearly.
        def residuals(offsets: Array) -> Array:
            if not np.array_equal(offsets, evaluated):
                for i, flake in enumerate(X):
                    solution = Solution(flake, PRIOR_MEAN + PRIOR_STD * offsets, charges[i])
                    charges[i], slopes[i] = solution.excess, solution.slopes(_SPACINGS) * PRIOR_STD
                    errors[i] = np.nan_to_num(_SPACINGS @ solution.levels(LEVELS) - targets[i])
                evaluated[:] = offsets
            return np.concatenate([(weights * errors * _damping(weights * errors)).ravel(), offsets])

        def blocks() -> Array:
            scale = weights / (_damping(weights * errors) * np.sqrt(1 + (weights * errors / 2) ** 2))
            return np.asarray(scale[..., None] * slopes)

        def jacobian(offsets: Array) -> Array:
            return np.vstack([*blocks(), np.eye(len(offsets))])

        start = np.zeros_like(PRIOR_MEAN)
        if len(X) > 2 * _ROUGH_FLAKES:  # Most of the steps can be taken on a few of the flakes.
            some = slice(None, None, len(X) // _ROUGH_FLAKES)
            rough = TightBindingRegressor(self.max_steps).fit(X[some], targets[some, 0], known[some])
            start = (rough.predictor_.parameters - PRIOR_MEAN) / PRIOR_STD
        best = least_squares(residuals, start, jacobian, max_nfev=self.max_steps, ftol=1e-3).x
        scaled = residuals(best)[: targets.size].reshape(targets.shape)
        self._calibrate(PRIOR_MEAN + PRIOR_STD * best, blocks(), slopes[:, 0], scaled, errors[:, 0])
        return self

    def _calibrate(self, parameters: Array, blocks: Array, gap_slopes: Array, scaled: Array, errors: Array) -> None:
        """Scale the Laplace covariance, and add a floor, to explain the leave-one-out errors."""
        stacked = blocks.reshape(-1, len(parameters))
        covariance = np.linalg.inv(stacked.T @ stacked + np.eye(len(parameters)))
        held_out, variances = errors.copy(), np.zeros(len(errors))
        for i, (slopes, block) in enumerate(zip(gap_slopes, blocks, strict=True)):
            reach = block @ covariance
            lever = np.linalg.solve(np.eye(len(block)) - reach @ block.T, reach @ slopes)
            held_out[i] += lever @ scaled[i]
            variances[i] = slopes @ covariance @ slopes + lever @ (reach @ slopes)

        def surprise(logs: Array) -> float:
            total = np.exp(logs[0]) * variances + np.exp(2 * logs[1])
            return float((held_out**2 / total + np.log(total)).sum())

        logs = minimize(surprise, [0.0, np.log(0.01)], bounds=[(0, 5), (np.log(0.003), 0)]).x
        covariance *= np.exp(logs[0]) * np.outer(PRIOR_STD, PRIOR_STD)
        self.held_out_errors_ = held_out
        self.predictor_ = GapPredictor(parameters, covariance.astype(float), np.asarray(np.exp(logs[1])))

    def predict(self, X: Sequence[Terms]) -> Array:
        """Gaps in eV. `predictor_.predict` also gives the uncertainty."""
        return np.array([Solution(flake, self.predictor_.parameters).gap_ev for flake in X])


def _damping(errors: Array) -> Array:
    """The factor that makes (factor * error)^2 the soft L1 loss with its knee at 2."""
    return np.asarray(np.sqrt(2 / (1 + np.sqrt(1 + (errors / 2) ** 2))))
