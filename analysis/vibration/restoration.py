"""Undoing a probe's blur as far as the map's noise allows, onto a grid of standard pixels."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import distance_transform_edt, gaussian_filter, map_coordinates

from analysis.vibration.probe import PIXEL, Array, ProbeMap

SHARPEST = 0.8
"""The probe width (Å) that a perfect map is restored to."""
_BACKGROUND = 4.0
_NOISE_RATIOS = np.logspace(-7, 1, 25)
DETAIL_ORDERS = (4, 7)
"""Powers of the Laplacian. The first shows the atoms around a hole, and the second the hole itself."""


@dataclass(frozen=True)
class Restored:
    """A map on pixels of size PIXEL. No field depends on the input's scale."""

    x: Array
    y: Array
    contrast: Array
    """The sharpened map over its smooth background, minus 1."""
    level: Array
    """The logarithm of the map as measured, with its noise smoothed away and its median at zero."""
    details: Array
    """(DETAIL_ORDERS, x, y): high derivatives of the map, each over its median size."""
    measured: Array
    """1 where the input had a value nearby, otherwise 0."""
    width: float
    noise: float
    """log10 of the ratio of noise to signal power."""

    @property
    def sharp(self) -> bool:
        """Whether single atoms show: the probe is narrow, and the noise is only that of rounding."""
        return self.width < 2 and self.noise < -6


def _gaussian(first: Array, second: Array, variance: float) -> Array:
    """The covariance of white noise seen through two probes whose variances sum to `variance`."""
    return np.exp(-np.minimum((first[:, None] - second) ** 2 / (2 * variance), 100)) / np.sqrt(variance)


def _derivatives(signal: Array, noise: float) -> Array:
    """Filters (DETAIL_ORDERS, ...) that turn a map's modes into those of its high derivatives, above its noise.

    A map is a ratio of two blurs. Where atoms are missing, it holds their products, which are finer than
    the probe: their power falls only as the root of `signal`. That tells a hole from a mere hot spot.
    """
    power, squared_wavenumber = signal + 0.01 * np.sqrt(signal), -np.log(signal.clip(1e-30, 1))
    # A sharp cut at the noise would ring.
    fading = np.exp(-squared_wavenumber / 5) * power / (power + noise)
    return np.array([squared_wavenumber**order * fading for order in DETAIL_ORDERS])


def restore(probe: ProbeMap) -> Restored:
    """Gaussian-process regression, with the noise level that makes the map most likely.

    The kernel is a product over the axes, so two small eigenproblems solve it exactly, at the
    borders too, where a Fourier filter would ring.
    """
    axes, missing = (probe.x, probe.y), np.isnan(probe.msd)
    msd = probe.msd
    if missing.any():
        msd = msd[tuple(distance_transform_edt(missing, return_distances=False, return_indices=True))]
    pixels = np.array([axis[1] - axis[0] for axis in axes])
    scale = msd.mean() or 1.0
    # Noise is relative, so it is uniform only once the background is divided out.
    logarithm = np.log(np.maximum(msd / scale, 1e-4))
    background = gaussian_filter(logarithm, (_BACKGROUND + probe.width) / pixels, mode="nearest")
    relative = np.exp(logarithm - background) - 1

    (across_values, across), (up_values, up) = (np.linalg.eigh(_gaussian(a, a, 2 * probe.width**2)) for a in axes)
    signal = np.outer(across_values.clip(0), up_values.clip(0)) * pixels.prod() / (2 * np.pi)
    modes = across.T @ relative @ up
    power = modes**2 + 1e-30
    # Modes far below any noise level all look alike, and are counted together.
    alive = signal > 1e-3 * _NOISE_RATIOS[0]
    total = signal[alive] + _NOISE_RATIOS[:, None]
    misfit = (power[alive] / total).sum(axis=1) + power[~alive].sum() / _NOISE_RATIOS
    cost = signal.size * np.log(misfit) + np.log(total).sum(axis=1) + np.count_nonzero(~alive) * np.log(_NOISE_RATIOS)
    noise = _NOISE_RATIOS[cost.argmin()]
    weights = modes / (signal + noise) * pixels.prod() / (2 * np.pi)

    x, y = (np.linspace(a[0], a[0] + PIXEL * (n := np.ceil((a[-1] - a[0]) / PIXEL - 0.3)), int(n) + 1) for a in axes)

    def seen_through(width: float) -> Array:
        variance = probe.width**2 + width**2
        return (_gaussian(x, probe.x, variance) @ across) @ weights @ (_gaussian(y, probe.y, variance) @ up).T

    places = np.meshgrid((x - x[0]) / pixels[0], (y - y[0]) / pixels[1], indexing="ij")
    level = np.log(np.maximum(1 + seen_through(probe.width), 0.05))
    level += map_coordinates(background, places, order=1, mode="nearest")
    details = across @ (modes * _derivatives(signal, noise)) @ up.T
    details /= np.median(np.abs(details), axis=(1, 2), keepdims=True) + 1e-6
    if details.shape[1:] != level.shape or not np.allclose(pixels, PIXEL):
        details = np.array([map_coordinates(each, places, mode="nearest") for each in details])
    measured = 1.0 - map_coordinates(missing.astype(float), places, order=0, mode="nearest")
    return Restored(
        x,
        y,
        seen_through(SHARPEST),
        level - np.median(level),
        details,
        measured,
        probe.width,
        float(np.log10(noise * pixels.prod())),
    )
