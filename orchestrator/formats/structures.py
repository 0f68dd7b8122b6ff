"""Structure files, in whatever format ASE reads."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms
from ase.data import atomic_numbers, chemical_symbols
from ase.io.formats import filetype

from orchestrator.errors import InputError
from orchestrator.formats.text import number, read_lines
from orchestrator.validation import check_file

MAX_BYTES = 256 * 2**20
MIN_VACUUM = 4.0
_BONDED = 1.7


def read_structures(path: Path) -> list[Atoms]:
    """Every structure in a file, or an InputError that says why there is none."""
    check_file(path, MAX_BYTES)
    try:
        with warnings.catch_warnings(action="ignore"):
            if path.suffix.lower() in (".xyz", ".extxyz"):
                found = list(_xyz_frames(path))
            else:
                found = ase.io.read(path, ":", format=_format(path), do_not_split_by_at_sign=True)
    except InputError:
        raise
    except Exception as error:  # ASE's many parsers raise whatever they meet.
        if "POSCAR" in path.name.upper() or "CONTCAR" in path.name.upper() or path.suffix == ".vasp":
            raise InputError(f"{path}: ASE cannot read it. Is the line of species missing, as in VASP 4?") from None
        raise InputError(
            f"{path}: ASE cannot read it as a structure ({type(error).__name__}: {str(error)[:200]})"
        ) from None
    if not found or not all(len(atoms) for atoms in found):
        raise InputError(f"{path}: it holds no atoms")
    return list(found)


def _format(path: Path) -> str:
    name = filetype(str(path.absolute()))
    if name in ("postgresql", "mysql"):
        raise InputError(f"{path}: ASE would take this name for a database server; rename the file")
    return str(name)


def _xyz_frames(path: Path) -> Iterator[Atoms]:
    """ASE stops in silence at an empty line, so the frames are cut out and tidied before it sees them."""
    lines = iter(enumerate(read_lines(path, MAX_BYTES), 1))
    rows = ((place, line) for place, line in lines if line.strip(" \t,;\x1a") and not line.lstrip().startswith("#"))
    for place, line in rows:
        if not (count := line.strip(" \t,;")).isdigit():
            raise InputError(f"{path}, line {place}: expected the number of atoms of a structure, not {line[:40]!r}")
        comment = next(lines, (0, ""))[1]
        extended = re.search(r"\b(Lattice|Properties|pbc) *=", comment, re.IGNORECASE)
        body = [_atom_line(path, *row, plain=not extended) for _, row in zip(range(int(count)), rows, strict=False)]
        if len(body) < int(count):
            raise InputError(
                f"{path}, line {place}: {count} atoms are announced, but only {len(body)} follow the title line"
            )
        yield ase.io.read(io.StringIO("\n".join([count, comment if extended else "", *body, ""])), format="extxyz")


def _atom_line(path: Path, place: int, line: str, plain: bool) -> str:
    if not plain:
        return line
    cells = re.split(r"[\s;]+", line.strip())
    if len(cells) < 4 or cells[0].endswith(","):
        cells = re.split(r"\s*,\s*", line.strip())
    try:
        symbol, x, y, z = (cell.strip('"') for cell in cells[:4])
        element = int(symbol) if symbol.isdigit() else atomic_numbers[symbol.rstrip("0123456789").capitalize()]
        return f"{chemical_symbols[element]} {number(x)} {number(y)} {number(z)}"
    except (ValueError, KeyError, IndexError):
        raise InputError(f"{path}, line {place}: expected an element and x, y, z, not {line[:60]!r}") from None


def molecule(atoms: Atoms) -> Atoms:
    """`atoms` in one piece and without a cell. Raises ValueError if they continue through the cell."""
    periodic = atoms.pbc & (atoms.cell.lengths() > 0)
    if not periodic.any():
        return Atoms(atoms.numbers, atoms.positions)
    from ase.neighborlist import primitive_neighbor_list
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import breadth_first_order

    if not np.isfinite(atoms.positions).all() or atoms.cell.lengths()[periodic].min() < MIN_VACUUM:
        raise ValueError("it is a periodic cell, not a flake in vacuum")
    cell = atoms.cell.complete()
    i, j, distance, shift = primitive_neighbor_list("ijdS", periodic, cell, atoms.positions, MIN_VACUUM)
    bonded = distance < _BONDED
    shifts = dict(zip(zip(i[bonded].tolist(), j[bonded].tolist(), strict=True), shift[bonded], strict=True))
    graph = coo_array((np.ones(bonded.sum()), (i[bonded], j[bonded])), shape=(len(atoms),) * 2)
    order, parents = breadth_first_order(graph, 0)
    images = np.zeros((len(atoms), 3))
    for atom in order[1:]:
        images[atom] = images[parents[atom]] + shifts[parents[atom], atom]
    if (images[j] - images[i] != shift).any():
        raise ValueError(f"it is a periodic cell, with under {MIN_VACUUM:g} Å of vacuum between its images")
    return Atoms(atoms.numbers, atoms.positions + images @ cell)
