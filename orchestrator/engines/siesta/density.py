"""SIESTA's .DM files: a header, the length of each row, each row's columns, then each row's values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
lazy from scipy.io import FortranFile
lazy from scipy.sparse import csr_array

type Sparse = csr_array
"""A dataclass evaluates its annotations, and would import scipy for the name itself."""
type Response = Callable[[Sparse, Sparse], Sparse]
"""From an SCF step's residual and the overlap, the change of the Hamiltonian that would leave no residual."""


@dataclass(frozen=True)
class Start:
    """A better first guess than neutral atoms. It changes the path of the SCF, not where it ends."""

    density: Sparse
    """At Γ, in SIESTA's order of orbitals. If its charge is off by 1e-4, SIESTA does not mix the first step."""
    first_weight: float
    """The mixing weight of the first step, before Pulay's method has a history."""
    weight: float = 0.3
    options: Mapping[str, object] = field(default_factory=dict)
    """For the run that begins from it. They may save time, but change no number."""
    response: Response | None = None
    """Guides the first steps, on one rank of a SIESTA with Lua and NetCDF."""


@dataclass(frozen=True)
class Density:
    """A sparse density matrix without spin."""

    header: NDArray[np.int32]
    """Rows, spin components, and the size of the supercell that the columns run over."""
    lengths: NDArray[np.int32]
    columns: NDArray[np.int32]
    values: NDArray[np.float64]

    @classmethod
    def of(cls, matrix: csr_array) -> Density:
        """For a run at Γ alone."""
        header = np.array([matrix.shape[0], 1, 1, 1, 1], np.int32)
        return cls(header, np.diff(matrix.indptr).astype(np.int32), matrix.indices.astype(np.int32) + 1, matrix.data)

    @classmethod
    def read(cls, path: Path) -> Density:
        """From a whole file."""
        with FortranFile(path) as file:
            header, lengths = file.read_ints(), file.read_ints()
            columns = np.concatenate([file.read_ints() for _ in lengths])
            return cls(header, lengths, columns, np.concatenate([file.read_reals() for _ in lengths]))

    def write(self, path: Path) -> None:
        """As SIESTA reads it."""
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
    except OSError, ValueError, IndexError:
        return False
