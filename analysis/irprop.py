"""A network with one sigmoid hidden layer and a sigmoid output, trained by iRPROP-."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

_GROW, _SHRINK, _FIRST_STEP, _SMALLEST_STEP, _LARGEST_STEP = 1.2, 0.5, 0.1, 1e-6, 50.0
_SATURATED = 16.0


class IRpropRegressor(RegressorMixin, BaseEstimator):
    """Full-batch iRPROP- (Igel and Hüsken, 2000), with FANN's constants and initial weights.

    The output spans 0 to `scale_`. That is `scale`, unless a target is larger: then the span is
    widened, so that no target is clipped. `target_mse` is on targets divided by it.
    """

    def __init__(
        self,
        hidden: int = 100,
        scale: float = 1.0,
        max_epochs: int = 2000,
        target_mse: float = 1e-5,
        random_state: int = 0,
    ) -> None:
        self.hidden = hidden
        self.scale = scale
        self.max_epochs = max_epochs
        self.target_mse = target_mse
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train until the error is down to `target_mse`, or for `max_epochs`."""
        inputs, targets = validate_data(self, X, y, dtype=np.float32, y_numeric=True)
        if targets.min() < 0:
            raise ValueError("a sigmoid output cannot fit a negative target")
        self.scale_ = float(self.scale if targets.max() <= self.scale else 1.05 * targets.max())
        targets = (targets / self.scale_).astype(np.float32)
        rows = np.column_stack([inputs, np.ones(len(inputs), np.float32)])
        negated = np.ascontiguousarray(-rows.T)  # BLAS is faster when neither factor is transposed.
        count = (rows.shape[1] + 1) * self.hidden + 1
        weights = np.random.default_rng(self.random_state).uniform(-0.1, 0.1, count).astype(np.float32)
        slopes, last_signs = np.zeros_like(weights), np.zeros_like(weights)
        steps = np.full_like(weights, _FIRST_STEP)
        (first, second), (first_slopes, second_slopes) = self._layers(weights), self._layers(slopes)
        odds, active = np.empty((2, self.hidden, len(inputs)), np.float32)
        for epoch in range(self.max_epochs + 1):
            # The sigmoid in place, at a third of expit's cost. The clip keeps slow subnormal numbers out.
            np.exp(np.matmul(first, negated, out=odds).clip(-_SATURATED, _SATURATED, out=odds), out=odds)
            np.divide(1, np.add(odds, 1, out=active), out=active)
            output = expit(second[:-1] @ active + second[-1])
            error = output - targets
            self.mse_, self.n_iter_ = float(error @ error) / len(error), epoch
            if self.mse_ <= self.target_mse or epoch == self.max_epochs:
                break
            # Only the slopes' signs matter, so constant factors are left out. As in FANN, the
            # output's slope is kept from vanishing when it saturates.
            error *= np.maximum(output * (1 - output), 0.0099)
            second_slopes[-1] = error.sum()
            second_slopes[:-1] = active @ error
            active -= np.square(active, out=odds)
            active *= error
            np.matmul(active, rows, out=first_slopes)
            first_slopes *= second[:-1, None]
            signs = np.subtract(slopes > 0, slopes < 0, dtype=np.float32)
            agreement = signs * last_signs
            # A parabola through (-1, _SHRINK), (0, 1) and (1, _GROW) is faster than three branches.
            steps *= 1 + agreement * ((_GROW - _SHRINK) / 2 + agreement * ((_GROW + _SHRINK) / 2 - 1))
            np.clip(steps, _SMALLEST_STEP, _LARGEST_STEP, out=steps)
            np.multiply(signs, agreement >= 0, out=last_signs)
            weights -= last_signs * steps
        self.hidden_weights_, self.output_weights_ = first, second
        return self

    def _layers(self, flat: NDArray[np.float32]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Views (hidden, inputs + 1) and (hidden + 1,), each with its bias last."""
        return flat[: -self.hidden - 1].reshape(self.hidden, -1), flat[-self.hidden - 1 :]

    def predict(self, X: ArrayLike) -> NDArray[np.float64]:
        """In the units of the targets."""
        check_is_fitted(self)
        inputs = validate_data(self, X, dtype=np.float64, reset=False)
        hidden = expit(inputs @ self.hidden_weights_[:, :-1].T + self.hidden_weights_[:, -1])
        return self.scale_ * expit(hidden @ self.output_weights_[:-1] + self.output_weights_[-1])
