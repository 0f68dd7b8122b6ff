"""A flake's density matrix before any SCF step, learnt from finished flakes.

Each block is linear in its pair's surroundings. The small errors of many blocks would add up to a wrong field, to
which edge states answer violently, so a second linear model then sets each atom's charge.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from analysis.gap import blocks
from analysis.gap.hamiltonian import Array
from analysis.gap.surroundings import Surroundings


@dataclass(frozen=True)
class Example:
    """A finished flake's blocks (pairs, 13, 13), in their pairs' frames."""

    around: Surroundings
    densities: Array
    overlaps: Array
    weight: float


@dataclass(frozen=True)
class StartModel:
    """The weights of blocks are (classes, inputs, 13 x 13)."""

    densities: Array
    overlaps: Array
    charges: Array

    @classmethod
    def fit(cls, examples: Sequence[Example]) -> StartModel:
        """To their blocks and Mulliken charges."""
        densities = [(e.around.classes, e.around.for_densities(), e.densities, e.weight) for e in examples]
        overlaps = [(e.around.classes, e.around.for_overlaps(), e.overlaps, e.weight) for e in examples]
        # SIESTA asks for the charge to 1e-4 of an electron, which takes finer overlaps.
        model = cls(blocks.fitted(densities, 1e-3, 13), blocks.fitted(overlaps, 1e-9, 26), np.zeros(0))
        return model._with_charges(examples, [e.around.electrons(e.densities, e.overlaps) for e in examples])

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
        return replace(self, charges=blocks.ridge(np.concatenate(inputs), np.concatenate(targets), 1e-3))

    def _blocks(self, around: Surroundings) -> tuple[Array, Array]:
        """The density's blocks, and the electrons that they give each atom."""
        densities = blocks.predicted(self.densities, around.classes, around.for_densities())
        overlaps = blocks.predicted(self.overlaps, around.classes, around.for_overlaps())
        return densities, around.electrons(densities, overlaps)

    def density(self, around: Surroundings) -> csr_array:
        """With as many electrons as the neutral flake."""
        densities, electrons = self._blocks(around)
        density, missing = around.matrix(densities), around.for_charges(electrons) @ self.charges - electrons
        return density + csr_array((missing, (around.frontier, around.frontier)), density.shape)
