"""What a script says about its atoms: units, elements, and how much there is to simulate."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
lazy from ase import Atoms
lazy from ase.data import atomic_masses, atomic_numbers, chemical_symbols

from orchestrator.engines.calculation import Estimate
from orchestrator.engines.lammps import datafile
from orchestrator.engines.lammps.language import UNKNOWN
from orchestrator.engines.lammps.program import START_SECONDS, seconds_per_atom_step
from orchestrator.engines.lammps.script.scan import Scan
from orchestrator.engines.lammps.script.sources import clean
from orchestrator.engines.lammps.script.ways import Step
from orchestrator.errors import InputError
from orchestrator.formats.compressed import beginning
lazy from orchestrator.formats.elements import of_mass

SIZING = {"run", "minimize", "lattice", "region", "create_atoms", "replicate", "pair_style", "dump", "restart"}
"""The commands from which a job's cost is estimated, besides those that read files."""
_ATOMS_IF_UNKNOWN = 200
_ATOMS_PER_CELL = {"sc": 1, "bcc": 2, "fcc": 4, "hcp": 4, "diamond": 8, "sq": 1, "sq2": 2, "hex": 2}


def setting(scan: Scan, command: str, default: str) -> str:
    """The first argument of the last such command."""
    for step in reversed(scan.steps):
        if step.words[0] == command and len(step.words) > 1:
            return step.words[1]
        if command == "units" and (found := re.match(r"kim[ _]init \S+ (\S+)", " ".join(step.words))):
            return found[1]
    return default


def element_of_mass(amu: float) -> str | None:
    """The element of that mass, if there is just one."""
    try:
        return chemical_symbols[of_mass(round(amu, 5))]
    except ValueError:
        return None


def named_elements(scan: Scan) -> dict[int, str]:
    """The element of each atom type that the script, or an eam file, names."""
    symbols, named = set(chemical_symbols[1:]), {}
    for step in scan.steps:
        words, names = step.words, []
        if words[:3] == ["pair_coeff", "*", "*"]:
            # They come last, after the last file.
            files = [at for at, word in enumerate(words) if at > 2 and (_file(scan, step, word) or "." in word)]
            names = words[files[-1] + 1 :] if files else []
            if "meam" in "".join(words[3 : files[0] + 1] if files else []) and len(files) == 1 and "NULL" in names:
                names = names[names.index("NULL") + 1 :]  # NULL stands for MEAM's second file.
        elif found := re.match(r"kim[ _]interactions (.*)", " ".join(words)):
            names = found[1].split()
        elif words[0] == "dump_modify" and "element" in words:
            names = words[words.index("element") + 1 :]
        if words[0] == "pair_coeff" and words[-1].endswith(".eam") and (path := _file(scan, step, words[-1])):
            number = re.match(rb".*\n\s*(\d\d?)\s", beginning(path))
            if number and words[1] == words[2] and words[1].isdigit():
                named[int(words[1])] = chemical_symbols[int(number[1])]
        named |= {kind: name for kind, name in enumerate(names, 1) if name in symbols}
    return named


def _file(scan: Scan, step: Step, word: str) -> Path | None:
    return scan.ledger.reads.get(clean(word, step.folder)) or scan.ledger.reads.get(os.path.basename(word))


def data_files(scan: Scan) -> list[str]:
    """The data files that it reads, in order."""
    names = [
        clean(step.words[1], step.folder) for step in scan.steps if step.words[0] == "read_data" and step.words[1:]
    ]
    return list(dict.fromkeys(names))


def data_for(scan: Scan, atoms: Atoms) -> str:
    """The atoms as a data file for this script, with each element under the type that the script gives it."""
    units, style = setting(scan, "units", "lj"), setting(scan, "atom_style", "atomic")
    if units == "lj" or style not in ("atomic", "charge"):
        raise InputError(
            f"a structure cannot take the place of the data file of a script with units {units} and atom_style "
            f"{style}: that needs real units, and the style atomic or charge. Vary the data file's name instead"
        )
    if atoms.constraints:
        raise InputError("the structure has constraints, which a data file cannot hold. Remove them, and use a fix")
    if atoms.info.get("charge") and not atoms.get_initial_charges().any():
        raise InputError("the structure is charged, but its file does not say which atoms carry the charge")
    datafile.refuse_dropped(atoms, style)
    symbols = atoms.get_chemical_symbols()
    elements = _elements_by_mass(scan) | named_elements(scan)
    own = atoms.arrays.get("type")
    if own is not None and all(elements.get(kind, name) == name for kind, name in zip(own, symbols, strict=True)):
        types = own.tolist()
    else:
        if not elements and len(set(symbols)) == 1:
            elements = {1: symbols[0]}
        first = {name: kind for kind, name in sorted(elements.items(), reverse=True)}
        if missing := sorted(set(symbols) - set(first)):
            raise InputError(
                f"the script does not say which atom type is {', '.join(missing)}. Name the elements in its "
                "pair_coeff command, or give each type its element's mass in a `mass` command"
            )
        types = [first[name] for name in symbols]
    masses = {kind: atomic_masses[atomic_numbers[name]] for kind, name in elements.items()}
    masses |= dict(zip(types, atoms.get_masses(), strict=True))
    if not np.array_equal([masses[kind] for kind in types], atoms.get_masses()):
        raise InputError("atoms of one type have different masses, but the script has only one type for them")
    by_type = [masses.get(kind, 1.0) for kind in range(1, max(masses) + 1)]
    boundary = next((step.words[1:4] for step in scan.steps if step.words[0] == "boundary"), ["p"] * 3)
    periodic = np.array([word == "p" for word in boundary])
    if (atoms.pbc & ~periodic).any() and not atoms.pbc.all():
        raise InputError(f"the structure is periodic in a direction that `boundary {' '.join(boundary)}` leaves open")
    # In an open direction, the cell is the box if the atoms are inside it.
    fractions = atoms.get_scaled_positions(wrap=False)
    inside = atoms.cell.any(axis=1) & ((fractions >= 0) & (fractions < 1)).all(axis=0)
    return datafile.data_file(atoms, types, by_type, periodic | inside, style, units)


def _elements_by_mass(scan: Scan) -> dict[int, str]:
    commands = (step.words for step in scan.steps if step.words[0] == "mass" and len(step.words) == 3)
    found = {int(kind): element_of_mass(_number(mass)) for _, kind, mass in commands if kind.isdigit()}
    return {kind: name for kind, name in found.items() if name}


def _number(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        return math.nan


def _counts(scan: Scan, atoms: int | None) -> Iterator[tuple[list[str], float]]:
    """Each command of the first way through the script, with the number of atoms by then, or NaN."""
    count, density, cell_volume, dimensions, volumes, box = 0.0, math.nan, 1.0, 3, {}, ""
    reduced = setting(scan, "units", "lj") == "lj"
    for step in (step for step in scan.steps if step.first_way and len(step.words) > 1):
        name, *words = step.words
        if name == "dimension":
            dimensions = 2 if words[0] == "2" else 3
        elif name == "lattice":
            basis, scale = _ATOMS_PER_CELL.get(words[0]) or words.count("basis") or 1, _number("".join(words[1:2]))
            # In reduced units, a lattice is given by its density.
            cell_volume = (basis / scale if reduced else scale**dimensions) if scale > 0 else math.nan
            density = basis / cell_volume
        elif name == "region" and len(words) > 7 and words[1] in ("block", "prism"):
            volume = math.prod(_number(words[3 + 2 * n]) - _number(words[2 + 2 * n]) for n in range(dimensions))
            volumes[words[0]] = volume if "box" in words[2:] else volume * cell_volume
        elif name == "create_box":
            count, box = 0, "".join(words[1:2])
        elif name == "create_atoms" and len(words) > 1:
            where = "".join(words[2:3]) if words[1] == "region" else box
            count += {"single": 1, "random": _number("".join(words[2:3]))}.get(
                words[1], density * volumes.get(where, math.nan)
            )
        elif name == "read_data":
            path = _file(scan, step, words[0])
            header = re.search(rb"^\s*(\d+)\s+atoms", beginning(path), re.MULTILINE) if path else None
            count = (count if "add" in words else 0) + (int(header[1]) if header else atoms or math.nan)
        elif name == "read_restart" and not count:
            path = _file(scan, step, words[0])
            count = path.stat().st_size / 88 if path else math.nan  # Eleven numbers for a plain atom.
        elif name == "replicate":
            count *= math.prod(map(_number, words[:3]))
        yield step.words, count


def estimate(scan: Scan, atoms: int | None) -> Estimate:
    """Time goes with atoms times steps. A run whose length cannot be told counts for nothing."""
    seconds = longest_gap = dump_bytes = count = step = 0.0
    price, restart_every = seconds_per_atom_step(""), math.inf
    dumps: dict[str, float] = {}
    for (name, *words), count in _counts(scan, atoms):
        count = count if count > 0 else _ATOMS_IF_UNKNOWN
        if name == "pair_style":
            price = seconds_per_atom_step(" ".join(words))
        elif name == "dump" and len(words) > 4 and _number(words[3]) > 0:
            dumps[words[0]] = 9 * max(5, len(words) - 5) / _number(words[3])
        elif name == "undump":
            dumps.pop(words[0], None)
        elif name == "restart":
            restart_every = _number(words[0]) if _number(words[0]) > 0 else math.inf
        elif name == "reset_timestep":
            step = _number(words[0])
        elif name in ("run", "minimize") and UNKNOWN not in words[0]:
            # A minimisation mostly converges long before its limit.
            steps = min(_number("".join(words[2:3])), 200) if name == "minimize" else _number(words[0])
            if (steps := steps - step if "upto" in words else steps) > 0:
                step += steps
                seconds += count * steps * price
                longest_gap = max(longest_gap, count * min(steps, restart_every) * price)
                dump_bytes += count * steps * sum(dumps.values())
    to_checkpoint = longest_gap if scan.resumes else seconds
    return Estimate(START_SECONDS + seconds, START_SECONDS + to_checkpoint, 30_000, 72 * count + dump_bytes)
