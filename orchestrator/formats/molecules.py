"""Chemists' files. Each reader takes a file's lines, yields its structures, and raises ValueError at a fault."""

import io
import re
from collections.abc import Iterator, Sequence
from itertools import groupby, takewhile

from ase import Atoms
from ase.units import Bohr
lazy import ase.io
lazy from scipy.spatial import KDTree

from orchestrator.formats import elements
from orchestrator.formats.text import number


def through_ase(lines: Sequence[str], name: str, **options: object) -> list[Atoms]:
    """What ASE's reader of that name finds in `lines`."""
    return list(ase.io.read(io.StringIO("\n".join([*lines, ""])), ":", format=name, **options))


def with_state(atoms: Atoms, charge: float = 0, multiplicity: int = 1) -> Atoms:
    """`atoms`, with the charge and multiplicity in `info` unless they are those of a neutral closed shell."""
    if round(charge):
        atoms.info["charge"] = round(charge)
    if multiplicity != 1:
        atoms.info["multiplicity"] = multiplicity
    return atoms


def _listed_atoms(rows: Sequence[tuple[int, str]]) -> Atoms:
    """From numbered lines of an element and x, y, z."""
    numbers, positions = [], []
    for place, line in rows:
        cells = re.split(r"[\s;]+", line.strip())
        if len(cells) < 4 or cells[0].endswith(","):
            cells = re.split(r"\s*,\s*", line.strip())
        try:
            label, x, y, z = (cell.strip('"') for cell in cells[:4])
            numbers.append(elements.of_label(label))
            positions.append((number(x), number(y), number(z)))
        except ValueError:
            raise ValueError(f"line {place}: expected an element and x, y, z, not {line[:60]!r}") from None
    return Atoms(numbers, positions or None)


def xyz(lines: list[str]) -> Iterator[Atoms]:
    """ASE stops in silence at an empty line, so the frames are cut out here. It reads the extended ones."""
    numbered = iter(enumerate(lines, 1))
    rows = ((place, line) for place, line in numbered if line.strip(" \t,;\x1a") and not line.lstrip().startswith("#"))
    for place, line in rows:
        if not (count := line.strip(" \t,;")).isdigit():
            raise ValueError(f"line {place}: expected the number of atoms of a structure, not {line[:40]!r}")
        title = next(numbered, (0, ""))[1]
        body = [row for _, row in zip(range(int(count)), rows, strict=False)]
        if len(body) < int(count):
            raise ValueError(f"line {place}: {count} atoms are announced, but only {len(body)} follow the title line")
        if re.search(r'\b(Lattice *= *["{\[]|Properties *= *"?\w+:|pbc *= *["\[]?[TF])', title, re.IGNORECASE):
            yield from through_ase([count, title, *(line for _, line in body)], "extxyz")
        elif "Atoms. Timestep:" in title and body and body[0][1].split()[0].isdigit():
            raise ValueError("LAMMPS wrote atom types here, not elements. Name them with `dump_modify ... element`")
        else:
            charge = re.search(r"\bcharge *[=:] *([+-]?\d+)", title, re.IGNORECASE)
            spin = re.search(r"\bmult(?:iplicity)? *[=:] *(\d+)", title, re.IGNORECASE)
            yield with_state(_listed_atoms(body), int(charge[1]) if charge else 0, int(spin[1]) if spin else 1)


def sdf(lines: list[str]) -> Iterator[Atoms]:
    """Every molecule of an MDL file. ASE reads one, of version 2000, and not its charge."""
    for ending, group in groupby(lines, lambda line: line.strip() == "$$$$"):
        if ending or not any(map(str.strip, record := list(group))):
            continue
        # The three lines of the header may be empty, and are easily lost or added to.
        start = next((place for place, line in enumerate(record) if re.search(r"V[23]000\s*$", line)), 3)
        text = re.sub(r"-\nM  V30 ", "", "\n".join(record[start:])).partition("M  END")[0]
        if "V3000" in record[start]:
            block = text.partition("BEGIN ATOM")[2].partition("M  V30 END ATOM")[0]
            rows = [line.split()[3:7] for line in block.splitlines() if line.strip()]
            atoms = Atoms([elements.of_label(row[0]) for row in rows], [[*map(float, row[1:])] for row in rows])
            charges = re.findall(r"CHG=(\S+)", block)
        else:
            (atoms,) = through_ase(["", "", "", *record[start:]], "sdf")
            charges = [each for line in re.findall(r"^M  CHG(.*)", text, re.MULTILINE) for each in line.split()[2::2]]
            # The older place of a charge is a code in the atom's line: 1 to 7 stand for +3 to -3.
            codes = [line.split()[5:6] for line in record[start + 1 : start + 1 + len(atoms)]]
            charges = charges or [4 - int(code[0]) for code in codes if code and int(code[0])]
        yield with_state(atoms, sum(map(int, charges)))


def mol2(lines: list[str]) -> Iterator[Atoms]:
    """Every molecule of a Tripos file. chemfiles insists on a list of bonds, and takes AMBER's `ca` for calcium."""
    for start, line in enumerate(lines, 1):
        if line.strip().upper() != "@<TRIPOS>ATOM":
            continue
        block = takewhile(lambda each: "@<" not in each, (lines[place] for place in range(start, len(lines))))
        rows = [each.split() for each in block if each.strip() and not each.lstrip().startswith("#")]
        atoms = Atoms([_tripos_element(row[1], row[5]) for row in rows], [[*map(number, row[2:5])] for row in rows])
        yield with_state(atoms, sum(number(row[8]) for row in rows if len(row) > 8))


def _tripos_element(name: str, kind: str) -> int:
    if (symbol := kind.partition(".")[0]) in elements.SYMBOLS:
        return elements.of_label(symbol)
    # A force field's type begins with its element, which the atom's name then has to confirm.
    agreed = {name[:length].capitalize() for length in (1, 2) if name[:length].upper() == kind[:length].upper()}
    if len(agreed := agreed & elements.SYMBOLS) == 1:
        return elements.of_label(agreed.pop())
    raise ValueError(f"neither the type {kind[:20]!r} nor the name {name[:20]!r} tells an atom's element")


def pdb(lines: list[str]) -> Iterator[Atoms]:
    """Every model. ASE reads them, once the elements are filled in and the 1 Å cell that stands for none is gone."""
    cell = [line for line in lines if line.startswith("CRYST1")][:1]
    for ending, group in groupby(lines, lambda line: line.startswith("END")):
        model = list(group)
        if ending or not (rows := [line.ljust(80) for line in model if line.startswith(("ATOM  ", "HETATM"))]):
            continue
        cell = [line for line in model if line.startswith("CRYST1")] or cell
        real = [line for line in cell if float(line[6:15]) > 1]
        (atoms,) = through_ase([*real, *(f"{row[:76]}{_pdb_element(row):>2}" for row in rows)], "proteindatabank")
        yield with_state(atoms, sum(int(row[78:80][::-1]) for row in rows if re.fullmatch(r"\d[+-]", row[78:80])))


def _pdb_element(row: str) -> str:
    """Without the element's column, the name's first two places hold it: " CA" is carbon."""
    if (stated := row[76:78].strip().capitalize()) in elements.SYMBOLS:
        return stated
    name = row[12:16]
    if not name[0].isalpha():
        candidates = {name.lstrip(" 0123456789")[:1].upper()}
    elif name[1].islower():
        candidates = {name[:2]}
    elif name[0] == "H" and name[3] != " ":
        candidates = {"H"}
    else:
        candidates = {name[0], name[:2].capitalize()}
    if stated.isalpha() or len(candidates := candidates & elements.SYMBOLS) != 1:
        raise ValueError(f"the element of the atom {name.strip()!r} is unclear. Give it in columns 77 and 78")
    return candidates.pop()


def gromacs(lines: list[str]) -> Iterator[Atoms]:
    """ASE takes an atom's name for its first letter. That suits the carbon CA, but not SI, CL or a calcium ion."""
    start = 0
    while any(map(str.strip, lines[start : start + 2])):
        end = start + int(lines[start + 1]) + 3
        (atoms,), start = through_ase(lines[start:end], "gromacs"), end
        nearest = KDTree(atoms.positions).query(atoms.positions, k=2)[0][:, 1]
        for name, apart in zip(atoms.arrays["atomtypes"], nearest, strict=True):
            stem = name.rstrip("0123456789+-")
            if stem[1:].isupper() and stem.capitalize() in elements.NATURAL and apart > 1.6:
                raise ValueError(f"the element of the atom {str(name)!r} is unclear. Name it as its symbol is spelt")
        yield atoms


def orca(lines: list[str]) -> Iterator[Atoms]:
    """The geometry of an input file."""
    rows = [(place, text) for place, line in enumerate(lines, 1) if (text := line.partition("#")[0].strip())]
    for index, (_, line) in enumerate(rows, 1):
        if state := re.fullmatch(r"\*\s*xyz\s+([+-]?\d+)\s+(\d+)", line, re.IGNORECASE):
            atoms = _listed_atoms(list(takewhile(lambda row: row[1] != "*", rows[index:])))
            if any(re.search(r"^!.*\bbohrs\b|\bunits\s+bohrs\b", text, re.IGNORECASE) for _, text in rows):
                atoms.positions *= Bohr
            yield with_state(atoms, int(state[1]), int(state[2]))


def gaussian(lines: list[str]) -> Iterator[Atoms]:
    """The geometry of an input file. ASE reads it, but neither its unit nor its charge."""
    (atoms,) = through_ase(lines, "gaussian-in")
    text = "\n".join(lines)
    if re.search(r"\bunits?\s*[=(\s]+[\w,]*\b(au|bohrs?)\b", text.partition("#")[2].partition("\n\n")[0], re.I):
        atoms.set_cell(atoms.cell * Bohr)
        atoms.positions *= Bohr
    if not (state := re.search(r"\n\s*\n *([+-]?\d+)[, \t]+(\d+)[-+, \t\d]*\n *\w", text)):
        raise ValueError("the line with the charge and the multiplicity is missing")
    yield with_state(atoms, int(state[1]), int(state[2]))
