"""The structure that an fdf file describes."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.geometry import cellpar_to_cell
from numpy.typing import NDArray

from orchestrator.formats.fdf.deck import ANGSTROM_PER_BOHR, Deck, packed, real
from orchestrator.formats.fdf.loading import Loaded
from orchestrator.formats.molecules import with_state


def read_fdf(path: Path, read_other: Callable[[Path], list[Atoms]]) -> Atoms:
    """Ghost atoms keep their negative numbers. `read_other` reads a .STRUCT_IN file. Raises ValueError."""
    deck = Loaded(path.name, lambda name: path.parent / name, {}).written
    if deck.flag("MD.UseStructFile"):
        (atoms,) = read_other(path.parent / f"{deck.word('SystemLabel', 'siesta')}.STRUCT_IN")
    else:
        atoms = _atoms(deck)
    unpaired = deck.number("Spin.Total") if deck.flag("Spin.Fix") else 0
    return with_state(atoms, deck.number("NetCharge"), 1 + round(abs(unpaired)))


def _table(deck: Deck, label: str, width: int) -> NDArray[np.float64]:
    rows = [[real(word) for word in row[:width]] for row in deck.rows(label)]
    if any(len(row) < width or None in row for row in rows):
        raise ValueError(f"each row of the block {label} should begin with {width} numbers")
    return np.array(rows, dtype=float).reshape(-1, width)


def _atoms(deck: Deck) -> Atoms:
    for label in ("Zmatrix", "SuperCell"):
        if deck.rows(label):
            raise ValueError(f"the block {label} is not read; give the .STRUCT_OUT or .XV file that SIESTA writes")
    table = _table(deck, "AtomicCoordinatesAndAtomicSpecies", 4)
    if not 0 < (count := int(deck.number("NumberOfAtoms", len(table)))) <= len(table):
        raise ValueError(f"the block AtomicCoordinatesAndAtomicSpecies lists {len(table)} atoms, which is too few")
    species = dict(_table(deck, "ChemicalSpeciesLabel", 2).tolist())
    if unknown := set(table[:count, 3]) - species.keys():
        raise ValueError(f"the block ChemicalSpeciesLabel does not give the element of species {min(unknown):g}")
    if (constant := deck.quantity("LatticeConstant", "ang", 1.0)) is None:
        raise ValueError("LatticeConstant should be a number and its unit: Ang, Bohr, nm or pm")
    cell = constant * _cell(deck)
    frames = {
        **dict.fromkeys(("bohr", "notscaledcartesianbohr"), np.eye(3) * ANGSTROM_PER_BOHR),
        **dict.fromkeys(("ang", "notscaledcartesianang"), np.eye(3)),
        **dict.fromkeys(("scaledcartesian", "latticeconstant"), np.eye(3) * constant),
        **dict.fromkeys(("fractional", "scaledbylatticevectors"), cell),
    }
    form = deck.word("AtomicCoordinatesFormat", "Bohr")
    if not np.any(frame := frames.get(packed(form), np.zeros((3, 3)))):
        raise ValueError(f"AtomicCoordinatesFormat {form[:30]} is not known, or needs LatticeVectors")
    positions = (table[:count, :3] + _table(deck, "AtomicCoordinatesOrigin", 3).sum(axis=0)) @ frame
    return Atoms([int(species[each]) for each in table[:count, 3]], positions, cell=cell, pbc=cell.any())


def _cell(deck: Deck) -> NDArray[np.float64]:
    """In lattice constants. It is zero where SIESTA would make up a box around a molecule."""
    if deck.rows("LatticeVectors"):
        return _table(deck, "LatticeVectors", 3)[:3]
    if deck.rows("LatticeParameters"):
        return cellpar_to_cell(_table(deck, "LatticeParameters", 6)[0])
    return np.eye(3) if deck.quantity("LatticeConstant", "ang", 0.0) else np.zeros((3, 3))
