"""A flake's density matrix before any SCF step, learnt from finished flakes.

Each block is linear in its pair's surroundings. The small errors of many blocks would add up to a wrong field, to
which edge states answer violently, so a second linear model then sets each atom's charge.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from analysis.gap.hamiltonian import Array, Index
from analysis.gap.surroundings import CLASSES, M, Surroundings


@dataclass(frozen=True)
class Example:
    """A finished flake's blocks (pairs, 13, 13), in their pairs' frames."""

    around: Surroundings
    densities: Array
    overlaps: Array
    weight: float

    @classmethod
    def of(cls, around: Surroundings, density: csr_array, overlap: csr_array, weight: float = 1.0) -> Example:
        """From whole matrices."""
        exists, rows, columns = around.places
        blocks = np.zeros((2, *exists.shape))
        blocks[:, exists] = density[rows, columns], overlap[rows, columns]
        densities, overlaps = around.turns @ blocks @ around.turns.mT
        return cls(around, densities, overlaps, weight)


@dataclass(frozen=True)
class StartModel:
    """The weights of blocks are (classes, inputs, 13 x 13)."""

    densities: Array
    overlaps: Array
    charges: Array

    @classmethod
    def fit(cls, examples: Sequence[Example]) -> StartModel:
        """To their blocks and Mulliken charges."""
        classes = np.concatenate([each.around.classes for each in examples])
        weights = np.concatenate([np.full(len(each.around.classes), each.weight) for each in examples])[:, None]

        def by_class(inputs: list[Array], blocks: list[Array], ridge: float) -> Array:
            x, y = weights * np.concatenate(inputs), weights * np.concatenate(blocks).reshape(len(classes), -1)
            return np.array([_ridge(x[classes == n], y[classes == n], ridge) for n in range(np.prod(CLASSES))])

        densities = by_class([e.around.for_densities() for e in examples], [e.densities for e in examples], 1e-3)
        overlaps = by_class([e.around.for_overlaps() for e in examples], [e.overlaps for e in examples], 1e-9)
        # Rounded, they compress well. SIESTA asks for the charge to 1e-4 of an electron, which takes finer overlaps.
        blocks = cls(_rounded(densities, 13), _rounded(overlaps, 26), np.zeros(0))
        return blocks._with_charges(examples, [e.around.electrons(e.densities, e.overlaps) for e in examples])

    def corrected(self, examples: Sequence[Example], errors_ev: Sequence[Array]) -> StartModel:
        """With charges that also make up for the blocks' wrong dipoles, given each atom's error of potential."""
        wanted = []
        for each, errors in zip(examples, errors_ev, strict=True):
            given = each.around.for_charges(self._blocks(each.around)[1]) @ self.charges
            wanted.append(given - each.around.electrons_for(errors))
        return self._with_charges(examples, wanted)

    def _with_charges(self, examples: Sequence[Example], electrons: Sequence[Array]) -> StartModel:
        """They are fitted by the potential that they make."""
        inputs, targets = [], []
        for each, wanted in zip(examples, electrons, strict=True):
            coulomb = each.weight * each.around.coulomb
            inputs.append(coulomb @ each.around.for_charges(self._blocks(each.around)[1]))
            targets.append(coulomb @ wanted)
        return replace(self, charges=_ridge(np.concatenate(inputs), np.concatenate(targets), 1e-3))

    def _blocks(self, around: Surroundings) -> tuple[Array, Array]:
        """The density's blocks, and the electrons that they give each atom."""
        densities = _linear(self.densities, around.classes, around.for_densities())
        return densities, around.electrons(densities, _linear(self.overlaps, around.classes, around.for_overlaps()))

    def density(self, around: Surroundings) -> csr_array:
        """With as many electrons as the neutral flake."""
        (blocks, electrons), (exists, rows, columns) = self._blocks(around), around.places
        values = (around.shares[:, None, None] * around.turns.mT @ blocks @ around.turns)[exists]
        missing = around.for_charges(electrons) @ self.charges - electrons
        places = np.concatenate([rows, around.frontier]), np.concatenate([columns, around.frontier])
        half = csr_array((np.concatenate([values, missing / 2]), places))
        return half + half.T


def _ridge(inputs: Array, targets: Array, strength: float) -> Array:
    return np.asarray(np.linalg.solve(inputs.T @ inputs + strength * np.eye(inputs.shape[1]), inputs.T @ targets))


def _rounded(values: Array, bits: int) -> Array:
    return np.asarray(np.round(values * 2**bits) / 2**bits + 0.0)


def _linear(weights: Array, classes: Index, inputs: Array) -> Array:
    blocks = np.zeros((len(classes), len(M) ** 2))
    for number in np.unique(classes):
        blocks[classes == number] = inputs[classes == number] @ weights[number]
    return blocks.reshape(-1, len(M), len(M))
