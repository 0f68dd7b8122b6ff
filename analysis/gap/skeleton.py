"""The bond network of a flake, and the reasons why a structure is not one."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, shortest_path
from scipy.spatial import KDTree
lazy from ase.data import chemical_symbols

SPECIES = "CBNH"
CARBON, BORON, NITROGEN, HYDROGEN = range(4)
ATOMIC_NUMBERS = (6, 5, 7, 1)
MAX_ATOMS = 6000
BOND_RANGE = (1.30, 1.60)
HYDROGEN_BOND_RANGE = (0.90, 1.30)
MAX_BUCKLING = 0.3
MAX_ANGLE_ERROR_DEG = 9.0


class NotAFlakeError(ValueError):
    """The structure is outside what the gap models describe. The message gives the reason."""


@dataclass(frozen=True)
class Skeleton:
    """A flat sp2 network. Heavy atoms come first, then hydrogens."""

    species: NDArray[np.intp]
    """(atoms,) indices into SPECIES."""
    positions: NDArray[np.float64]
    """(atoms, 3) in Å."""
    neighbours: NDArray[np.intp]
    """(heavy atoms, 3) indices of the bonded atoms."""
    order: NDArray[np.intp]
    """(atoms,) where each atom was in the input."""

    @property
    def size(self) -> int:
        """The number of heavy atoms."""
        return len(self.neighbours)

    def sublattices(self) -> NDArray[np.float64]:
        """For each heavy atom, 1 on the larger of the honeycomb's two sublattices and -1 on the other."""
        ends = np.repeat(np.arange(self.size), 3), self.neighbours.ravel()
        bonds = csr_array((np.ones(3 * self.size), ends), shape=(len(self.species),) * 2)
        signs = (-1.0) ** shortest_path(bonds, unweighted=True, indices=0)[: self.size]
        return np.asarray(signs if signs.sum() >= 0 else -signs)


def skeleton(numbers: NDArray[np.integer], positions: NDArray[np.float64], radicals: bool = False) -> Skeleton:
    """Find the bonds of atoms in any order and orientation, or raise NotAFlakeError.

    An odd electron count is refused, unless `radicals` are wanted: the gap models know only closed shells.
    """
    _check_composition(numbers, radicals)
    if not np.isfinite(positions).all():
        raise NotAFlakeError("a coordinate is not a finite number")
    order = np.argsort(numbers == 1, kind="stable")
    species = np.argmax(numbers[order, None] == ATOMIC_NUMBERS, axis=1)
    positions = positions[order]
    bonds = _bonds(species, positions, order)
    heavy = np.count_nonzero(species != HYDROGEN)
    flake = Skeleton(species, positions, bonds.indices[: 3 * heavy].reshape(-1, 3).astype(np.intp), order)
    _check_shape(flake)
    return flake


def _check_composition(numbers: NDArray[np.integer], radicals: bool) -> None:
    if len(numbers) > MAX_ATOMS:
        raise NotAFlakeError(f"it has {len(numbers)} atoms, and the limit is {MAX_ATOMS}")
    if others := sorted(set(numbers.tolist()) - set(ATOMIC_NUMBERS)):
        names = ", ".join(chemical_symbols[number] for number in others)
        raise NotAFlakeError(f"it holds the element {names}; only C, B, N and H are known")
    if numbers.sum() % 2 and not radicals:
        raise NotAFlakeError("it has an odd electron count, so it is a radical with no closed-shell gap")
    if np.count_nonzero(numbers > 1) < 6:
        raise NotAFlakeError("it has fewer than six heavy atoms, so it holds no ring")


def _bonds(species: NDArray[np.intp], positions: NDArray[np.float64], order: NDArray[np.intp]) -> csr_array:
    """The adjacency matrix, once every atom is known to have the bonds that sp2 needs."""
    tree = KDTree(positions)
    if (nearest := tree.query(positions, k=2)[0][:, 1]).min() < HYDROGEN_BOND_RANGE[0]:
        atom = order[nearest.argmin()] + 1
        raise NotAFlakeError(f"atom {atom} is {nearest.min():.2f} Å from another; are lengths in Å?")
    first, second = tree.query_pairs(BOND_RANGE[1], output_type="ndarray").T
    length = np.linalg.norm(positions[first] - positions[second], axis=1)
    light = species[second] == HYDROGEN
    if (short := ~light & (length < BOND_RANGE[0])).any():
        atom = order[first[short][0]] + 1
        raise NotAFlakeError(f"atom {atom} has a bond of {length[short][0]:.2f} Å, too short for sp2")
    keep = ~light | ((length < HYDROGEN_BOND_RANGE[1]) & (species[first] != HYDROGEN))
    ends = np.concatenate([first[keep], second[keep]]), np.concatenate([second[keep], first[keep]])
    bonds = csr_array((np.ones(len(ends[0])), ends), shape=(len(species),) * 2)
    count, wanted = np.diff(bonds.indptr), np.where(species == HYDROGEN, 1, 3)
    if (wrong := np.flatnonzero(count != wanted)).size:
        at = wrong[0]
        bare = count[at] < wanted[at] and species[at] != HYDROGEN
        raise NotAFlakeError(
            f"atom {order[at] + 1} ({SPECIES[species[at]]}) has {count[at]} bonds, not {wanted[at]}"
            + (": a bare edge, which needs a hydrogen" if bare else "")
        )
    if (pieces := connected_components(bonds, return_labels=False)) > 1:
        raise NotAFlakeError(f"it is {pieces} separate molecules; give one flake")
    return bonds


def _check_shape(flake: Skeleton) -> None:
    centred = flake.positions[: flake.size] - flake.positions[: flake.size].mean(axis=0)
    normal = np.linalg.eigh(centred.T @ centred)[1][:, 0]
    if (height := np.abs(centred @ normal).max()) > MAX_BUCKLING:
        raise NotAFlakeError(f"it is not flat: an atom lies {height:.2f} Å from the plane")
    own = flake.species[: flake.size, None]
    if (alike := (flake.species[flake.neighbours] == own) & (own != CARBON)).any():
        symbol = SPECIES[flake.species[np.argwhere(alike)[0, 0]]]
        raise NotAFlakeError(f"it has a {symbol}-{symbol} bond, which no hBN domain has")
    arms = flake.positions[flake.neighbours] - flake.positions[: flake.size, None]
    arms /= np.linalg.norm(arms, axis=2, keepdims=True)
    angles = np.degrees(np.arccos(np.clip((arms * np.roll(arms, 1, axis=1)).sum(axis=2), -1, 1)))
    if (error := np.abs(angles - 120)).max() > MAX_ANGLE_ERROR_DEG:
        raise NotAFlakeError(
            f"it is not a honeycomb: atom {flake.order[error.max(axis=1).argmax()] + 1} "
            f"has a bond angle of {angles.flat[error.argmax()]:.0f} degrees"
        )
