import shutil
import subprocess

import numpy as np
import pytest

from orchestrator.errors import InputError
from orchestrator.formats.structures import read_structures
from tests.support import BIN
from workflows import PSEUDOPOTENTIALS

SPECIES = "%block Chemical_Species_Label\n1 1 H\n2 -1 ghost\n%endblock Chemical_Species_Label\n"
ATOMS = "%block AtomicCoordinatesAndAtomicSpecies < atoms\n"
VECTORS = "%block LatticeVectors\n2.0 0.0 0.0\n0.5 2.0 0.0\n0.0 0.3 2.0\n%endblock LatticeVectors\n"
PARAMETERS = "%block LatticeParameters\n1.0 1.1 1.2 80. 95. 110.\n%endblock LatticeParameters\n"
ORIGIN = "%block AtomicCoordinatesOrigin\n0.1 0.2 0.3\n%endblock AtomicCoordinatesOrigin\n"


def written(folder, text):
    (folder / "species.fdf").write_text(SPECIES)
    (folder / "atoms").write_text("0.1 0.2 0.3 1 # first\n0.6 0.7 0.9d0 1 H\n1.3 0.2 1.6 2\n")
    (folder / "a.fdf").write_text(f"%include species.fdf\nNumberOfSpecies 2\n{text}")
    return folder / "a.fdf"


@pytest.mark.parametrize(
    "text",
    [
        f"LatticeConstant 5 Bohr\n{VECTORS}",
        f"lattice-constant 0.3 nm\n{VECTORS}AtomicCoordinatesFormat Fractional\n{ORIGIN}",
        f"LatticeConstant 4 Ang\n{PARAMETERS}AtomicCoordinatesFormat ScaledCartesian",
        "LatticeConstant 5 Ang\nAtomicCoordinatesFormat Ang\nNumberOfAtoms 2",
        f"{VECTORS.replace('2.0', '6.0')}AtomicCoordinatesFormat NotScaledCartesianAng",
    ],
    ids=["bohr by default", "fractional", "scaled", "cubic", "no constant"],
)
def test_an_fdf_file_gives_the_atoms_that_siesta_finds_in_it(tmp_path, text):
    path = written(tmp_path, f"{ATOMS}{text}\nOutput-Structure-Only T\nPAO.BasisSize SZ\n")
    for label in ("H", "ghost"):
        shutil.copy(PSEUDOPOTENTIALS / "H.psf", tmp_path / f"{label}.psf")
    subprocess.run([BIN / "siesta", "a.fdf"], cwd=tmp_path, capture_output=True)
    (ours,), (theirs,) = read_structures(path), read_structures(tmp_path / "siesta.STRUCT_OUT")
    assert ours.numbers.tolist() == theirs.numbers.tolist() == [1, 1]
    np.testing.assert_allclose([*ours.positions, *ours.cell], [*theirs.positions, *theirs.cell], atol=1e-4)


def test_a_ghost_in_an_xv_file_is_no_element(tmp_path):
    cell = "".join(f"{row} 0 0 0\n" for row in ("9 0 0", "0 9 0", "0 0 9"))
    (tmp_path / "a.XV").write_text(f"{cell}3\n1 6 0 0 0 0 0 0\n2 -6 0 0 1 0 0 0\n1 6 0 0 2 0 0 0\n")
    (atoms,) = read_structures(tmp_path / "a.XV")
    assert atoms.get_chemical_formula() == "C2"
    assert atoms.get_distance(0, 1) == pytest.approx(2 * 0.529177, abs=1e-5)


def test_a_molecule_needs_no_cell_and_keeps_its_charge(tmp_path):
    (atoms,) = read_structures(written(tmp_path, f"{ATOMS}NetCharge 1.0"))
    assert (atoms.pbc.any(), atoms.info) == (False, {"charge": 1})


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (f"{ATOMS}LatticeConstant 5", "its unit"),
        (f"{ATOMS}AtomicCoordinatesFormat Fractional", "needs LatticeVectors"),
        (f"{ATOMS}NumberOfAtoms 4", "too few"),
        ("%include absent.fdf", "absent.fdf: there is no such file"),
        ("MD.UseStructFile T", "siesta.STRUCT_IN: there is no such file"),
        ("%block Zmatrix\nmolecule\n%endblock Zmatrix", "Zmatrix is not read"),
    ],
)
def test_an_fdf_file_without_a_clear_structure_is_refused(tmp_path, text, reason):
    with pytest.raises(InputError, match=reason):
        read_structures(written(tmp_path, text))
