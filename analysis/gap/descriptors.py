"""The inputs of the paper's networks."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from analysis.gap.skeleton import SPECIES, Skeleton

SPECIES_CODE = {"C": 0.0, "B": -1.0, "N": 1.0}
"""Method 1's input for an atom: its valence electrons minus carbon's. The paper does not give one."""


def site_codes(species: str) -> NDArray[np.float64]:
    """Method 1: one input for each heavy atom."""
    return np.array([SPECIES_CODE[symbol] for symbol in species])


def neighbourhoods(flake: Skeleton) -> dict[str, float]:
    """Method 2: the fraction of each element, and each quadruplet's count per heavy atom.

    A quadruplet is named by its centre and its three neighbours, as in "B_CNN".
    """
    symbols = np.array(list(SPECIES))[flake.species]
    around = np.sort(symbols[flake.neighbours], axis=1)
    counts = Counter(f"{centre}_{''.join(near)}" for centre, near in zip(symbols, around.tolist(), strict=False))
    fractions = {symbol: float(np.mean(symbols == symbol)) for symbol in SPECIES}
    return fractions | {name: count / flake.size for name, count in sorted(counts.items())}


def bond_spectrum(flake: Skeleton) -> NDArray[np.float64]:
    """The eigenvalues of the bond network with its elements, which no rotation, reordering or relaxation moves."""
    matrix = np.diag(flake.species * 0.37)
    matrix[np.arange(flake.size)[:, None], flake.neighbours] = 1
    return np.asarray(np.linalg.eigvalsh(matrix, UPLO="U"), dtype=float)


def table(rows: Sequence[Mapping[str, float]], columns: Sequence[str]) -> NDArray[np.float64]:
    """Neighbourhoods as a matrix (flakes, columns)."""
    return np.array([[row.get(column, 0.0) for column in columns] for row in rows]).reshape(-1, len(columns))
