"""How far a flake's Hamiltonian is from self-consistency, judged by the residual of one SCF step.

The electrons answer an error of the potential up to thirty times over, so the residual itself is a poor guide. Tight
binding's susceptibility divides that answer out, atom by atom. What one number for each atom cannot say is learnt.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares
from scipy.sparse import csr_array

from analysis.gap import blocks
from analysis.gap.hamiltonian import Array
from analysis.gap.surroundings import Surroundings

LOCAL_WEIGHT = 0.43
"""The share of the residual to take where no charge moves between atoms."""


@dataclass(frozen=True)
class Step:
    """A finished flake's first residual, and the change of its Hamiltonian from there to the end, in one unit."""

    around: Surroundings
    overlap: csr_array
    residual: csr_array
    change: csr_array


@dataclass(frozen=True)
class ResponseModel:
    """`screening` has the numbers of `_unscreened`, and `remainder` the weights of blocks."""

    screening: Array
    remainder: Array

    @classmethod
    def fit(cls, steps: Sequence[Step]) -> ResponseModel:
        """First the atoms' potentials, then the blocks."""
        pairs = [[_potentials(e.around, matrix, e.overlap) for matrix in (e.residual, e.change)] for e in steps]

        def errors(screening: Array) -> Array:
            return np.concatenate(
                [
                    _unscreened(each.around, screening, seen) - wanted + wanted.mean()
                    for each, (seen, wanted) in zip(steps, pairs, strict=True)
                ]
            )

        screening, rows = least_squares(errors, [0, 0, 0.5, 0.03, 0.5], ftol=1e-4).x, []
        for each in steps:
            rough, inputs = _rough(each.around, screening, each.residual, each.overlap)
            rows.append((each.around.classes, inputs, each.around.blocks(each.change - rough), 1.0))
        return cls(screening, blocks.fitted(rows, 1e-4, 13))

    def change(self, around: Surroundings, residual: csr_array, overlap: csr_array) -> csr_array:
        """What to add to the Hamiltonian that left this residual. It is linear, so any unit serves."""
        rough, inputs = _rough(around, self.screening, residual, overlap)
        return rough + around.matrix(blocks.predicted(self.remainder, around.classes, inputs))


def _potentials(around: Surroundings, matrix: csr_array, overlap: csr_array) -> Array:
    """The V of each atom for which the overlap times (V_i + V_j) / 2 is nearest to the matrix."""
    owned = csr_array(np.eye(len(around.flake.species))[around.owners])
    squares = (owned.T @ overlap.power(2) @ owned).toarray()
    return np.linalg.solve(squares + np.diag(squares.sum(axis=1)), 2 * (matrix * overlap).sum(axis=1) @ owned)


def _unscreened(around: Surroundings, screening: Array, seen: Array) -> Array:
    """The error of each atom's potential, less the mean, that the electrons' answer makes into `seen`."""
    on_site, across_bonds, pi, sigma, scale = screening
    bonded, one = around.bonded.toarray(), np.eye(len(seen))
    coulomb = around.coulomb + on_site * one + across_bonds * bonded
    susceptibility = pi * around.susceptibility + sigma * (np.diag(bonded.sum(axis=1)) - bonded)
    errors = scale * np.linalg.solve(one + coulomb @ susceptibility, seen - seen.mean())
    return np.asarray(errors - errors.mean())


def _rough(around: Surroundings, screening: Array, residual: csr_array, overlap: csr_array) -> tuple[csr_array, Array]:
    """The change if a potential shifted all of an atom's orbitals alike, and the pairs' inputs for the remainder."""
    seen = _potentials(around, residual, overlap)
    errors = _unscreened(around, screening, seen)
    shifts = (errors + seen.mean() - LOCAL_WEIGHT * seen)[around.owners] / 2
    shifted = overlap.copy()
    shifted.data *= np.repeat(shifts, np.diff(overlap.indptr)) + shifts[overlap.indices]
    fields = np.column_stack([seen, errors, around.susceptibility @ errors])
    inputs = np.column_stack([around.for_fields(fields), np.full(len(around.classes), seen.mean())])
    return LOCAL_WEIGHT * residual + shifted, inputs
