"""A flake as the learnt start sees it: its pairs of atoms, each in the frame of its own axis, and what surrounds them.

The flake lies across z. Lengths are in Å and energies in eV. Orbitals are SIESTA's DZP, of which hydrogen has five.
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from analysis.gap.hamiltonian import BOND, Array, Index, terms
from analysis.gap.skeleton import HYDROGEN, Skeleton
from analysis.gap.tight_binding import COULOMB_EV_ANGSTROM, Solution

M = np.array([0, 0, -1, 0, 1, -1, 0, 1, -2, -1, 0, 1, 2])
"""Each orbital's magnetic quantum number: two s, two p and one d shell."""
ORBITALS = np.array([13, 13, 13, 5])
VALENCE = np.array([4, 3, 5, 1])
SHELL_EDGES = np.array([0.0, 0.5, 1.9, 2.6, 3.2, 4.0, 4.6, 5.3])
"""The first shell is the atom itself. Atoms further apart than the last hold no density between them."""
CLASSES = (4, 4, len(SHELL_EDGES) - 1)
_HYDROGEN_BOND = 1.09
_CHARGE_WIDTH, _ON_SITE_EV = 0.7, 4.0
"""An atom's charge is a Gaussian to the others, and more compact to itself."""


class Surroundings:
    """Each pair stands once, with the lower species first. An atom is paired with itself once along each bond."""

    def __init__(self, flake: Skeleton, tight_binding: Array, box: Array) -> None:
        self.flake, self._box, self.solution = flake, box, Solution(terms(flake), tight_binding)
        species, positions, atoms = flake.species, flake.positions, len(flake.species)
        heavy, other = np.repeat(np.arange(flake.size), 3), flake.neighbours.ravel()
        light = other >= flake.size
        self._bonds = np.concatenate([heavy, other[light]]), np.concatenate([other, heavy[light]])
        self.bonded = csr_array((np.ones(len(self._bonds[0])), self._bonds), shape=(atoms, atoms))
        ideal = np.where((species[np.array(self._bonds)] == HYDROGEN).any(axis=0), _HYDROGEN_BOND, BOND)
        self._strains = np.linalg.norm(positions[self._bonds[1]] - positions[self._bonds[0]], axis=1) - ideal
        self._pi = np.pad(self.solution.density_matrix(), (0, atoms - flake.size))
        self._charges, self._potentials = self.solution.charges()[flake.order], self.solution.potentials()

        i, j = KDTree(positions).query_pairs(SHELL_EDGES[-1], output_type="ndarray").T
        i, j = np.where(species[i] <= species[j], [i, j], [j, i])
        self.first, self.second = np.concatenate([self._bonds[0], i]), np.concatenate([self._bonds[0], j])
        self._axes = self._directions(self.first, np.concatenate([self._bonds[1], j]))
        lengths = np.linalg.norm(positions[self.second] - positions[self.first], axis=1)
        shells = np.searchsorted(SHELL_EDGES[1:-1], lengths)
        self.classes: Index = np.ravel_multi_index((species[self.first], species[self.second], shells), CLASSES)
        self._stretch = np.where(shells, lengths - (SHELL_EDGES[shells] + SHELL_EDGES[shells + 1]) / 2, 0)
        self._shares: Array = np.where(shells, 1.0, 0.5 / self.bonded.sum(axis=1)[self.first])
        """A matrix is the sum of these shares of the blocks, and of their transposes."""

        # Mirror images are made alike: the first atom's bonds are always turned the same way from the axis.
        threefold = np.zeros(atoms, dtype=complex)
        np.add.at(threefold, self._bonds[0], self._directions(*self._bonds) ** 3)
        self._lattice = threefold[self.first] / abs(threefold[self.first]) / self._axes**3
        self._handedness = np.where(self._lattice.imag < 0, -1, 1)

    def _directions(self, start: Index, end: Index) -> NDArray[np.complex128]:
        steps = (self.flake.positions[end] - self.flake.positions[start]) @ [1, 1j, 0]
        return np.asarray(steps / abs(steps))

    @cached_property
    def _turns(self) -> Array:
        """(pairs, 13, 13): `turns @ block @ turns.T` is a block in its pair's frame."""
        turns, orbitals, phases = (
            np.zeros((len(self._axes), len(M), len(M))),
            np.arange(len(M)),
            self._axes[:, None] ** M,
        )
        turns[:, orbitals, orbitals - 2 * M] = phases.imag
        turns[:, orbitals, orbitals] = phases.real
        turns[:, M < 0] *= self._handedness[:, None, None]
        return turns

    def for_overlaps(self) -> Array:
        """(pairs, inputs). An overlap depends on the distance alone."""
        return self._stretch[:, None] ** np.arange(5)

    def for_densities(self) -> Array:
        """(pairs, inputs): the distance and pi bond order, and what each end is bonded to, in which direction."""
        (start, end), kinds = self._bonds, np.eye(4)[self.flake.species, 1:]
        drop = self._potentials[end] - self._potentials[start]
        of_bonds = np.column_stack(
            [kinds[end], (self.bonded @ kinds)[end], self._strains, drop, self._pi[start, end], self._pi[end, end]]
        )
        of_pairs = [np.ones(len(self._axes)), self._stretch, self._pi[self.first, self.second], self._lattice.real]
        return np.column_stack([*of_pairs, self._at_ends(self._pi.diagonal(), of_bonds)])

    def for_fields(self, fields: Array) -> Array:
        """(pairs, inputs): fields (atoms, n) at each end, and how they change along its bonds."""
        return self._at_ends(fields, fields[self._bonds[1]] - fields[self._bonds[0]])

    def _at_ends(self, of_atoms: Array, of_bonds: Array) -> Array:
        """For each end of each pair: its own values, and its bonds' sums and first moments in the pair's frame."""
        sums, moments = (np.zeros((len(of_atoms), of_bonds.shape[1]), dtype) for dtype in (float, complex))
        np.add.at(sums, self._bonds[0], of_bonds)
        np.add.at(moments, self._bonds[0], of_bonds * self._directions(*self._bonds)[:, None])
        inputs = []
        for atom in (self.first, self.second):
            turned = moments[atom] / self._axes[:, None]
            inputs += [of_atoms[atom], sums[atom], turned.real, turned.imag * self._handedness[:, None]]
        return np.column_stack(inputs)

    @cached_property
    def susceptibility(self) -> Array:
        """Pi electrons that leave each atom per eV on each."""
        return np.pad(self.solution.susceptibility().astype(float), (0, len(self.flake.species) - self.flake.size))

    @cached_property
    def coulomb(self) -> Array:
        """The potential at each atom of an electron on each, with its images in the box, less the mean over atoms."""
        steps = 2 * np.pi / self._box
        x, y, z = (step * np.arange(-(count := int(3 / _CHARGE_WIDTH / step)), count + 1) for step in steps)
        waves = np.stack(np.meshgrid(x, y, indexing="ij"), axis=2).reshape(-1, 2)
        waves = waves[: len(waves) // 2]  # The opposite ones give the same, and the one in the middle a constant.
        squares = (waves**2).sum(axis=1)[:, None] + z**2
        strengths = (np.exp(-squares * _CHARGE_WIDTH**2) / squares).sum(axis=1)
        phases = np.exp(1j * self.flake.positions[:, :2] @ waves.T) * np.sqrt(strengths)
        phases = (phases - phases.mean(axis=0)).view(float)
        smooth = 8 * np.pi * COULOMB_EV_ANGSTROM / self._box.prod() * (phases @ phases.T)
        return np.asarray(smooth + _ON_SITE_EV * (np.eye(len(smooth)) - 1 / len(smooth)))

    def electrons_for(self, potentials: Array) -> Array:
        """The neutral patterns that make these potentials, but for a constant."""
        return np.linalg.solve(self.coulomb + 1, potentials - potentials.mean(axis=0))

    def for_charges(self, electrons: Array) -> Array:
        """(atoms, inputs): neutral patterns of charge, of which the true one is nearly a sum.

        Some are local. The others make a local potential, or that of tight binding, whatever lies further off.
        The pi electrons screen that, so it is known far better than the charges that make it.
        """
        kinds, bonded = np.eye(4)[self.flake.species], self.bonded

        def by_species(values: Array) -> Array:
            return np.asarray(values[:, :, None] * kinds[:, None]).reshape(len(kinds), -1)

        first, strain = bonded @ kinds[:, 1:], np.bincount(self._bonds[0], self._strains)
        pi = np.column_stack([self._pi.diagonal(), (bonded * self._pi).sum(axis=1)])
        near = by_species(np.column_stack([np.ones(len(kinds)), first, bonded @ first, pi, strain]))
        further = np.column_stack([bonded @ (bonded @ first), bonded @ pi])
        smooth = np.column_stack([electrons, self._charges, self._potentials])
        spread = bonded @ smooth - bonded.sum(axis=1)[:, None] * smooth
        local = np.column_stack([near, further, by_species(np.column_stack([smooth[:, :2], spread])), bonded @ spread])
        wanted = np.column_stack([near, further, smooth[:, 1:]])
        patterns = np.column_stack([local, self.electrons_for(wanted)])
        return np.asarray(patterns - patterns.mean(axis=0))

    @cached_property
    def offsets(self) -> Index:
        """Each atom's first orbital. Orbitals are in the order of the input structure."""
        counts = ORBITALS[self.flake.species][np.argsort(self.flake.order)]
        return np.asarray((np.cumsum(counts) - counts)[self.flake.order])

    @cached_property
    def owners(self) -> Index:
        """Each orbital's atom."""
        atoms = np.argsort(self.flake.order)
        return np.repeat(atoms, ORBITALS[self.flake.species][atoms])

    @cached_property
    def frontier(self) -> Index:
        """Each atom's first p_z orbital, or for hydrogen its first s."""
        return np.asarray(self.offsets + np.where(self.flake.species == HYDROGEN, 0, 3))

    @cached_property
    def _places(self) -> tuple[NDArray[np.bool_], Index, Index]:
        """Which elements of the blocks (pairs, 13, 13) exist, and their rows and columns in a matrix."""
        counts, orbitals = ORBITALS[self.flake.species], np.arange(len(M))
        exists = (orbitals < counts[self.first, None])[:, :, None] & (orbitals < counts[self.second, None])[:, None]
        pair, row, column = np.nonzero(exists)
        return exists, self.offsets[self.first[pair]] + row, self.offsets[self.second[pair]] + column

    def blocks(self, matrix: csr_array) -> Array:
        """(pairs, 13, 13) of a symmetric matrix, in their pairs' frames."""
        exists, rows, columns = self._places
        blocks = np.zeros(exists.shape)
        blocks[exists] = matrix[rows, columns]
        return np.asarray(self._turns @ blocks @ self._turns.mT)

    def matrix(self, blocks: Array) -> csr_array:
        """The symmetric matrix with these blocks."""
        exists, *places = self._places
        half = csr_array(((self._shares[:, None, None] * self._turns.mT @ blocks @ self._turns)[exists], places))
        return half + half.T

    def electrons(self, densities: Array, overlaps: Array) -> Array:
        """Each atom's Mulliken population above its valence, from blocks in their pairs' frames."""
        halves = self._shares * np.einsum("pij,pij->p", densities, overlaps)
        return np.bincount(np.concatenate([self.first, self.second]), np.tile(halves, 2)) - VALENCE[self.flake.species]
