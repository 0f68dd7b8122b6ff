"""One molecule, as many programs write it."""

import bz2
import gzip
import zipfile
from itertools import product

import numpy as np
import pytest
from ase.build import molecule
from ase.data import atomic_masses
from ase.units import Bohr
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.errors import InputError
from orchestrator.formats import elements
from orchestrator.formats.structures import read_structures
from orchestrator.formats.text import read_lines

BENZENE = molecule("C6H6")
BENZENE.translate([5, 6, 7])


def listed(layout, unit=1.0):
    """`layout` for each atom, with its number n, symbol s, type t, atomic number Z and x, y, z."""
    return "".join(
        layout.format(n=atom.index + 1, s=atom.symbol, t=1 + (atom.number == 1), Z=atom.number, x=x, y=y, z=z) + "\n"
        for atom, (x, y, z) in zip(BENZENE, BENZENE.positions / unit, strict=True)
    )


ROWS = listed("{s} {x} {y} {z}")
MOL = "\n\n\n 12  0  0  0  0  0  0  0  0  0999 V2000\n" + listed("{x:10.4f}{y:10.4f}{z:10.4f} {s}   0  0") + "M  END\n"
V3000 = (
    "\n\n\n  0  0  0     0  0            999 V3000\nM  V30 BEGIN CTAB\nM  V30 COUNTS 12 0 0 0 0\nM  V30 BEGIN ATOM\n"
    + listed("M  V30 {n} {s} {x} -\nM  V30 {y} {z} 0")
    + "M  V30 END ATOM\nM  V30 END CTAB\nM  END\n"
)
MOL2 = "@<TRIPOS>MOLECULE\nring\n12 0\nSMALL\n\n@<TRIPOS>ATOM\n" + listed("{n} {s}{n} {x} {y} {z} {s}.ar 1 R 0.0")
PDB = listed("HETATM{n:5}  {s}A  RES A   1    {x:8.3f}{y:8.3f}{z:8.3f}")
MASSES = "Masses\n\n1 12.011\n2 1.008\n\n"
DUMP = "ITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n12\nITEM: BOX BOUNDS pp pp pp\n0 20\n0 20\n0 20\nITEM: ATOMS "
STRUCT = "20 0 0\n0 20 0\n0 0 20\n12\n" + listed("{t} {Z} {x} {y} {z}", 20)


def data(masses=MASSES, style="", row="{n} {t} {x} {y} {z}", title="ring"):
    box = "0 20 xlo xhi\n0 20 ylo yhi\n0 20 zlo zhi\n"
    return f"{title}\n\n12 atoms\n2 atom types\n{box}\n{masses}Atoms{style}\n\n{listed(row)}"


def gaussian(route="", state="0 1", rows=ROWS):
    return f"%chk=a\n# b3lyp/sto-3g {route}\n\nTitle\n\n{state}\n{rows}\n"


FILES = {
    "a.mol": MOL,
    "v3000.mol": V3000,
    "two.sdf": f"{MOL}> <NAME>\nring\n\n$$$$\n{V3000}$$$$\n",
    "two.mol2": MOL2 * 2,
    "amber.mol2": MOL2.replace("C.ar", "ca").replace("H.ar", "ha"),
    "no elements.pdb": "CRYST1    1.000    1.000    1.000  90.00  90.00  90.00 P 1           1\n" + PDB,
    "two.pdb": f"MODEL 1\n{PDB}ENDMDL\nMODEL 2\n{PDB}ENDMDL\nEND\n",
    "a.data": data(),
    "data.full": data("Masses\n\n1 12 # CA\n2 1 # HA\n\n", " # full", "{n} 1 {t} 0.0 {x} {y} {z} 0 0 0"),
    "charges.lmp": data(row="{n} {t} 0.0 {x} {y} {z}"),
    "isotopes.lmp": data("Masses\n\n1 13.003 # C\n2 2.014 # H\n\n"),
    "labels.lmp": data("Atom Type Labels\n\n1 C\n2 H\n\n", row="{n} {s} {x} {y} {z}"),
    "a.lammpstrj": DUMP + "id type element x y z\n" + listed("{n} {t} {s} {x} {y} {z}"),
    "a.STRUCT_IN": STRUCT,
    "ghost.STRUCT_OUT": STRUCT.replace("\n12\n", "\n13\n") + "3 -6 0.1 0.1 0.1\n",
    "two.ANI": f"12\n\n{ROWS}" * 2,
    "title.xyz": f"12\nrelaxed with pbc = none\n{ROWS}",
    "orca.inp": f"! PBE\n* xyz 0 1\n{ROWS}*\n",
    "bohr.inp": "! PBE Bohrs\n*xyz 0 1\n" + listed("{s} {x} {y} {z}", Bohr) + "*\n",
    "a.gjf": gaussian(),
    "bohr.com": gaussian("units=au", rows=listed("{s} {x} {y} {z}", Bohr)),
}
SAVED = {
    "plain": lambda text: text.encode(),
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "gz": lambda text: gzip.compress(text.encode()),
    "bz2": lambda text: bz2.compress(text.encode()),
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_molecule(tmp_path, name, saved):
    path = tmp_path / (f"{name}.{saved}" if saved in ("gz", "bz2") else name)
    path.write_bytes(SAVED[saved](FILES[name]))
    found = read_structures(path)
    assert len(found) == (2 if name.startswith("two") else 1)
    for atoms in found:
        assert atoms.numbers.tolist() == BENZENE.numbers.tolist()
        np.testing.assert_allclose(atoms.positions, BENZENE.positions, atol=1e-3)
        assert not {"charge", "multiplicity"} & atoms.info.keys()
        assert not atoms.pbc.any() or atoms.cell.volume == pytest.approx(8000)


CHARGED = {
    "a.gjf": gaussian(state="2 1"),
    "a.inp": f"* xyz 2 1\n{ROWS}*\n",
    "a.mol": MOL.replace("M  END", "M  CHG  2   1   1   2   1\nM  END"),
    "old.mol": MOL.replace("C   0  0", "C   0  3", 2),
    "v3000.mol": V3000.replace(" 0\nM  V30 2", " 0 CHG=2\nM  V30 2"),
    "a.mol2": MOL2.replace("R 0.0", "R 0.1667"),
    "a.pdb": PDB[:54].ljust(76) + " C2+" + PDB[54:],
    "a.data": data(row="{n} {t} 0.1667 {x} {y} {z}"),
    "a.xyz": f"12\ncharge=2\n{ROWS}",
}


@pytest.mark.parametrize("name", CHARGED)
def test_a_charge_is_not_dropped(tmp_path, name):
    (tmp_path / name).write_text(CHARGED[name])
    assert read_structures(tmp_path / name)[0].info["charge"] == 2


UNCLEAR = {
    "no masses.data": (data(""), "element of atom type . is unknown"),
    "united atom.data": (data(MASSES.replace("12.011", "14.027")), "mass 14.027"),
    "reduced.data": (data(title="LAMMPS data file via write_data, units = lj"), "lj units"),
    "style.data": (data(row="{n} 1 {t} {x} {y} {z}"), "atom style"),
    "short.data": (data().replace("12 atoms", "13 atoms"), "13 atoms are announced"),
    "types.lammpstrj": (DUMP + "id type x y z\n" + listed("{n} {t} {x} {y} {z}"), "does not name its elements"),
    "cut.lammpstrj": ((FILES["a.lammpstrj"] * 2)[:-2], "last frame is cut off"),
    "types.xyz": ("12\nAtoms. Timestep: 0\n" + listed("{t} {x} {y} {z}"), "atom types here"),
    "calcium.pdb": (PDB.replace("  CA ", " CA  "), "'CA' is unclear"),
    "calcium.mol2": (MOL2.replace("C.ar", "ca").replace("C1 ", "CA "), "tells an atom's element"),
    "silicon.gro": ("\n1\n    1RES     SI    1   0.100   0.100   0.100\n 2.0 2.0 2.0\n", "'SI' is unclear"),
    "synthetic.STRUCT_IN": (STRUCT.replace("\n1 6 ", "\n1 201 "), "synthetic"),
}


@pytest.mark.parametrize("name", UNCLEAR)
def test_what_would_have_to_be_guessed_is_refused(tmp_path, name):
    (tmp_path / name).write_text(UNCLEAR[name][0])
    with pytest.raises(InputError, match=UNCLEAR[name][1]):
        read_structures(tmp_path / name)


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(1, 83), st.integers(0, 5))
def test_a_rounded_mass_gives_its_element_or_none(number, decimals):
    try:
        assert elements.of_mass(round(float(atomic_masses[number]), decimals)) == number
    except ValueError:
        assert decimals < 2


@pytest.mark.parametrize(
    ("word", "encoding"),
    [
        *product(["\u22120,01", "Zoë Hélène-François", "проба", "ok ✅", "Å²"], ["utf-8", "utf-8-sig", "utf-16"]),
        *product(["Å", "µm", "1\u00a0200,5"], ["cp1252"]),
    ],
)
def test_a_short_file_keeps_its_letters(tmp_path, word, encoding):
    (tmp_path / "a").write_text(f"T;name\n300;{word}", encoding)
    assert read_lines(tmp_path / "a", 1000) == ["T;name", f"300;{word}"]


def test_a_spreadsheets_own_file_is_not_taken_for_text(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w") as book:
        book.writestr("sheet1.xml", "T,seed")
    with pytest.raises(InputError, match="save it as CSV"):
        read_lines(tmp_path / "a.xlsx", 1000)


def test_a_file_that_unpacks_past_the_limit_or_is_cut_off_is_refused(tmp_path):
    (tmp_path / "a").write_bytes(packed := gzip.compress(b"0\n" * 10_000))
    with pytest.raises(InputError, match="unpacks to more than"):
        read_lines(tmp_path / "a", 1000)
    (tmp_path / "a").write_bytes(packed[:-10])
    with pytest.raises(InputError, match="cut off"):
        read_lines(tmp_path / "a", 10**6)
