"""Probe maps: the atoms' variances as a Gaussian probe would average them. Lengths are in Å."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
PIXEL = 0.7
_TILE = 128


@dataclass(frozen=True)
class ProbeMap:
    """Values on a regular grid."""

    x: Array
    y: Array
    msd: Array
    """(len(x), len(y)), in any unit. NaN marks a pixel that was not measured."""
    width: float
    """The probe's standard deviation."""


def probe_map(
    positions: NDArray[np.floating],
    variances: NDArray[np.floating],
    width: float = 1.5,
    pixel: float = PIXEL,
    margins: Array | float = 0.0,
) -> ProbeMap:
    """The weighted mean of `variances`, on a grid that covers the atoms and `margins` (2, 2) beyond.

    With equal variances the map is flat, so it says nothing of where atoms are missing.
    """
    low, high = np.array([positions.min(axis=0), positions.max(axis=0)]) + np.array([[-1], [1]]) * margins
    x, y = (start + pixel * np.arange(np.ceil((end - start) / pixel) + 1) for start, end in zip(low, high, strict=True))
    total, weight = np.zeros((2, len(x), len(y)))
    order = np.argsort(positions[:, 0])
    along_x = positions[order, 0]
    # In tiles, so that time and memory grow only with the area. Further atoms weigh under 1e-87.
    for i, j in product(range(0, len(x), _TILE), range(0, len(y), _TILE)):
        tile, grids = np.s_[i : i + _TILE, j : j + _TILE], (x[i : i + _TILE], y[j : j + _TILE])
        (left, right), (bottom, top) = ((grid[0] - 20 * width, grid[-1] + 20 * width) for grid in grids)
        near = order[slice(*np.searchsorted(along_x, [left, right]))]
        near = near[(positions[near, 1] > bottom) & (positions[near, 1] < top)]
        across, up = (
            np.exp(-np.minimum(((grid[:, None] - positions[near, axis]) / width) ** 2 / 2, 300))
            for axis, grid in enumerate(grids)
        )
        total[tile], weight[tile] = across * variances[near] @ up.T, across @ up.T
    return ProbeMap(x, y, np.divide(total, weight, out=np.full_like(total, np.nan), where=weight > 1e-80), width)
