"""What the `Lammps` class makes of ASE's atoms and of potentials, checked with the real LAMMPS."""

import hashlib
import json

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, graphene
from ase.calculators.lj import LennardJones
from ase.constraints import FixAtoms, FixBondLength
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.engines.calculation import Attempt
from orchestrator.engines.lammps import AIREBO, Lammps, LammpsScript, Potential, Stage, Trajectory, inputs, language
from orchestrator.errors import InputError, InterruptionError
from orchestrator.host import process
from orchestrator.host.site import Site
from tests.lammps_support import eam_file, when

ARGON = Potential(pair_style="lj/cut 8", pair_coeff=["Ar Ar 0.0104 3.4"])
ENERGIES = {"pe": "pe", "ke": "ke"}


def argon():
    atoms = bulk("Ar", "fcc", 5.3) * 2
    atoms.rattle(0.1, seed=1)
    return atoms


def dynamics(atoms, potential=ARGON, fixes=("all nve",), **others):
    return Lammps(atoms, potential, 2.0, [Stage(fixes, 0.1, sample_fs=50, report=ENERGIES)], **others)


def run(calculation, folder):
    return calculation.run(Attempt(folder / "1", Site())), Trajectory.read(folder / "1")


def test_a_turned_left_handed_cell_with_isotopes_and_velocities_moves_as_in_ase(tmp_path):
    from ase.md.verlet import VelocityVerlet
    from ase.units import fs

    atoms = argon()
    atoms.set_cell(atoms.cell[[1, 0, 2]])
    atoms.rotate(40, (1, 2, 3), rotate_cell=True)
    atoms.set_masses([36] * 3 + [80] * 5)
    atoms.set_velocities(np.random.default_rng(0).normal(0, 0.02, (8, 3)))
    result, trajectory = run(dynamics(atoms), tmp_path)
    atoms.calc = LennardJones(epsilon=0.0104, sigma=3.4, rc=8)
    VelocityVerlet(atoms, 2 * fs).run(50)
    np.testing.assert_allclose(trajectory.positions[-1], atoms.positions, atol=1e-4)
    assert result["ke"] == pytest.approx(atoms.get_kinetic_energy(), rel=1e-4)
    assert abs(np.linalg.det(trajectory.cells[0])) == pytest.approx(atoms.get_volume())


def test_fixed_atoms_stay_whatever_the_fixes(tmp_path):
    atoms = argon()
    atoms.set_constraint(FixAtoms([0]))
    stage = Stage(["all nve", "all langevin 50 50 0.1 1"], 0.1, report={"held": "xcm(one,x)", "free": "xcm(two,x)"})
    prepare = ["group one id 1", "group two id 2", "minimize 0 0 5 5", "velocity all create 50 1"]
    calculation = Lammps(atoms, ARGON, 2.0, [stage], prepare)
    result = calculation.run(Attempt(tmp_path / "1", Site()))
    start = (atoms.positions @ np.linalg.inv(atoms.cell) @ atoms.cell.standard_form()[0])[:, 0]
    assert result["held"] == pytest.approx(start[0], abs=1e-7)
    assert abs(result["free"] - start[1]) > 1e-3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda atoms: atoms.set_constraint(FixBondLength(0, 1)), "only FixAtoms"),
        (lambda atoms: atoms.set_initial_charges([1, -1] * 4), "charges"),
        (lambda atoms: atoms.set_initial_magnetic_moments([1] * 8), "moments"),
    ],
)
def test_what_would_be_dropped_is_refused(change, message):
    change(atoms := argon())
    with pytest.raises(InputError, match=message):
        dynamics(atoms)


def test_charges_reach_a_potential_that_takes_them(tmp_path):
    pair = Atoms("NaCl", [(0, 0, 0), (9, 0, 0)], charges=[1, -1])
    coulomb = Potential(pair_style="coul/cut 20", pair_coeff=["* *"], atom_style="charge")
    result, _ = run(dynamics(pair, coulomb, fixes=()), tmp_path)
    assert result["pe"] == pytest.approx(-14.399645 / 9)


def test_eam_on_a_primitive_cell_gives_the_cubic_cells_energy_and_keeps_the_isotopes_mass(tmp_path):
    copper = Potential(pair_style="eam", files=[eam_file(tmp_path)])
    primitive, cubic = bulk("Cu", a=3.6), bulk("Cu", a=3.6, cubic=True)
    primitive.set_masses([65])
    primitive.set_velocities([[0.01, 0, 0]])
    one, four = (run(dynamics(atoms, copper), tmp_path / str(len(atoms)))[0] for atoms in (primitive, cubic))
    assert one["pe"] == pytest.approx(four["pe"] / 4) and one["pe"] < 0
    stage = Stage([], 0.002, report={"mass": "mass(all)"})
    assert Lammps(primitive, copper, 2.0, [stage]).run(Attempt(tmp_path / "m/1", Site()))["mass"] == 65
    before = dynamics(cubic, copper).identity()
    copper.files[0].write_text(copper.files[0].read_text().replace("made up", "edited"))
    assert dynamics(cubic, copper).identity() != before


def test_a_hybrid_potential_names_its_pairs_by_element(tmp_path):
    file = eam_file(tmp_path)
    pairs = [f"Cu Cu eam {file.name}", "Cu Ar lj/cut 0.5 3", "Ar Ar lj/cut 0 3", "Kr Ar lj/cut 9 9"]
    hybrid = Potential(pair_style="hybrid eam lj/cut 8", files=[file], pair_coeff=pairs)
    result, _ = run(dynamics(Atoms("CuAr", [(0, 0, 0), (3 * 2 ** (1 / 6), 0, 0)]), hybrid, fixes=()), tmp_path)
    assert result["pe"] == pytest.approx(-0.5, abs=1e-6)
    mapped = Potential(pair_style="hybrid sw", pair_coeff="* * sw Si.sw {Si}")
    assert list(mapped.commands(["Ar", "Si", "Si"]))[1] == "pair_coeff * * sw Si.sw NULL Si Si"


def test_each_frame_of_an_npt_run_has_its_box(tmp_path):
    atoms = argon()
    stage = Stage(["all npt temp 20 20 0.1 tri 9000 9000 0.2"], 0.1, sample_fs=20, report={"volume": "vol"})
    result, trajectory = run(Lammps(atoms, ARGON, 2.0, [stage], ["velocity all create 20 1"]), tmp_path)
    volumes = np.linalg.det(trajectory.cells)
    assert volumes[-1] == pytest.approx(result["volume"]) and volumes[-1] < volumes[0] < atoms.get_volume()
    (tmp_path / "1/cells.npy").unlink()
    assert Trajectory.read(tmp_path / "1").cells is None


def test_no_atom_of_a_hexagonal_sheet_is_taken_for_detached(tmp_path):
    sheet = graphene(vacuum=5) * (3, 3, 1)
    sheet.translate([-0.5, -0.5, 0])
    result, trajectory = run(dynamics(sheet, AIREBO, bond_cutoff=1.8), tmp_path)
    assert not result["removed_atoms"] and result["pe"] / len(sheet) < -7
    np.testing.assert_allclose(trajectory.cells[0, :2], sheet.cell[:2], atol=1e-7)


@pytest.mark.parametrize("stop_after", [5000, 20000])
def test_a_file_that_a_stage_writes_is_kept_whole_through_a_restart(tmp_path, monkeypatch, stop_after):
    monkeypatch.setattr("orchestrator.engines.lammps.dynamics.ATOM_STEPS_PER_CHECKPOINT", 8 * 5000)
    writing = Stage(["all nve", "all ave/time 100 1 100 c_thermo_pe append pe.dat"], 20)
    calculation = Lammps(argon(), ARGON, 2.0, [Stage(["all nve"], 20), writing, Stage(["all nve"], 60)])
    when((tmp_path / f"1/checkpoint.{stop_after}").exists, process.stop_now.set)
    with pytest.raises(InterruptionError):
        calculation.run(Attempt(tmp_path / "1", Site()))
    process.stop_now.clear()
    calculation.run(Attempt(tmp_path / "2", Site()))
    assert "read_restart" in (tmp_path / "2/in.lammps").read_text()
    assert np.loadtxt(tmp_path / "2/pe.dat")[:, 0].tolist() == list(range(10000, 20001, 100))


def test_the_check_shows_lammpss_words():
    dynamics(argon()).check(Site())
    with pytest.raises(InputError, match="Unrecognized fix style 'nvee'"):
        dynamics(argon(), fixes=["all nvee"]).check(Site())


def test_a_plain_calculation_has_the_identity_that_it_had_in_release_0_2_0():
    calculation = dynamics(bulk("C", cubic=True), AIREBO, prepare=["velocity all create 300 1"])
    digest = hashlib.sha256(json.dumps(calculation.identity(), sort_keys=True).encode()).hexdigest()
    assert digest == "063e3d141f37a5674c6eac6c704aad603721c7fc41a6afd832fdf24924313f69"


CHOICES = {
    "symbols": ["Ar2", "ArKr", "KrAr"],
    "masses": [None, [36, 40], [40, 36]],
    "momenta": [None, [[1, 0, 0], [0, 0, 0]], [[0, 0, 0], [1, 0, 0]]],
    "charges": [None, [1, -1], [-1, 1]],
    "cell": [[6, 6, 6], [[6, 0, 0], [1, 6, 0], [0, 0, 6]]],
    "pbc": [True, [True, True, False]],
    "fixed": [[], [0], [1]],
    "mobile": [[True, True], [False, True]],
    "pair_coeff": ["* * 1 1", "Ar Ar 1 1", "* * 1 2"],
    "atom_style": ["atomic", "charge"],
    "timestep_fs": [1.0, 2.0],
    "fixes": [["all nve"], ["mobile nve"], []],
    "prepare": [[], ["minimize 0 0 1 1"]],
    "setup": [[], ["minimize 0 0 1 1"]],
}


def built(choice):
    atoms = Atoms(positions=[(1, 1, 1), (3, 3, 3)], **{key: choice[key] for key in list(CHOICES)[:6]})
    atoms.arrays["mobile"] = np.array(choice["mobile"])
    atoms.constraints = [FixAtoms(choice["fixed"])]
    style = "charge" if choice["charges"] else choice["atom_style"]
    potential = Potential(pair_style="lj/cut 3", pair_coeff=choice["pair_coeff"], atom_style=style)
    stages = [Stage(choice["fixes"], 0.1)]
    return Lammps(atoms, potential, choice["timestep_fs"], stages, choice["prepare"], choice["setup"])


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.fixed_dictionaries({key: st.sampled_from(values) for key, values in CHOICES.items()}))
def test_calculations_whose_inputs_differ_never_share_an_identity(choice):
    seen = {}
    for calculation in (built({**choice, key: value}) for key, values in CHOICES.items() for value in values):
        text = inputs.data_file(calculation) + inputs.script(calculation, vars(calculation), 0, own_potential=True)
        assert seen.setdefault(json.dumps(calculation.identity(), sort_keys=True), text) == text
    assert len(seen) > 15


@settings(derandomize=True, database=None, deadline=None)
@given(st.text(min_size=1, max_size=4))
def test_a_value_that_is_accepted_is_one_word_to_lammps(value):
    try:
        LammpsScript("in", {}, {"x": value})
    except InputError:
        return
    line = language.substitute(language.without_comment(f"print {value}"), lambda _: "?", lambda _: 0)
    assert language.words(line) == ["print", value] and not value.endswith("&")
