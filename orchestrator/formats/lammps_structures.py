"""Structures in LAMMPS's data files and dumps, which number their types and seldom name an element."""

import re
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

import numpy as np
from ase import Atoms

from orchestrator.formats import elements
from orchestrator.formats.dumps import Dump
from orchestrator.formats.molecules import through_ase, with_state

BOX_ONLY = "box_only"
"""A key of `atoms.info`: the file has a box, but does not say whether it is periodic."""


def _section(lines: list[str], name: str) -> tuple[str, list[tuple[list[str], str]]]:
    """The comment on a section's heading, and the words and comment of each of its rows."""
    for place, line in enumerate(lines[1:], 2):
        if line.partition("#")[0].strip() == name:
            rows = (each.partition("#") for each in lines[place:] if each.partition("#")[0].strip())
            # A heading has no number in it.
            rows_of_section = takewhile(lambda row: re.search(r"\d", row[0]), rows)
            return line.partition("#")[2].strip(), [(row[0].split(), row[2].strip()) for row in rows_of_section]
    return "", []


def _element(kind: str, mass: float | None, label: str) -> int:
    """A mass of 1 is often only a stand-in, and an isotope's is no element's: a label then decides."""
    try:
        if mass is not None and not (mass == 1 and label in elements.SYMBOLS):
            return elements.of_mass(mass)
        reason = "it has no mass"
    except ValueError as error:
        reason = str(error)
    if label in elements.SYMBOLS:
        return elements.of_label(label)
    raise ValueError(
        f"the element of atom type {kind} is unknown: {reason}. Name it under Masses, as in `{kind} 12.011 # C`"
    )


def data_file(lines: list[str]) -> Iterator[Atoms]:
    """ASE reads the atoms. Left to itself, it would take type 1 for hydrogen, or the nearest mass for the element."""
    units = stated[1] if (stated := re.search(r"units = (\w+)", lines[0])) else "metal"
    if units not in ("metal", "real", "nano", "electron"):
        raise ValueError(f"it is in {units} units, whose masses and lengths do not give elements and Å")
    style, rows = _section(lines, "Atoms")
    if not rows:
        raise ValueError("it has no section Atoms")
    width, style = len(rows[0][0]), next(iter(style.split()), "").removesuffix("/kk")
    if style not in ("atomic", "charge", "full", "molecular", "bond", "angle"):
        # Only a charge is written with a decimal point in the third column.
        style = {5: "atomic", 6: "charge" if "." in rows[0][0][2] else "", 7: "full"}.get(width - 3 * (width > 7), "")
    if not style:
        raise ValueError("its atom style is unclear. Name it on the heading, as in `Atoms # molecular`")
    labels = {words[0]: words[1] for words, _ in _section(lines, "Atom Type Labels")[1]}
    numbered = {label: kind for kind, label in labels.items()}
    masses = {numbered.get(words[0], words[0]): (float(words[1]), note) for words, note in _section(lines, "Masses")[1]}
    column = 1 if style in ("atomic", "charge") else 2
    for words, _ in rows:
        words[column] = numbered.get(words[column], words[column])
    numbers = {}
    for kind in {words[column] for words, _ in rows}:
        mass, note = masses.get(kind, (None, ""))
        usable = mass if units != "nano" else None  # There it is in attograms.
        numbers[int(kind)] = _element(kind, usable, labels.get(kind, next(iter(note.split()), "")))
    header = list(takewhile(lambda line: not line.strip()[:1].isalpha(), lines[1:]))
    announced = next(int(found[1]) for line in header if (found := re.match(r"\s*(\d+)\s+atoms\b", line)))
    if announced != len(rows):
        raise ValueError(f"{announced} atoms are announced, but the section Atoms has {len(rows)}")
    tidy = ["", *header, "Atoms", "", *(" ".join(words) for words, _ in rows)]
    if all(kind in masses for kind in map(str, numbers)):
        tidy += ["Masses", *(f"{kind} {mass}" for kind, (mass, _) in masses.items())]
    tidy += ["Velocities", *(" ".join(words) for words, _ in _section(lines, "Velocities")[1])]
    (atoms,) = through_ase(tidy, "lammps-data", Z_of_type=numbers, atom_style=style, units=units)
    atoms.info = {BOX_ONLY: True}
    yield with_state(atoms, atoms.get_initial_charges().sum())


def dump(path: Path) -> Iterator[Atoms]:
    """Every frame of a dump that gives the atoms' elements or masses."""
    frames = Dump(path)
    for snapshot in frames.snapshots(need_ids=False):
        if frames.frame.units == "lj":
            raise ValueError("lengths in lj units cannot be turned into Å")
        if "mass" in frames.frame.columns:
            kinds, index = np.unique(frames.frame.column("mass")[:, 0], return_inverse=True)
            numbers = [elements.of_mass(mass) for mass in kinds]
        else:
            kinds, index = np.unique(snapshot.types, return_inverse=True)
            if not set(kinds) <= elements.SYMBOLS:
                raise ValueError(
                    "it does not name its elements. Dump the column `element`, with `dump_modify ... element C H`"
                )
            numbers = [elements.of_label(kind) for kind in kinds]
        yield Atoms(np.array(numbers)[index], snapshot.positions, cell=snapshot.cell, pbc=snapshot.periodic)
    if frames.cut_off:
        raise ValueError("its last frame is cut off, or lacks the line break at its end")
