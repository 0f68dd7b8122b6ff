"""ASE's atoms in an fdf input, and the k-points that they need."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
lazy from ase import Atoms
lazy from ase.data import atomic_masses, covalent_radii
lazy from ase.neighborlist import primitive_neighbor_list
lazy from ase.units import fs

from orchestrator.engines.siesta import physics
from orchestrator.errors import InputError
from orchestrator.formats.fdf.deck import ANGSTROM_PER_BOHR, Deck

CELL = ("LatticeConstant", "LatticeVectors", "LatticeParameters", "SuperCell")
_COORDINATES = ("AtomicCoordinatesFormat", "AtomicCoordinatesAndAtomicSpecies", "AtomicCoordinatesOrigin")
ATOMS = ("NumberOfAtoms", *_COORDINATES, "Zmatrix", "MD.UseStructFile")
KPOINT_LENGTH_ANGSTROM = 24.0
"""A k-grid of our choosing samples as a supercell of this width would."""
_VACUUM_ANGSTROM, _CONTACT_ANGSTROM = 5.9, 4.0
_MESH_SIZES = sorted(2**i * 3**j * 5**k for i in range(1, 13) for j in range(8) for k in range(6))


def _mesh_spacing(mesh_cutoff_ry: float) -> float:
    return 0.9999 * math.pi / math.sqrt(mesh_cutoff_ry) * 0.529177


def mesh_points(atoms: Atoms, mesh_cutoff_ry: float) -> NDArray[np.int64]:
    """Along each side of a box from `boxed`."""
    return np.asarray(np.rint(atoms.cell.lengths() / _mesh_spacing(mesh_cutoff_ry)), dtype=np.int64)


def boxed(atoms: Atoms, vacuum: float, mesh_cutoff_ry: float) -> Atoms:
    """`atoms` centred in a box with at least `vacuum` Å between images.

    SIESTA rounds its mesh up to a size that its FFT takes, which overshoots the cutoff. Rounding
    the box up instead spends the same points on more vacuum.
    """
    spacing = _mesh_spacing(mesh_cutoff_ry)
    needed = (np.ptp(atoms.positions, axis=0) + vacuum) / spacing
    box = spacing * np.array(_MESH_SIZES)[np.searchsorted(_MESH_SIZES, needed)]
    middle = (atoms.positions.min(axis=0) + atoms.positions.max(axis=0)) / 2
    inside = atoms.copy()
    inside.positions, inside.cell, inside.pbc = atoms.positions - middle + box / 2, box, False
    return inside


def _table(rows: NDArray[np.float64]) -> list[str]:
    return [" ".join(f"{each:.8f}" for each in row) for row in rows.tolist()]


def geometry(atoms: Atoms, species: Sequence[object], constant_angstrom: float = 1) -> dict[str, object]:
    """The options that place the atoms, and that give their cell if they have one."""
    if not len(atoms) or not np.isfinite([*atoms.positions, *atoms.cell.array]).all():
        raise InputError("the structure has no atoms, or a coordinate that is not a finite number")
    if atoms.cell.rank in (1, 2):
        raise InputError("SIESTA needs all three cell vectors; add vacuum with atoms.center(vacuum=..., axis=...)")
    rows = [f"{position} {index}" for position, index in zip(_table(atoms.positions), species, strict=True)]
    options = {"NumberOfAtoms": len(atoms), "AtomicCoordinatesFormat": "Ang", "AtomicCoordinatesAndAtomicSpecies": rows}
    if atoms.cell.rank:
        options["LatticeConstant"] = f"{constant_angstrom} Ang"
        options["LatticeVectors"] = _table(atoms.cell.array / constant_angstrom)
    return options


def properties(atoms: Atoms, cell_moves: bool = False) -> dict[str, object]:
    """The blocks for the atoms' initial moments and constraints. A cell that moves keeps its vacuum."""
    blocks: dict[str, object] = {}
    if (moments := atoms.arrays.get("initial_magmoms")) is not None and moments.any():
        if moments.ndim == 2:
            x, y, z = moments.T
            angles = np.degrees([np.arctan2(np.hypot(x, y), z), np.arctan2(y, x)])
            moments = np.column_stack([np.linalg.norm(moments, axis=1), *angles])
        blocks["DM.InitSpin"] = [f"{n} {row}" for n, row in enumerate(_table(moments.reshape(len(atoms), -1)), 1)]
    if rows := [*(_constraints(atoms) if atoms.constraints else ()), *(_vacuum_held(atoms) if cell_moves else ())]:
        blocks["Geometry.Constraints"] = rows
    return blocks


def _vacuum_held(atoms: Atoms) -> list[str]:
    """The grid's noise gives a vacuum a small stress, which no move relieves."""
    is_empty = np.abs(atoms.cell.array[periodic_axes(atoms)]).sum(axis=0) < 1e-6
    voigt = [(0, 0), (1, 1), (2, 2), (1, 2), (0, 2), (0, 1)]
    held = [str(number) for number, axes in enumerate(voigt, 1) if is_empty[list(axes)].any()]
    return [f"stress {' '.join(held)}"] if held else []


def _constraints(atoms: Atoms) -> list[str]:
    """SIESTA takes the directions in which each atom may not move: those in which ASE removes its force."""
    forces = np.repeat(np.eye(3)[:, None], len(atoms), axis=1)
    for constraint in atoms.constraints:
        if (kind := type(constraint).__name__) not in ("FixAtoms", "FixCartesian", "FixedPlane", "FixedLine"):
            raise InputError(f"SIESTA cannot honour {kind}; use FixAtoms, FixCartesian, FixedPlane or FixedLine")
        for along_axis in forces:
            constraint.adjust_forces(atoms, along_axis)
    _, freedom, directions = np.linalg.svd(forces.transpose(1, 2, 0))
    rows = []
    for index, (held, axes) in enumerate(zip(freedom < 1 - 1e-9, directions, strict=True), 1):
        rows += [f"atom {index}"] if held.all() else [f"atom {index} {axis}" for axis in _table(axes[held] + 0.0)]
    return rows


def own_masses(atoms: Atoms) -> list[float] | None:
    """The masses, if any differs from its element's by more than tables do."""
    masses = atoms.arrays.get("masses")
    if masses is None or np.allclose(masses, atomic_masses[atoms.numbers], rtol=1e-3):
        return None
    return [float(each) for each in masses.round(8)]


def with_velocities(atoms: Atoms, species: Sequence[object]) -> str | None:
    """A .XV file, the only way to give SIESTA velocities, or None if the atoms are at rest."""
    if not atoms.has("momenta") or not atoms.get_momenta().any():
        return None
    if not atoms.cell.rank:
        raise InputError("atoms with velocities need a cell; give them one")
    cell = _table(np.hstack([atoms.cell.array, np.zeros((3, 3))]) / ANGSTROM_PER_BOHR)
    rows = _table(np.hstack([atoms.positions, atoms.get_velocities() * fs]) / ANGSTROM_PER_BOHR)
    lines = [f"{index} {number} {row}" for index, number, row in zip(species, atoms.numbers, rows, strict=True)]
    return "\n".join([*cell, str(len(atoms)), *lines, ""])


def empty_layers(atoms: Atoms) -> NDArray[np.float64]:
    """Across each cell vector, the thickest layer without an atom, in Å."""
    inverse = np.linalg.inv(atoms.cell.array)
    scaled = np.sort(atoms.positions @ inverse % 1, axis=0)
    return np.asarray(np.diff(scaled, axis=0, append=scaled[:1] + 1).max(axis=0) / np.linalg.norm(inverse, axis=0))


def periodic_axes(atoms: Atoms) -> NDArray[np.bool_]:
    """The cell vectors along which the atoms touch their images. `pbc` cannot tell: SIESTA repeats every cell."""
    if atoms.cell.rank < 3:
        return np.zeros(3, bool)
    if (empty := empty_layers(atoms)).min() > _VACUUM_ANGSTROM:
        return np.zeros(3, bool)
    bonded = _endless_bonds(atoms)
    # The layers of graphite share no bond, nor do the molecules of a crystal, but no vacuum parts them.
    if bonded.any() or empty.max() < _CONTACT_ANGSTROM / 2:
        return np.asarray(bonded | (empty < _CONTACT_ANGSTROM))
    return bonded


def bond_radii(atoms: Atoms) -> NDArray[np.float64]:
    """Two atoms are bonded within the sum of theirs."""
    return np.asarray(1.3 * covalent_radii[atoms.numbers])


def _endless_bonds(atoms: Atoms) -> NDArray[np.bool_]:
    """Walk the bonds, noting the image that each atom is met in. To meet it in two is to cross the cell."""
    radii = bond_radii(atoms)
    first, second, shifts = primitive_neighbor_list("ijS", [True] * 3, atoms.cell.array, atoms.positions, radii)
    starts = np.searchsorted(first, np.arange(len(atoms) + 1))
    images, met = np.zeros((len(atoms), 3), int), np.zeros(len(atoms), bool)
    for origin in range(len(atoms)):
        waiting = [] if met[origin] else [origin]
        met[origin] = True
        for atom in waiting:
            for bond in range(starts[atom], starts[atom + 1]):
                if not met[other := second[bond]]:
                    met[other], images[other] = True, images[atom] + shifts[bond]
                    waiting.append(other)
    return np.asarray((images[first] + shifts != images[second]).any(axis=0))


def default_kpoints(atoms: Atoms) -> list[int]:
    """A grid through Γ. In a hexagonal plane it passes through K too, where such crystals have their gaps."""
    if not (periodic := periodic_axes(atoms)).any():
        return [1, 1, 1]
    counts = np.where(periodic, np.ceil(KPOINT_LENGTH_ANGSTROM * atoms.cell.reciprocal().lengths() - 1e-6), 1)
    for normal, angle in enumerate(atoms.cell.angles()):
        plane = [axis for axis in range(3) if axis != normal]
        if abs(abs(angle - 90) - 30) < 3 and (counts[plane] > 1).all():
            counts[plane] = 3 * np.ceil(counts[plane] / 3)
    return [int(each) for each in counts]


def refuse_dropped(atoms: Atoms, deck: Deck) -> None:
    """Raises InputError if the input would pass over the atoms' moments or charge."""
    moments, spins = atoms.get_initial_magnetic_moments(), physics.spin_components(deck)
    if moments.any() and spins < 2 * moments.ndim:
        wanted = "non-colinear" if moments.ndim == 2 else "polarized"
        raise InputError(f"the atoms have initial moments; set Spin {wanted}, or remove the moments")
    if (multiplicity := atoms.info.get("multiplicity", 1)) != 1 and spins == 1:
        raise InputError(f"the structure has a multiplicity of {multiplicity}; set Spin polarized")
    total = atoms.info.get("charge", atoms.get_initial_charges().sum())
    if abs(total) > 0.01 and abs(total - deck.number("NetCharge")) > 0.01:
        raise InputError(f"the structure has a charge of {total:g}; give SIESTA that net charge")
