"""The mean of a correlated series, and its error."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

MIN_LENGTH = 8


class Average(NamedTuple):
    """An error from fewer than about 20 independent samples is itself rough, and tends to be too small."""

    mean: float
    error: float
    """One standard error of the mean."""
    independent_samples: float


def lagged_products(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each lag, the sum of values[t] * values[t + lag] over t and over any further axes."""
    count = len(values)
    power = np.abs(np.fft.rfft(values, 2 * count, axis=0)) ** 2
    return np.fft.irfft(power.reshape(len(power), -1).sum(axis=1), 2 * count)[:count]


def average(series: ArrayLike) -> Average:
    """By Geyer's initial monotone sequence (Statistical Science 7, 473, 1992). Raises ValueError."""
    values = np.asarray(series, dtype=float)
    if (count := len(values)) < MIN_LENGTH:
        raise ValueError(f"an error bar needs at least {MIN_LENGTH} values, and there are {count}")
    if not np.isfinite(values).all():
        raise ValueError("a value is not a finite number")
    if np.ptp(values) == 0:
        return Average(float(values[0]), 0.0, float(count))
    covariance = lagged_products(values - values.mean()) / count
    pairs = covariance[: count - count % 2].reshape(-1, 2).sum(axis=1)
    pairs = np.minimum.accumulate(pairs[: np.argmin(np.append(pairs > 0, False))])
    # Measuring from the series' own mean lowers each summed covariance by the variance of that mean.
    lags = min(4 * len(pairs) - 1, count / 2)
    variance_of_mean = max(2 * pairs.sum() - covariance[0], covariance[0]) / (count - lags)
    samples = np.clip(covariance[0] / variance_of_mean + 1, 1, count)
    return Average(float(values.mean()), float(np.sqrt(variance_of_mean)), float(samples))
