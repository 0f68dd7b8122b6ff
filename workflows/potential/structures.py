"""The user's structures as periodic cells that both engines take, and the basis that suits them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from numpy.typing import NDArray

from analysis.potential.basis import Basis
from analysis.potential.descriptors import Pairs
from orchestrator.engines.siesta import structure as siesta_structure
from orchestrator.errors import InputError
from orchestrator.formats.bonds import close_pairs
from orchestrator.formats.structures import named_structures, structure_files

MAX_STRUCTURES, MAX_ELEMENTS, MAX_ATOMS = 100, 4, 500
VACUUM_ANGSTROM, _CONTACT_ANGSTROM = 10.0, 4.5
_MAX_ROW_BYTES = 14 * 2**20


@dataclass(frozen=True)
class Size:
    """A basis, and how much of it a potential may keep."""

    reach: float
    """Times the distance to the twentieth neighbour."""
    radial: int
    angular: int
    functions: int
    products: int


SIZES = {"accurate": Size(1.02, 6, 4, 2000, 3500), "fast": Size(0.8, 4, 3, 500, 650)}


@dataclass(frozen=True)
class Start:
    """A structure to explore from."""

    name: str
    atoms: Atoms
    periodic: NDArray[np.bool_]
    """The cell vectors along which there is no vacuum."""


def packed(atoms: Atoms) -> dict[str, Any]:
    """For a job's inputs."""
    fields = {"numbers": atoms.numbers, "positions": atoms.positions.round(6), "cell": atoms.cell.array.round(6)}
    if (moments := atoms.get_initial_magnetic_moments()).any():
        fields["magmoms"] = moments
    return {key: value.tolist() for key, value in fields.items()}


def unpacked(fields: dict[str, Any]) -> Atoms:
    """The inverse of `packed`."""
    return Atoms(**{**fields, "pbc": True})


def neighbours(atoms: Atoms, reach: float) -> Pairs:
    """In order of the first atom."""
    pairs = close_pairs(atoms.positions, atoms.cell.array, reach)
    order = np.argsort(pairs.first, kind="stable")
    return Pairs(pairs.first[order], pairs.second[order], pairs.vectors[order])


def periodic_axes(atoms: Atoms) -> NDArray[np.bool_]:
    """The cell vectors along which there is no vacuum, be the solid held by bonds or not."""
    empty = siesta_structure.empty_layers(atoms)
    touching = empty < _CONTACT_ANGSTROM
    # Following the bonds is slow, and matters only if one could be long enough to cross a wider gap.
    is_clear = (touching | (empty > 2 * siesta_structure.bond_radii(atoms).max())).all()
    return np.asarray(touching if is_clear else touching | siesta_structure.periodic_axes(atoms))


def in_box(given: Atoms, source: str) -> tuple[Atoms, NDArray[np.float64]]:
    """The atoms in a periodic cell with vacuum along open directions, turned as LAMMPS wants; and the rotation.

    A vector in the new axes times the rotation is one in the old.
    """
    if not np.isfinite([*given.positions, *given.cell.array]).all():
        raise InputError(f"{source}: a coordinate is not a finite number")
    if given.info.get("charge") or abs(given.get_initial_charges().sum()) > 0.01:
        raise InputError(f"{source}: it is charged, and the potential has no charges")
    if given.info.get("multiplicity", 1) != 1 and not given.get_initial_magnetic_moments().any():
        raise InputError(f"{source}: it has unpaired electrons. Give its atoms initial moments, and set `dft.spin`")
    if np.linalg.matrix_rank(given.cell.array[given.pbc]) < given.pbc.sum():
        raise InputError(f"{source}: it is periodic in a direction in which its cell has no extent")
    atoms = Atoms(given.numbers, given.positions, cell=given.cell.array * given.pbc[:, None], pbc=True)
    atoms.cell = atoms.cell.complete()
    for axis in np.flatnonzero(~given.pbc):
        atoms.center(vacuum=VACUUM_ANGSTROM / 2, axis=int(axis))
    if atoms.cell.handedness < 0:
        atoms.cell[2] = -atoms.cell[2]
    cell, rotation = atoms.cell.standard_form()
    atoms.positions, atoms.cell = atoms.positions @ rotation.T, cell.array.round(10)
    if given.get_initial_magnetic_moments().any():
        atoms.set_initial_magnetic_moments(given.get_initial_magnetic_moments())
    return atoms, rotation


def read(paths: Sequence[Path]) -> Iterator[tuple[Path, str, Atoms]]:
    """Each structure of the files and folders, with its file and its name for messages."""
    for path in (each for given in paths for each in structure_files(given)):
        yield from ((path, *named) for named in named_structures(path))


def starts(paths: Sequence[Path], min_atoms: int) -> list[Start]:
    """Each is named by its `name` in an extxyz file, or else by its file."""
    found: list[Start] = []
    for path, source, given in read(paths):
        if len(found) == MAX_STRUCTURES:
            raise InputError(f"{source}: the limit is {MAX_STRUCTURES} structures. Labelled ones belong in `frames`")
        if given.constraints:
            raise InputError(f"{source}: it has fixed atoms, and exploring moves all of them. Remove the constraints")
        atoms, repeats = in_box(given, source)[0], np.ones(3, int)
        periodic = periodic_axes(atoms)
        while periodic.any() and len(atoms) * repeats.prod() < min_atoms:
            repeats[np.where(periodic, repeats * atoms.cell.lengths().round(3), np.inf).argmin()] += 1
        name = " ".join(str(given.info.get("name", path.stem)).split())[:60]
        if any(each.name == name for each in found):
            name = f"{name} {len(found) + 1}"
        found.append(Start(name, atoms.repeat(repeats), periodic))
    return found


def basis_for(structures: Sequence[Start], size: str) -> Basis:
    """It reaches about twenty neighbours. Raises InputError for structures that are none, or too large."""
    numbers, chosen = sorted({int(n) for each in structures for n in each.atoms.numbers}), SIZES[size]
    if len(numbers) > MAX_ELEMENTS:
        raise InputError(f"structures: they have {len(numbers)} elements, and the limit is {MAX_ELEMENTS}")
    bond, typical = 9.0, []
    for each in structures:
        try:
            pairs = neighbours(each.atoms, 6.0)
        except ValueError as error:
            raise InputError(f"structures: {each.name}: {error}") from None
        lengths = np.linalg.norm(pairs.vectors, axis=1)
        if not len(lengths) or not 0.6 < lengths.min() < 5.5:
            raise InputError(f"structures: {each.name} has atoms on top of each other, or no bond; are lengths in Å?")
        shells = np.array([np.sort([*lengths[pairs.first == atom], *[9] * 20])[[0, 19]] for atom in set(pairs.first)])
        bond = min(bond, float(lengths.min()))
        typical.append(np.median(shells, axis=0))
    nearest, twentieth = typical[0]
    cutoff = chosen.reach * np.clip(twentieth, 4, max(4.4, 2.2 * nearest))
    functions = int(chosen.functions / len(numbers) ** 0.5)
    basis = Basis(tuple(numbers), round(bond, 2), round(float(cutoff), 2), chosen.radial, chosen.angular, functions)
    for each in structures:
        check_size(basis, each.atoms, f"structures: {each.name}")
    return basis


def check_size(basis: Basis, atoms: Atoms, source: str) -> None:
    """A frame's descriptors must fit in one document."""
    limit = min(MAX_ATOMS, _MAX_ROW_BYTES // (12 * len(basis.numbers) * (basis.pairs + basis.count)))
    if len(atoms) > limit:
        raise InputError(f"{source} has {len(atoms)} atoms, and the limit is {limit}. Smaller cells also teach more")


def packed_basis(basis: Basis) -> dict[str, Any]:
    """For a job's inputs."""
    return {key: getattr(basis, key) for key in basis.__dataclass_fields__}


def unpacked_basis(fields: dict[str, Any]) -> Basis:
    """The inverse of `packed_basis`."""
    return Basis(**{**fields, "numbers": tuple(fields["numbers"])})
