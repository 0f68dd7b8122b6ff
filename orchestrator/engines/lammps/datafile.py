"""ASE atoms as a LAMMPS data file.

ASE's writer gives each element one type, so it cannot hold isotopes, and it boxes a slab in by its cell.
"""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from ase import Atoms
lazy from ase.calculators.lammps import convert
lazy from ase.cell import Cell
lazy from ase.data import atomic_masses

from orchestrator.errors import InputError

Array = NDArray[np.float64]
_MARGIN_ANGSTROM = 10


def refuse_dropped(atoms: Atoms, atom_style: str) -> None:
    """Raise InputError if the atoms carry something that a data file of this style cannot."""
    if atoms.has("initial_magmoms") and atoms.get_initial_magnetic_moments().any():
        raise InputError(
            "the atoms have magnetic moments, which LAMMPS would ignore. "
            "Remove them with atoms.set_initial_magnetic_moments(None)"
        )
    if atom_style != "charge" and atoms.has("initial_charges") and atoms.get_initial_charges().any():
        raise InputError(
            f"the atoms have charges, which the atom style {atom_style!r} would ignore. "
            "Use the style 'charge', or remove them with atoms.set_initial_charges(None)"
        )


def own_masses(atoms: Atoms) -> bool:
    """Whether any mass is not its element's usual one."""
    return atoms.has("masses") and not np.array_equal(atoms.get_masses(), atomic_masses[atoms.numbers])


def digests(atoms: Atoms) -> dict[str, str]:
    """Of what a data file holds beyond species, positions and cell. What the atoms do not have is left out."""
    arrays = {"masses": atoms.get_masses()} if own_masses(atoms) else {}
    arrays |= {name: atoms.arrays[name] for name in ("momenta", "initial_charges") if np.any(atoms.arrays.get(name))}
    return {name: hashlib.sha256((each + 0.0).astype("<f8").tobytes()).hexdigest() for name, each in arrays.items()}


def box(atoms: Atoms, closed: NDArray[np.bool_]) -> tuple[Array, Array]:
    """The cell as LAMMPS needs it, with its first vector along x and its second in the xy plane, and the rotation.

    Only the vectors that are `closed` are kept. A vector of ASE's times the rotation is one of LAMMPS's.
    """
    cell = atoms.cell.array * closed[:, None]
    if np.linalg.matrix_rank(cell) < closed.sum():
        raise InputError("the atoms are periodic in a direction in which their cell has no extent. Set their cell")
    if not (cell - np.diag(cell.diagonal())).any():
        return np.abs(cell), np.eye(3)
    cell = Cell(cell).complete().array
    if np.linalg.det(cell) < 0:  # The same lattice, right-handed.
        cell[2 if closed.all() else closed.argmin()] *= -1
    rotation, upper = np.linalg.qr(cell.T)
    signs = np.sign(upper.diagonal())
    return (upper.T * signs * closed[:, None]).round(12) + 0.0, rotation * signs


def data_file(
    atoms: Atoms,
    types: Sequence[int],
    masses: Sequence[float],
    closed: NDArray[np.bool_],
    atom_style: str = "atomic",
    units: str = "metal",
) -> str:
    """An atom's ID is its index plus one. `masses` are those of the types, which count from 1."""

    def converted(values: Any, quantity: str) -> Array:
        if units == "metal" and quantity != "velocity":  # Exactly as they are.
            return np.asarray(values)
        return convert(np.asarray(values), quantity, "ASE", units)

    cell, rotation = box(atoms, closed)
    cell, positions = converted(cell, "distance"), converted(atoms.positions @ rotation, "distance")
    margin = converted(_MARGIN_ANGSTROM, "distance")
    number = "{:.8f}".format if units in ("metal", "real") else "{:.12g}".format
    lines = ["hexworks", "", f"{len(atoms)} atoms", f"{len(masses)} atom types"]
    for axis, is_closed, length, values in zip("xyz", closed, cell.diagonal(), positions.T, strict=True):
        low, high = (0, length) if is_closed else (values.min() - margin, values.max() + margin)
        lines.append(f"{number(low)} {number(high)} {axis}lo {axis}hi")
    if any(tilts := (cell[1, 0], cell[2, 0], cell[2, 1])):
        lines.append(" ".join(map(number, tilts)) + " xy xz yz")
    lines += ["", "Masses", "", *(f"{n} {mass}" for n, mass in enumerate(converted(masses, "mass").tolist(), 1))]
    if atom_style == "charge":
        positions = np.column_stack([converted(atoms.get_initial_charges(), "charge"), positions])
    lines += ["", "Atoms", ""]
    for index, (kind, row) in enumerate(zip(types, positions.tolist(), strict=True), 1):
        lines.append(f"{index} {kind} {' '.join(map(number, row))}")
    if np.any(atoms.arrays.get("momenta")):
        velocities = converted(atoms.get_velocities() @ rotation, "velocity").tolist()
        lines += ["", "Velocities", "", *(f"{index} {x} {y} {z}" for index, (x, y, z) in enumerate(velocities, 1))]
    return "\n".join(lines) + "\n"
