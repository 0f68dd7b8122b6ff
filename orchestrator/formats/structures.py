"""Structure files: those that ASE reads, and those that it does not know or would misread."""

import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols
lazy import ase.io
lazy from ase.io.formats import UnknownFileTypeError, filetype
lazy from scipy.sparse.csgraph import breadth_first_order

from orchestrator.errors import InputError
from orchestrator.formats import frames, lammps_structures, molecules
from orchestrator.formats.compressed import beginning, plain_name
from orchestrator.formats.text import read_lines
from orchestrator.validation import check_file
lazy from orchestrator.formats.bonds import close_pairs
lazy from orchestrator.formats.fdf.atoms import read_fdf

MAX_BYTES = 256 * 2**20
MIN_VACUUM = 4.0
_BONDED = 1.7
Reader = Callable[[list[str]], Iterator[Atoms]]


def _siesta_structure(lines: list[str]) -> Iterator[Atoms]:
    yield from molecules.through_ase([line for line in lines if line.strip()], "struct_out")


_BY_ENDING: dict[str, Reader] = {
    **dict.fromkeys((".xyz", ".extxyz", ".ani"), molecules.xyz),
    **dict.fromkeys((".sdf", ".sd", ".mol"), molecules.sdf),
    **dict.fromkeys((".pdb", ".ent"), molecules.pdb),
    **dict.fromkeys((".gjf", ".com"), molecules.gaussian),
    **dict.fromkeys((".struct_in", ".struct_out", ".struct_next_iter"), _siesta_structure),
    ".mol2": molecules.mol2,
    ".gro": molecules.gromacs,
}
_BY_CONTENT: dict[bytes, Reader] = {
    rb"^\s*\d+\s+atom\s+types\b": lammps_structures.data_file,
    rb"^\s*\*\s*xyz\s+[+-]?\d": molecules.orca,
    rb"^@<TRIPOS>": molecules.mol2,
}
_STATED_CHARGE = {
    "gaussian-out": r"Charge = *(-?\d+) Multiplicity = *(\d+)",
    "orca-output": r"Total Charge +Charge +\.+ +(-?\d+)\s+Multiplicity +Mult +\.+ +(\d+)",
    "espresso-in": r"(?i)^[^!\n]*\btot_charge *= *([-+]?[\d.]+)()",
}
"""Where the files that ASE reads give a charge and a multiplicity, which it drops."""


def read_structures(path: Path) -> list[Atoms]:
    """Every structure in a file, or an InputError that says why there is none.

    A stated charge is in `info["charge"]`, and a multiplicity other than 1 in `info["multiplicity"]`.
    """
    check_file(path, MAX_BYTES)
    if not path.stat().st_size:
        raise InputError(f"{path}: it is empty, and so holds no atoms")
    try:
        with warnings.catch_warnings(action="ignore"):
            found = list(_read(path))
    except InputError:
        raise
    except Exception as error:  # ASE's many parsers raise whatever they meet.
        raise InputError(_complaint(path, error)) from None
    # SIESTA's ghost atoms, which have only orbitals, have negative numbers.
    found = [atoms[atoms.numbers >= 0] if (atoms.numbers < 0).any() else atoms for atoms in found]
    if not found or not all(len(atoms) for atoms in found):
        raise InputError(f"{path}: it holds no atoms")
    if not all(0 < atoms.numbers.min() <= atoms.numbers.max() < len(chemical_symbols) for atoms in found):
        raise InputError(f"{path}: it holds a dummy or synthetic atom, which has no element")
    return found


def structure_files(path: Path) -> list[Path]:
    """The files in a folder, or else `path` itself."""
    if not path.is_dir():
        return [path]
    if not (files := sorted(each for each in path.iterdir() if each.is_file() and each.name[0] != ".")):
        raise InputError(f"{path} holds no files")
    return files


def named_structures(path: Path) -> list[tuple[str, Atoms]]:
    """Each structure in a file, with what a message should call it."""
    found = read_structures(path)
    return [
        (f"{path}, structure {place}" if len(found) > 1 else str(path), each) for place, each in enumerate(found, 1)
    ]


def _read(path: Path) -> Iterator[Atoms]:
    if path.suffix.lower() == ".fdf":
        return iter([read_fdf(path, read_structures)])
    reader = _BY_ENDING.get(plain_name(path).suffix.lower())
    if reader is None:
        start = beginning(path).replace(b"\r", b"\n")
        reader = next((each for sign, each in _BY_CONTENT.items() if re.search(sign, start, re.I | re.M)), None)
    if reader:
        return reader(read_lines(path, MAX_BYTES))
    if (trajectory := frames.reader_of(path)) is frames.xyz_frames:
        return molecules.xyz(read_lines(path, MAX_BYTES))
    return lammps_structures.dump(path) if trajectory else _with_ase(path)


def _with_ase(path: Path) -> Iterator[Atoms]:
    if (name := filetype(str(path.absolute()))) in ("postgresql", "mysql"):
        raise InputError(f"{path}: ASE would take this name for a database server; rename the file")
    state = None
    if name in _STATED_CHARGE:
        state = re.search(_STATED_CHARGE[name], "\n".join(read_lines(path, MAX_BYTES)), re.MULTILINE)
    for atoms in ase.io.read(path, ":", format=name, do_not_split_by_at_sign=True):
        yield molecules.with_state(atoms, float(state[1]), int(state[2] or 1)) if state else atoms


def _complaint(path: Path, error: Exception) -> str:
    if "POSCAR" in path.name.upper() or "CONTCAR" in path.name.upper() or path.suffix == ".vasp":
        return f"{path}: ASE cannot read it. Is the line of species missing, as in VASP 4?"
    if isinstance(error, FileNotFoundError):
        return f"{path}: it needs {error.filename}: there is no such file"
    if isinstance(error, UnknownFileTypeError):
        return f"{path}: cannot read it as a structure, since neither its name nor its content shows a known format"
    if type(error) is ValueError:
        return f"{path}{', ' if str(error).startswith('line ') else ': '}{str(error)[:300]}"
    return f"{path}: cannot read it as a structure ({type(error).__name__}: {str(error)[:200]})"


def molecule(atoms: Atoms) -> Atoms:
    """`atoms` in one piece and without a cell. Raises ValueError if they continue through the cell."""
    periods = atoms.cell[atoms.pbc & (atoms.cell.lengths() > 0)]
    if not len(periods):
        return Atoms(atoms.numbers, atoms.positions)
    if not np.isfinite(atoms.positions).all() or np.linalg.norm(periods, axis=1).min() < MIN_VACUUM:
        raise ValueError("it is a periodic cell, not a flake in vacuum")
    pairs = close_pairs(atoms.positions, periods, MIN_VACUUM)
    bonds = pairs.where(pairs.lengths < _BONDED)
    vectors = dict(zip(zip(bonds.first.tolist(), bonds.second.tolist(), strict=True), bonds.vectors, strict=True))
    order, parents = breadth_first_order(bonds.graph(), 0)
    whole = atoms.positions.copy()
    for atom in order[1:]:
        whole[atom] = whole[parents[atom]] + vectors[parents[atom], atom]
    images = np.rint((whole - atoms.positions) @ np.linalg.pinv(periods))
    whole = atoms.positions + images @ periods
    if not np.allclose(whole[pairs.second] - whole[pairs.first], pairs.vectors, atol=1e-3):
        raise ValueError(f"it is a periodic cell, with under {MIN_VACUUM:g} Å of vacuum between its images")
    return Atoms(atoms.numbers, whole)
