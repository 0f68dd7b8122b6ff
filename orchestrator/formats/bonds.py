"""Which atoms are close, in any periodic box."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.spatial import KDTree

Array = NDArray[np.float64]
_MAX_DENSITY = 2.0
"""Atoms per Å³. Diamond has 0.18."""


@dataclass(frozen=True)
class Pairs:
    """Each pair is there both ways round."""

    first: NDArray[np.intp]
    second: NDArray[np.intp]
    vectors: Array
    """From the first atom to that image of the second which is close to it."""
    atoms: int

    @property
    def lengths(self) -> Array:
        """In the positions' unit."""
        return np.asarray(np.linalg.norm(self.vectors, axis=1))

    @property
    def counts(self) -> NDArray[np.intp]:
        """How many partners each atom has."""
        return np.bincount(self.first, minlength=self.atoms)

    def where(self, kept: NDArray[np.bool_]) -> Pairs:
        """Some of the pairs."""
        return Pairs(self.first[kept], self.second[kept], self.vectors[kept], self.atoms)

    def among(self, atoms: NDArray[np.bool_]) -> Pairs:
        """The pairs of some of the atoms."""
        return self.where(atoms[self.first] & atoms[self.second])

    def graph(self) -> coo_array:
        """For scipy.sparse.csgraph."""
        return coo_array((np.ones(len(self.first)), (self.first, self.second)), shape=(self.atoms,) * 2)


def close_pairs(positions: Array, periods: Array, reach: float) -> Pairs:
    """The atoms within `reach` Å of each other. `periods` (0 to 3, 3) are the periodic cell vectors."""
    inverse = np.linalg.pinv(periods)
    if (margins := reach * np.linalg.norm(inverse, axis=0)).max(initial=0) > 3:
        raise ValueError(f"its periodic box is under {reach / 3:.1f} Å thick; are lengths in Å?")
    fractions = positions @ inverse
    inside, fractions = positions - np.floor(fractions) @ periods, fractions % 1
    owners, images = [], []
    for shift in product(*(range(-int(margin) - 1, int(margin) + 2) for margin in margins)):
        owners.append(np.flatnonzero((np.abs(fractions + shift - 0.5) <= 0.5 + margins).all(axis=1)))
        images.append(inside[owners[-1]] + np.array(shift) @ periods)
    owner, points = np.concatenate(owners), np.concatenate(images)
    tree = KDTree(points, balanced_tree=False)
    crowd = tree.query_ball_point(inside[:: len(inside) // 20 + 1], reach, return_length=True).max()
    if crowd > _MAX_DENSITY * 4 / 3 * np.pi * reach**3:
        raise ValueError("its atoms are far too close together; are lengths in Å?")
    found = KDTree(inside, balanced_tree=False).sparse_distance_matrix(tree, reach, output_type="ndarray")
    found = found[(found["i"] != owner[found["j"]]) | (found["v"] > 1e-9)]
    return Pairs(found["i"], owner[found["j"]], points[found["j"]] - inside[found["i"]], len(positions))
