"""SIESTA's .DM files: a header, the length of each row, each row's columns, then each row's values."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Start:
    """A better first guess than neutral atoms. It changes the path of the SCF, not where it ends."""

    occupations: NDArray[np.float64]
    """The diagonal of a density matrix, in SIESTA's order of orbitals."""
    first_weight: float
    """The mixing weight of the first step, before Pulay's method has a history."""


@dataclass(frozen=True)
class Density:
    """A sparse density matrix without spin."""

    header: NDArray[np.int32]
    """Rows, spin components, and the size of the supercell that the columns run over."""
    lengths: NDArray[np.int32]
    columns: NDArray[np.int32]
    values: NDArray[np.float64]

    @classmethod
    def diagonal(cls, occupations: NDArray[np.float64]) -> Density:
        """With these occupations, scaled to a whole number of electrons."""
        # SIESTA does not mix its first step if the charge is off by 1e-4, and so throws a good start away.
        occupations = occupations * occupations.sum().round() / occupations.sum()
        count = len(occupations)
        columns = np.arange(1, count + 1, dtype=np.int32)
        return cls(np.array([count, 1, 1, 1, 1], np.int32), np.ones(count, np.int32), columns, occupations)

    @classmethod
    def read(cls, path: Path) -> Density:
        """From a whole file."""
        from scipy.io import FortranFile

        with FortranFile(path) as file:
            header, lengths = file.read_ints(), file.read_ints()
            columns = np.concatenate([file.read_ints() for _ in lengths])
            return cls(header, lengths, columns, np.concatenate([file.read_reals() for _ in lengths]))

    def write(self, path: Path) -> None:
        """As SIESTA reads it."""
        from scipy.io import FortranFile

        ends = np.cumsum(self.lengths)[:-1]
        with FortranFile(path, "w") as file:
            for record in [self.header, self.lengths, *np.split(self.columns, ends), *np.split(self.values, ends)]:
                file.write_record(record)


def is_whole(path: Path) -> bool:
    """Whether a .DM file has the size that its header promises. A kill can cut one short."""
    try:
        with path.open("rb") as file:
            header = np.frombuffer(file.read(4 + int.from_bytes(file.peek(4)[:4], "little") + 8), np.int32)
            rows, spins = int(header[1]), int(header[2])
            entries = int(np.frombuffer(file.read(4 * rows), np.int32).sum(dtype=np.int64))
            size = file.tell() + 4 + 8 * rows * (1 + spins) + entries * (4 + 8 * spins)
        return path.stat().st_size == size
    except (OSError, ValueError, IndexError):
        return False
