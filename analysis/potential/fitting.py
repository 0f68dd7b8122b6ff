"""A ridge fit of energies and forces, from sums whose size does not depend on the number of frames."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve, cholesky, solve_triangular
from scipy.linalg.blas import dsyrk
lazy from sklearn.linear_model import LinearRegression

from analysis.potential.basis import Array, Basis

COHESION_EV = 5.0
"""A lone atom is put this far above a bound one, so that no atom gains by leaving."""
ENERGY_WEIGHT = 25.0
"""An error of 1 eV/Å in one force counts as much as one of √atoms / this, in eV, in the frame's energy."""
STRONG_FORCE = 1.5
"""Frames whose forces have a larger RMS than this, in eV/Å, count for less: errors grow with the forces."""
PENALTIES = 10.0 ** np.arange(-6, -2)
_ROWS_AT_ONCE = 1500


class Sums:
    """The products of the rows' columns: the functions, the count of each element, and the label."""

    def __init__(self, basis: Basis) -> None:
        self.basis, self.frames, self.components = basis, 0, 0
        self._width = len(basis.scales)
        size = self._width + len(basis.numbers) + 1
        self._sums = [np.zeros((size, size), order="F") for _ in ("energies", "forces")]
        self._waiting: list[Array] = []

    def add(self, rows: NDArray[np.floating], numbers: NDArray[np.integer], energy: float, forces: Array) -> None:
        """One labelled frame."""
        table = np.zeros((len(rows), len(self._sums[0])))
        table[:, : self._width], table[:, -1] = rows, [energy, *forces.ravel()]
        table[0, self._width : -1] = [(numbers == number).sum() for number in self.basis.numbers]
        table[0] *= ENERGY_WEIGHT / len(numbers) ** 0.5
        self._waiting.append(table / max(1, np.sqrt(np.mean(forces**2)) / STRONG_FORCE))
        self.frames, self.components = self.frames + 1, self.components + forces.size
        if sum(map(len, self._waiting)) > _ROWS_AT_ONCE:
            self._flush()

    def _flush(self) -> None:
        if self._waiting:
            parts = [each[:1] for each in self._waiting], [each[1:] for each in self._waiting]
            for total, part in zip(self._sums, parts, strict=True):
                dsyrk(1.0, np.vstack(part).T, 1.0, total, overwrite_c=True)
            self._waiting.clear()

    def __add__(self, other: Sums) -> Sums:
        self._flush()
        other._flush()
        both = Sums(self.basis)
        both._sums = [ours + theirs for ours, theirs in zip(self._sums, other._sums, strict=True)]
        both.frames, both.components = self.frames + other.frames, self.components + other.components
        return both

    def _whole(self, part: int) -> Array:
        self._flush()
        return np.asarray(self._sums[part] + np.triu(self._sums[part], 1).T)

    def compositions(self) -> Array:
        """The projector onto the counts of elements whose energy the frames tell."""
        counts = self._whole(0)[self._width : -1, self._width : -1]
        return np.asarray(np.linalg.pinv(counts, rcond=1e-9) @ counts)

    def equations(self) -> Equations:
        """The normal equations of the functions, once the lone atoms' energies are taken off."""
        energies, forces, width = self._whole(0), self._whole(1), self._width
        offsets = np.linalg.pinv(energies[width:-1, width:-1], rcond=1e-9) @ energies[width:-1, -1] + COHESION_EV
        scales = self.basis.scales / np.median(self.basis.scales * np.sqrt(forces.diagonal()[:width] / self.components))
        total = energies + forces
        right = total[:width, -1] - total[:width, width:-1] @ offsets
        return Equations(self.basis, total[:width, :width] * scales * scales[:, None], right * scales, scales, offsets)

    def misfit(self, coefficients: Array) -> float:
        """The RMS of a potential's force errors on these frames, each times its frame's weight."""
        self._flush()
        weights, upper = np.concatenate([coefficients, np.zeros(len(self.basis.numbers)), [-1]]), self._sums[1]
        return float(max(0, 2 * weights @ upper @ weights - weights**2 @ upper.diagonal()) / self.components) ** 0.5


@dataclass(frozen=True)
class Fit:
    """A potential, and how well its frames have fixed it."""

    coefficients: Array
    """Zero for a function that was left out."""
    offsets: Array
    kept: NDArray[np.intp]
    spread: Array
    """(kept, kept): times unit normal noise, a change of the coefficients that labels with unit errors leave open."""


@dataclass(frozen=True)
class Equations:
    """In units of the coefficients' expected sizes."""

    basis: Basis
    matrix: Array
    right: Array
    scales: Array
    offsets: Array

    def _penalised(self, penalty: float) -> Array:
        # The floor is what rounding leaves of the matrix.
        return self.matrix + np.diag(1e4 * penalty + 1e-13 * self.matrix.diagonal())

    def best_penalty(self, held_out: Sums) -> float:
        """The one with which the whole basis is closest on other frames."""
        errors: list[float] = []
        for penalty in PENALTIES:
            factor = cho_factor(self._penalised(penalty), overwrite_a=True, check_finite=False)
            errors.append(held_out.misfit(self.scales * cho_solve(factor, self.right)))
            if errors[-1] > 1.02 * min(errors):
                break
        # Of penalties that do as well, the largest is the safest where there are no frames.
        return float(PENALTIES[np.flatnonzero(np.array(errors) <= 1.01 * min(errors))[-1]])

    def solve(self, penalty: float, products: int) -> Fit:
        """With the functions that help most for their cost, up to this many products for each atom."""
        matrix = self._penalised(penalty)
        kept = _choose(self.basis, matrix, self.right, products)
        # These few rows have the same least squares as all frames and the penalty together.
        sizes = np.sqrt(matrix.diagonal()[kept])
        rows = cholesky(matrix[np.ix_(kept, kept)] / sizes / sizes[:, None])
        labels = solve_triangular(rows, self.right[kept] / sizes, trans="T")
        coefficients, units = np.zeros(len(matrix)), self.scales[kept] / sizes
        coefficients[kept] = units * LinearRegression(fit_intercept=False, tol=1e-14).fit(rows, labels).coef_
        return Fit(coefficients, self.offsets, kept, units[:, None] * solve_triangular(rows, np.eye(len(kept))))


def _choose(basis: Basis, matrix: Array, right: Array, products: int) -> NDArray[np.intp]:
    """Forward selection, by a pivoted Cholesky factorisation. Functions of the same shells share their products."""
    shared: dict[object, set[object]] = {(pair,): set() for pair in range(basis.pairs)}
    for function in basis.functions:
        shared.setdefault(function.shells, set()).update(function.terms)
    number = {shells: place for place, shells in enumerate(shared)}
    own = np.array([*range(basis.pairs), *(number[function.shells] for function in basis.functions)])
    elements = np.repeat(np.arange(len(basis.numbers)), basis.width)
    groups = np.tile(own, len(basis.numbers)) + len(shared) * elements
    costs = np.tile([len(each) for each in shared.values()], len(basis.numbers))[groups]
    shares = costs / np.bincount(groups)[groups]
    left, room = matrix.diagonal().copy(), np.full(len(basis.numbers), products)
    right, factor, kept = right.copy(), np.empty_like(matrix), list[int]()
    while (is_open := (costs <= room[elements]) & (left > 0)).any():
        gains = np.where(is_open, right**2 / np.where(is_open, left, 1) / (0.5 + np.minimum(costs, shares)), -1)
        best, done = int(gains.argmax()), len(kept)
        factor[done] = (matrix[best] - factor[:done, best] @ factor[:done]) / left[best] ** 0.5
        right -= factor[done] * (right[best] / left[best] ** 0.5)
        left -= factor[done] ** 2
        room[elements[best]] -= costs[best]
        costs[groups == groups[best]] = 0
        kept.append(best)
        left[kept] = 0
    return np.sort(kept)
