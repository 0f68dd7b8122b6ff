"""Pair correlations and diffusion, in whatever units the positions have."""

import numpy as np
from numpy.typing import NDArray
lazy import freud

from analysis.series import lagged_products

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
MIN_FRAMES = 8
_VALUES_AT_ONCE = 4_000_000


def widths(cell: Array) -> Array:
    """The distances between a cell's opposite faces."""
    return 1 / np.linalg.norm(np.linalg.inv(cell), axis=0)


def default_range(atoms: int, cell: Array, periodic: Mask, dimensions: int) -> float:
    """Four mean spacings, or less in a small box, with room for the box to shrink."""
    cell, periodic = cell[:dimensions, :dimensions], periodic[:dimensions]
    spacing = (abs(np.linalg.det(cell)) / atoms) ** (1 / dimensions)
    return float(min(4 * spacing, 0.45 * widths(cell)[periodic].min(initial=np.inf)))


class PairCorrelation:
    """g(r), gathered frame by frame. An ideal gas that fills the box has g = 1, as in LAMMPS's `compute rdf`."""

    def __init__(self, r_max: float, bins: int, dimensions: int = 3) -> None:
        self.edges, self.dimensions = np.linspace(0, r_max, bins + 1), dimensions
        self._sum, self._frames = np.zeros(bins), 0

    def add(self, positions: Array, cell: Array, periodic: Mask, centres: Mask, neighbours: Mask) -> None:
        """`cell` has a vector on each row. The masks are equal, or share no atom. Raises ValueError."""
        size, r_max, same = self.dimensions, self.edges[-1], bool((centres == neighbours).all())
        cell, periodic, positions = cell[:size, :size], periodic[:size], positions[:, :size]
        if not (pairs := int(centres.sum()) * (int(neighbours.sum()) - same)):
            raise ValueError("there is no pair of such atoms")
        if 2.001 * r_max > (narrowest := widths(cell)[periodic].min(initial=np.inf)):
            raise ValueError(f"r_max is {r_max:.4g}, but should be under half the box, which is {narrowest:.4g} wide")
        fractions = positions @ np.linalg.inv(cell)
        # freud's boxes are periodic, so an open side gets a gap that no pair can cross.
        stretch = np.where(periodic, 1, np.ptp(fractions, axis=0) + 2.1 * r_max / widths(cell))
        upright = np.zeros((3, 3))
        upright[:size, :size] = np.linalg.cholesky(cell @ cell.T) * stretch[:, None]
        wrapped = np.zeros((len(positions), 3))
        wrapped[:, :size] = (fractions / stretch % 1 - 0.5) @ upright[:size, :size]
        freud.parallel.set_num_threads(1)
        counter = freud.density.RDF(len(self._sum), r_max)
        system = freud.Box.from_matrix(upright.T, dimensions=size), wrapped[neighbours]
        counter.compute(system, query_points=None if same else wrapped[centres])
        shells = np.diff(self.edges**size) * (np.pi if size == 2 else 4 * np.pi / 3)
        self._sum += counter.bin_counts * abs(np.linalg.det(cell)) / (pairs * shells)
        self._frames += 1

    def curve(self) -> tuple[Array, Array]:
        """The middle of each bin, and g there."""
        return (self.edges[1:] + self.edges[:-1]) / 2, self._sum / self._frames


def mean_square_displacement(positions: NDArray[np.floating]) -> Array:
    """For each lag in frames, over all atoms and time origins. `positions` is (frames, atoms, axes), unwrapped.

    freud's works in single precision, where the short lags of a long run drown in rounding.
    """
    frames, atoms = positions.shape[:2]
    total, share = np.zeros(frames), max(1, _VALUES_AT_ONCE // frames // 3)
    for start in range(0, atoms, share):
        part = positions[:, start : start + share].astype(float)
        part -= part.mean(axis=0)
        squares = (part**2).sum(axis=(1, 2))
        total += (np.cumsum(squares) + np.cumsum(squares[::-1]))[::-1] - 2 * lagged_products(part)
    return np.maximum(total / atoms / np.arange(frames, 0, -1), 0)


def diffusion(times: Array, msd: Array, dimensions: int) -> float:
    """Einstein's relation, from lags of 10% to 50% of the run: earlier ones are ballistic, and later ones noisy."""
    if len(times) < MIN_FRAMES:
        raise ValueError(f"diffusion needs at least {MIN_FRAMES} frames, and there are {len(times)}")
    fitted = slice(max(1, len(times) // 10), len(times) // 2 + 1)
    return float(np.polyfit(times[fitted], msd[fitted], 1)[0] / (2 * dimensions))
