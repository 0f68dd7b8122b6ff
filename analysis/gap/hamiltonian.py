"""The terms of the tight-binding model: which parameter enters which matrix element.

One p_z orbital per heavy atom. Matrix elements and sigma-bond charges are linear in the
parameters, so a flake is described by two sparse matrices. Energies are in eV.
"""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from analysis.gap.skeleton import HYDROGEN, Skeleton

Array = NDArray[np.float64]
Index = NDArray[np.intp]

BOND = 1.42
SHELL_RADII = BOND * np.sqrt([1, 3, 4, 7, 9])
HOPPING_DECAY = 3.0
"""Hopping falls as exp(-HOPPING_DECAY (d / d0 - 1)) when a distance departs from the ideal one."""
PAIR = np.array([[0, 1, 2], [1, 3, 4], [2, 4, 5]])
"""Species pairs in the order CC, CB, CN, BB, BN, NN."""

# name: (shape, prior mean, prior standard deviation). Small priors mark refinements of a main term.
_BLOCKS: dict[str, tuple[tuple[int, ...], ArrayLike, float]] = {
    "onsite": ((3,), [0.0, 3.5, -3.5], 2.0),
    "onsite_by_neighbour": ((3, 4), 0.0, 0.4),
    "onsite_by_second": ((3, 4), 0.0, 0.08),
    "hopping_1": ((6,), [-2.8, -2.4, -2.5, -2.3, -2.4, -2.3], 0.5),
    "hopping_1_by_neighbour": ((3, 3, 4), 0.0, 0.08),
    "hopping_2": ((6,), 0.2, 0.2),
    "hopping_2_by_middle": ((6, 3), 0.0, 0.08),
    "hopping_2_by_flank": ((3, 4), 0.0, 0.04),
    "hopping_3": ((6,), -0.2, 0.15),
    "hopping_3_at_edge": ((6,), 0.0, 0.03),
    "hopping_4": ((6,), 0.0, 0.05),
    "hopping_5": ((6,), 0.0, 0.03),
    "sigma_transfer": ((4, 4), 0.0, 0.15),
    "log_hardness": ((4,), np.log([9.0, 8.0, 11.0, 12.0]), 0.3),
    "log_sigma_polarisability": ((4,), np.log(0.02), 0.8),
}
_SIZES = [int(np.prod(shape)) for shape, _, _ in _BLOCKS.values()]
SLICES = {name: slice(end - size, end) for name, size, end in zip(_BLOCKS, _SIZES, accumulate(_SIZES), strict=True)}
PRIOR_MEAN = np.concatenate([np.broadcast_to(mean, shape).ravel() for shape, mean, _ in _BLOCKS.values()])
PRIOR_STD = np.repeat([std for _, _, std in _BLOCKS.values()], _SIZES)


@dataclass(frozen=True)
class Terms:
    """What the model needs of one flake, whatever the parameters."""

    flake: Skeleton
    rows: Index
    columns: Index
    elements: csr_array
    """(terms, parameters). Each term is added at [row, column] and again at [column, row]."""
    bonds: Index
    """(2, bonds), those to hydrogen included."""
    sigma_electrons: csr_array
    """(atoms, parameters): the electrons that each atom gains through its sigma bonds."""


def _column(block: str, *index: Index) -> Index:
    return SLICES[block].start + np.ravel_multi_index(index, _BLOCKS[block][0])


def terms(flake: Skeleton) -> Terms:
    """List every term of `flake`."""
    kind, size = flake.species, flake.size
    found: list[tuple[Index, Index, Index, Array]] = []

    def add(i: Index, j: Index, weight: ArrayLike, block: str, *index: Index) -> None:
        found.append((i, j, _column(block, *index), np.broadcast_to(weight, i.shape)))

    sites = np.arange(size)
    add(sites, sites, 0.5, "onsite", kind[sites])

    # Each heavy atom as the middle of a path: `near`, `far` and `other` are its three neighbours.
    middle = np.repeat(sites, 6)
    near, far, other = (
        flake.neighbours[:, order].ravel() for order in ([0, 0, 1, 1, 2, 2], [1, 2, 0, 2, 0, 1], [2, 1, 2, 0, 1, 0])
    )
    add(middle, middle, 0.25, "onsite_by_neighbour", kind[middle], kind[near])
    middle, near, far, other = (each[near < size] for each in (middle, near, far, other))
    add(near, near, 0.5, "onsite_by_second", kind[near], kind[far])
    add(middle, near, 1.0, "hopping_1_by_neighbour", kind[middle], kind[near], kind[far])
    middle, near, far, other = (each[far < near] for each in (middle, near, far, other))
    add(near, far, 1.0, "hopping_2_by_middle", PAIR[kind[near], kind[far]], kind[middle])
    add(near, far, 1.0, "hopping_2_by_flank", kind[middle], kind[other])

    i, j = KDTree(flake.positions[:size]).query_pairs(SHELL_RADII[-1] + 0.3, output_type="ndarray").T
    distance = np.linalg.norm(flake.positions[i] - flake.positions[j], axis=1)
    shell = np.abs(distance[:, None] - SHELL_RADII).argmin(axis=1)
    decay = np.exp(-HOPPING_DECAY * (distance / SHELL_RADII[shell] - 1))
    pair = PAIR[kind[i], kind[j]]
    for number in range(len(SHELL_RADII)):
        at = shell == number
        add(i[at], j[at], decay[at], f"hopping_{number + 1}", pair[at])
    edge = (kind[flake.neighbours] == HYDROGEN).sum(axis=1)
    at = shell == 2
    add(i[at], j[at], edge[i[at]] + edge[j[at]], "hopping_3_at_edge", pair[at])

    rows, columns, parameter, weight = (np.concatenate(part) for part in zip(*found, strict=True))
    places, place = np.unique(rows * size + columns, return_inverse=True)
    elements = csr_array((weight, (place, parameter)), shape=(len(places), len(PRIOR_MEAN)))

    bonds = np.array([np.repeat(sites, 3), flake.neighbours.ravel()])
    bonds = bonds[:, bonds[0] < bonds[1]]
    low, high = np.sort(kind[bonds], axis=0)
    direction = np.sign(kind[bonds[1]] - kind[bonds[0]]).astype(float)
    transfer = np.tile(_column("sigma_transfer", low, high), 2)
    sigma_electrons = csr_array(
        (np.concatenate([direction, -direction]), (bonds.ravel(), transfer)),
        shape=(len(kind), len(PRIOR_MEAN)),
    )
    return Terms(flake, places // size, places % size, elements, bonds, sigma_electrons)
