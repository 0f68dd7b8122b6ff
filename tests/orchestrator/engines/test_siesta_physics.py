"""The `Siesta` class does the physics that it is asked for, and its id and settings say so."""

from dataclasses import replace

import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, graphene, molecule, nanotube
from ase.constraints import FixAtoms, FixBondLength, FixCartesian, FixedLine
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.engines.siesta import Siesta, boxed, read_run
from orchestrator.engines.siesta.structure import default_kpoints
from orchestrator.errors import CalculationError, InputError
from orchestrator.host.site import Site
from tests.orchestrator.engines.siesta_files import run
from workflows import PSEUDOPOTENTIALS

PBE = {"Mesh.Cutoff": "250 Ry", "XC.functional": "GGA", "XC.authors": "PBE"}


def small(atoms, **changes):
    return replace(Siesta(atoms, PSEUDOPOTENTIALS, basis="SZ", mesh_cutoff_ry=50.0), **changes)


def hydrogen(length=0.9, **properties):
    return boxed(Atoms("H2", [(0, 0, 0), (0, 0, length)], **properties), 6, 50)


def hbn(a=2.5):
    return graphene("BN", a=a, vacuum=5)


def test_options_override_in_any_spelling_and_the_settings_say_so(tmp_path):
    # The header names the functional. The potential need not match it to show which functional ran.
    (tmp_path / "H.psf").write_text((PSEUDOPOTENTIALS / "H.psf").read_text().replace(" ca ", " pb ", 1))
    calculation = small(hydrogen(), pseudopotentials=tmp_path, options=PBE | {"spin": "polarized"})
    run(calculation, tmp_path / "job/1")
    ran = read_run(tmp_path / "job/1").settings
    assert ran == calculation.settings()
    assert (ran["functional"], ran["mesh_cutoff_ry"], ran["spin_components"]) == ("GGA-PBE", 250, 2)


@pytest.mark.parametrize("option", ["PAO.SoftDefault", "PAO.SplitTailNorm"])
def test_the_basis_defaults_of_older_versions_show_in_the_settings(tmp_path, option):
    calculation = small(hydrogen(), basis="DZP", options={option: False})
    run(calculation, tmp_path / "1")
    assert read_run(tmp_path / "1").settings == calculation.settings() != small(hydrogen(), basis="DZP").settings()


def test_a_pseudopotential_of_another_functional_is_refused(tmp_path):
    with pytest.raises(InputError, match="generated with the functional LDA"):
        small(hydrogen(), options=PBE).check(Site())
    with pytest.raises(CalculationError, match="wrong pseudopotential"):
        run(small(hydrogen(), functional=("GGA", "PBE")), tmp_path / "1")


def test_hbn_gets_k_points_relaxes_and_is_exported_as_it_ended(tmp_path):
    displaced = hbn()
    displaced.positions[0, 0] += 0.06
    options = {"MD.TypeOfRun": "CG", "MD.NumCGsteps": 1, "PAO.EnergyShift": "0.03 Ry", "MD.MaxDispl": "0.03 Ang"}
    calculation = Siesta(displaced, PSEUDOPOTENTIALS, options=options)
    result, corrections = run(calculation, tmp_path / "job/1")
    assert corrections == ["not relaxed"]
    assert result["gap_ev"] == pytest.approx(4.5, abs=0.15)
    assert read_run(tmp_path / "job/1").settings == calculation.settings()
    ase.io.write(tmp_path / "final.extxyz", calculation.final_structure(result))
    final = ase.io.read(tmp_path / "final.extxyz")
    assert final.get_distance(0, 1, mic=True) == pytest.approx(2.5 / 3**0.5, abs=0.003)
    assert np.abs(final.get_forces()).max() < 0.04


def test_forces_and_stress_are_the_slopes_of_the_energy(tmp_path):
    def energy(atoms, name):
        return run(small(atoms, kpoints=(3, 3, 1), mesh_cutoff_ry=150.0), tmp_path / name / "1")[0]

    sheet = hbn(2.45)
    sheet.positions[0, 0] += 0.05
    moved, stretched = sheet.copy(), sheet.copy()
    moved.positions[0, 0] += 0.01
    stretched.set_cell(sheet.cell.array * [1, 1.002, 1], scale_atoms=True)
    first, second, third = map(energy, (sheet, moved, stretched), "abc", strict=True)
    slope = (second["energy_ev"] - first["energy_ev"]) / 0.01
    assert (first["forces"][0][0] + second["forces"][0][0]) / 2 == pytest.approx(-slope, rel=0.02)
    slope = (third["energy_ev"] - first["energy_ev"]) / 0.002 / sheet.get_volume()
    assert (first["stress"][1] + third["stress"][1]) / 2 == pytest.approx(slope, rel=0.02)


def test_a_cell_relaxes(tmp_path):
    calculation = small(bulk("C", a=3.62), relax="cell", kpoints=(3, 3, 3), energy_shift_ry=0.04)
    result, _ = run(calculation, tmp_path / "1")
    assert np.abs(result["stress"]).max() < 0.1 * units.GPa
    assert calculation.final_structure(result).get_volume() != pytest.approx(calculation.atoms.get_volume(), rel=0.003)


def test_a_sheets_cell_relaxes_without_its_vacuum(tmp_path):
    calculation = small(hbn(2.62), relax="cell", kpoints=(3, 3, 1), energy_shift_ry=0.04, mesh_cutoff_ry=100.0)
    a, _, height = calculation.final_structure(run(calculation, tmp_path / "1")[0]).cell.lengths()
    assert a < 2.61 and height == pytest.approx(10, abs=1e-6)


def test_initial_moments_decide_the_magnetic_state(tmp_path):
    parallel, opposed = (small(hydrogen(3.5, magmoms=moments)) for moments in ([1, 1], [1, -1]))
    assert parallel.identity() != opposed.identity()
    moments = [run(each, tmp_path / name / "1")[0]["moment_bohr"] for each, name in [(parallel, "a"), (opposed, "b")]]
    assert moments == pytest.approx([2, 0], abs=0.01)


def test_a_charge_and_a_fixed_spin(tmp_path):
    calculation = small(boxed(molecule("NH3"), 6, 50), charge=1, total_spin=1)
    result, _ = run(calculation, tmp_path / "1")
    ran = read_run(tmp_path / "1")
    assert (ran.electrons, result["moment_bohr"]) == (7, pytest.approx(1))
    assert ran.settings == calculation.settings()


@pytest.mark.parametrize(
    ("constraint", "free"),
    [(FixAtoms([0]), []), (FixCartesian(0, [False, False, True]), [0, 1]), (FixedLine(0, [1, 0, 0]), [0])],
    ids=["atom", "axis", "line"],
)
def test_constraints_hold(tmp_path, constraint, free):
    atoms = boxed(Atoms("H2", [(0, 0, 0), (0.6, 0.6, 0.6)], constraint=constraint), 6, 50)
    result, _ = run(small(atoms, relax="atoms"), tmp_path / "1")
    moved = np.abs(result["structure"]["positions"] - atoms.positions) > 1e-5
    assert (np.flatnonzero(moved[0]).tolist(), moved[1].all()) == (free, True)


def test_masses_and_velocities_reach_the_dynamics(tmp_path):
    atoms = hydrogen(1.0, masses=[1.008, 4.032])
    atoms.set_velocities(np.array([[0.01, 0, 0]] * 2) / units.fs)
    result, _ = run(small(atoms, options={"MD.TypeOfRun": "Verlet", "MD.Steps": 3}), tmp_path / "1")
    moved = result["structure"]["positions"] - atoms.positions
    assert moved[:, 0] == pytest.approx(0.02, abs=1e-3)
    assert moved[0, 2] / moved[1, 2] == pytest.approx(-4, rel=0.05)


@pytest.mark.parametrize(
    ("atoms", "grid"),
    [
        (hbn(), [12, 12, 1]),
        (Atoms("BN", hbn().positions, cell=hbn().cell), [12, 12, 1]),
        (bulk("Cs"), [6, 6, 6]),
        (nanotube(4, 0, vacuum=5), [1, 1, 6]),
        (Atoms(molecule("C6H6"), cell=[8, 8, 4.5], pbc=True), [1, 1, 1]),
    ],
    ids=["sheet", "pbc unset", "open metal", "tube", "molecule in a tight box"],
)
def test_k_points_go_where_the_atoms_touch_their_images(atoms, grid):
    assert default_kpoints(atoms) == grid


@pytest.mark.parametrize(
    ("calculation", "reason"),
    [
        (small(hydrogen(constraint=FixBondLength(0, 1))), "cannot honour FixBondLengths"),
        (small(hydrogen(magmoms=[1, 1]), options={"Spin": "none"}), "initial moments"),
        (small(hydrogen(charges=[1, 0])), "charge of 1"),
        (small(hydrogen(), options={"Lattice.Constant": "2 Ang"}), "follows from the atoms"),
        (small(hydrogen(), options={"NetCharge": "0\nSpin polarized"}), "must be one fdf option"),
        (small(hydrogen(), options={"DM.Tolerance": 1, "SCF.DM.Tolerance": 2}), "the same SIESTA option"),
        (small(hydrogen(), options={"User.Basis": True}), "reads a file"),
        (small(hydrogen(), options={"Compute.Forces": False}, relax="atoms"), "cannot move"),
        (small(hydrogen(), options={"Mesh.Cutof": "60 Ry"}), "did you mean MeshCutoff"),
        (small(hydrogen(), kpoints=(2, 2)), "no grid"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_honoured_is_refused(calculation, reason):
    with pytest.raises(InputError, match=reason):
        calculation.check(Site())


def test_ids_stay_where_the_stored_result_was_right():
    def stays(atoms=None, **changes):
        return "further" not in small(atoms or hydrogen(), **changes).identity()

    assert stays()
    assert stays(options={"MeshCutoff": "250 Ry", "Spin": "polarized"}, levels_only=True)
    assert stays(hbn(), options={"kgrid.Cutoff": "15 Ang"})
    assert not any(stays(options=each) for each in (PBE, {"DM.Tolerance": 1e-6}, {"MD.NumCGsteps": 9}))
    assert not any(map(stays, (hbn(), hydrogen(magmoms=[1, 1]))))


CHANGES = {
    "masses": [1, 2],
    "magmoms": [1, -1],
    "momenta": [[0.1, 0, 0], [0, 0, 0]],
    "constraint": FixAtoms([0]),
}
FIELDS = {"spin": True, "total_spin": 2, "charge": 1, "relax": "cell", "kpoints": (2, 1, 1), "basis": "DZ"}
FIELDS |= {"force_tolerance_ev_per_angstrom": 0.1, "temperature_k": 900.0, "tolerance_ev": 0.01}
OPTIONS = {"mesh.cutoff": "60 Ry", "MD.TypeOfRun": "Verlet", "kgrid.Cutoff": "5 Ang", "NetCharge": -1}


@settings(derandomize=True, database=None, deadline=None, max_examples=30)
@given(st.sets(st.sampled_from([*CHANGES, *FIELDS, *OPTIONS])))
def test_calculations_whose_inputs_differ_never_share_an_id(chosen):
    def made(names):
        changes, fields, options = (
            {key: each[key] for key in sorted(names & {*each})} for each in (CHANGES, FIELDS, OPTIONS)
        )
        return small(hydrogen(**changes), options=options, **fields)

    first = made(chosen)
    for name in [*CHANGES, *FIELDS, *OPTIONS]:
        second = made(chosen ^ {name})
        if (first.deck.text(), first.staged()) != (second.deck.text(), second.staged()):
            assert first.identity() != second.identity()
