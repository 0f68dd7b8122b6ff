"""Users' own fdf files give what SIESTA gives by hand."""

import re

import ase.io
import numpy as np
import pytest

from orchestrator.engines.siesta import read_bands, read_dos
from orchestrator.host.site import Site
from tests.orchestrator.engines.siesta_files import (
    BN,
    BOX,
    CHEAP,
    H2,
    HEXAGONAL,
    NH,
    atoms,
    block,
    by_hand,
    kgrid,
    point,
    run,
    species,
    total,
    write,
)

FCC = block("LatticeVectors", "0. .5 .5", ".5 0. .5", ".5 .5 0.") + "AtomicCoordinatesFormat ScaledCartesian\n"
KINDS = {
    "molecule without a cell": CHEAP + species("1 H") + atoms("0. 0. 0. 1", "0. 0. 1.4 1"),
    "slab": BN,
    "bulk": CHEAP + "LatticeConstant 3.57 Ang\nkgrid.Cutoff 4 Ang\n" + FCC + species("6 C")
    + atoms("0. 0. 0. 1", ".25 .25 .25 1"),
    "metal": CHEAP + "LatticeConstant 2.9 Ang\nElectronicTemperature 0.2 eV\nOccupationFunction MP\n" + FCC
    + species("5 B") + atoms("0. 0. 0. 1") + kgrid(4, 4, 4),
    "spin": NH + "SpinPolarized .true.\n",
    "fixed spin": NH + "Spin polarized\nSpin.Fix\nSpin.Total 2\n",
    "non-collinear spin": NH + "Spin non-colinear\n" + block("DM.InitSpin", "1 2.0 60. 30."),
    "ion": NH + "NetCharge 1\n",
    "relaxation": H2 + "MD.TypeOfRun Broyden\nMD.NumCGsteps 30\n",
    "dynamics": H2 + "MD.TypeOfRun Verlet\nMD.FinalTimeStep 3\nMD.InitialTemperature 300 K\n",
    "z-matrix": CHEAP + BOX + "NumberOfAtoms 2\nZM.UnitsLength Ang\n" + species("1 H")
    + block("Zmatrix", "molecule", "1 0 0 0 0. 0. 0. 0 0 0", "1 1 0 0 0.8 90. 0. 1 0 0"),
    "ghost": CHEAP + BOX + species("1 H", "-1 ghost H.psf") + atoms("0. 0. 0. 1", "0. 0. .8 1", "0. 1. .4 2"),
    "includes": "%include ../common/cheap.fdf\nLatticeConstant LatticeVectors < cell.fdf\n"
    "AtomicCoordinatesFormat Fractional\n%block AtomicCoordinatesAndAtomicSpecies < xyz.fdf\n"
    + "%block ChemicalSpeciesLabel < linked.fdf\n" + kgrid(3, 3, 1),
    "odd spellings": ("\ufeff# Å\nmesh_cut-off = 6.d1 ry ; the first counts\nxc.AUTHORS\tpz ! no\n" + H2)
    .replace("%block Chem", "%BLOCK Chem").replace("\n", "\r\n"),
}  # fmt: skip


@pytest.mark.parametrize("kind", KINDS)
def test_an_input_gives_what_it_gives_by_hand(tmp_path, kind):
    cell = "MeshCutoff 20 Ry\nLatticeConstant 2.46 Ang\n" + HEXAGONAL
    path = write(tmp_path / "my input", KINDS[kind], cell=cell, xyz="0. 0. 0. 1\n.333333 .666667 0. 1\n")
    write(tmp_path / "common", "1 6 C\n", cheap=CHEAP)
    (path.parent / "linked.fdf").symlink_to("../common/in.fdf")
    before = sorted(path.parent.iterdir())
    result, corrections = run(point(path), tmp_path / "job/1")
    assert (sorted(path.parent.iterdir()), corrections) == (before, [])
    output = by_hand(path)
    assert result["energy_ev"] == pytest.approx(total(output), abs=1e-5)
    assert result["max_force_ev_per_angstrom"] == pytest.approx(float(re.findall(r"Max +(\S+) +constr", output)[-1]))
    assert result["moment_bohr"] == pytest.approx(2 * ("spin" in kind), abs=1e-3)
    assert len(result["forces"]) == len(result["structure"]["numbers"]) == (1 if kind == "metal" else 2)
    if kind == "metal":
        assert result["gap_ev"] == 0


def test_bands_dos_and_extxyz_of_a_crystal(tmp_path):
    lines = block("BandLines", r"1 0. 0. 0. \Gamma", "4 0.333333 0.333333 0. $K$")
    spectra = "BandLinesScale ReciprocalLatticeVectors\n" + block("ProjectedDensityOfStates", "-30. 20. 0.3 400 eV")
    calculation = point(write(tmp_path / "own", BN.replace("0.333333 0.666667", "0.34 0.666667") + lines + spectra))
    calculation.check(Site())
    result, _ = run(calculation, folder := tmp_path / "job/1")
    bands, dos = read_bands(folder), read_dos(folder)
    assert bands.energies_ev.shape == (5, 1, 8)
    assert bands.ticks == [(0, "Gamma"), (pytest.approx(4 * np.pi / 3 / 2.5, abs=1e-4), "$K$")]
    assert bands.distances_per_angstrom[-1] == pytest.approx(bands.ticks[-1][0])
    assert np.diff(bands.energies_ev[-1, 0, 3:5])[0] == pytest.approx(result["gap_ev"], abs=0.002)
    filled = dos.energies_ev < dos.fermi_ev
    assert np.trapezoid(dos.states_per_ev[filled].sum(axis=1), dos.energies_ev[filled]) == pytest.approx(4, abs=0.1)
    assert read_bands(tmp_path) is read_dos(tmp_path) is None

    ase.io.write(tmp_path / "final.extxyz", calculation.final_structure(result))
    final = ase.io.read(tmp_path / "final.extxyz")
    assert (str(final.symbols), final.pbc.all(), final.get_potential_energy()) == ("BN", True, result["energy_ev"])
    assert np.abs(final.get_forces()).max() == pytest.approx(result["max_force_ev_per_angstrom"], abs=1e-5)
    assert final.get_stress() == pytest.approx(result["stress"])
