import json
import re

import ase.constraints
import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule

from orchestrator.host.site import Site
from tests.orchestrator.engines import siesta_files
from tests.support import hexworks, sets
from workflows import PSEUDOPOTENTIALS

DEMO = "workflows/demo-potential.yaml"
RUN = ("run", DEMO, "--workers", 1)  # Each further worker and rank would spend longer on imports than on these jobs.
DFT = {"basis": "sz", "mesh_cutoff_ry": 70, "kpoint_length": 9}
NO_CHECKS = {"relax": False, "labels": False, "hot_runs": 0}
BN = Atoms("BN", [[0, 0, 0], [0, 1.45, 0]], cell=[[2.51, 0, 0], [-1.255, 2.174, 0], [0, 0, 0]], pbc=[1, 1, 0])
FDF = """SystemLabel mine
NumberOfSpecies 1
%block ChemicalSpeciesLabel
1 1 H
%endblock ChemicalSpeciesLabel
PAO.BasisSize SZ
MeshCutoff 40 Ry
MD.TypeOfRun CG
MD.Steps 30
LatticeConstant 6 Ang
NumberOfAtoms 2
AtomicCoordinatesFormat Ang
%block AtomicCoordinatesAndAtomicSpecies
0 0 0 1
0.78 0 0 1
%endblock AtomicCoordinatesAndAtomicSpecies
"""


def options(**more):
    """The target ends the loop after the same round on any machine, which a budget in seconds would not."""
    own = {"name": "bn", "structures": "bn.extxyz", "min_atoms": 8, "dft": DFT, "budget_core_hours": 1}
    own |= {"target_force_ev_per_angstrom": 5, "test_frames": 2, "checks": {"hot_runs": 1, "hot_ps": 0.3}}
    return sets(**own | more)


@pytest.fixture(scope="module")
def done(make_lab):
    lab = make_lab()
    vacant = BN.repeat((2, 2, 1))
    vacant.numbers[:2] = [7, 5]
    vacant.info["name"] = "swapped; $(x)"
    ase.io.write(lab.root / "bn.extxyz", [BN, vacant])
    lab.said = lab(*RUN, *options()).stdout
    yield lab
    lab.close()


def test_the_loop_ends_at_its_target_and_tries_the_potential_on_runs_of_their_own(done):
    model, rows = done.view("bn").model("potential"), done.rows("bn")
    assert model.card["ended"] == "target"
    assert "ended at the target" in done.said
    first, *_, last = model.metrics["rounds"]
    assert first["frames"] == 10 < last["frames"] == sum(row["role"] == "train" for row in rows)
    by_id, tests = {row["job_id"]: row for row in rows}, [row for row in rows if row["role"] == "test"]
    assert [by_id[row["parents"][0]]["role"] for row in tests] == ["test_run"] * 2
    assert min(row["round"] for row in tests) > max(row["round"] for row in rows if row["role"] == "train")
    assert last["test"]["force_rmse_ev_per_angstrom"] < 0.4 * np.std([row["forces"] for row in tests])
    checks = model.metrics["checks"]
    assert checks["cell_angstrom"]["largest_error_percent"] < 5
    (cell,) = done.view("bn").results({"role": "relaxed", "relax": "cell"})
    assert np.linalg.norm(cell["result_structure"]["cell"][2]) == pytest.approx(10, abs=1e-3)
    assert checks["formation_energies_ev"]["swapped; $(x)"]["siesta"] > 1
    assert checks["hot"]["runs"] == 1
    assert checks["nve"]["scatter_mev_per_atom"] < 3
    assert 0 < checks["labels"]["force_ev_per_angstrom"] < 0.5
    assert "Formation energy of swapped; $(x)" in (done.root / "results/bn/report.html").read_text()


def test_the_files_give_the_scores_in_predict_and_in_a_sweep(done):
    folder = done.root / "results/bn"
    frames = [each for each in ase.io.read(folder / "frames.extxyz", ":") if each.info["role"] == "test"]
    turned = [each.copy() for each in frames]
    for atoms in turned:
        atoms.rotate(70, (1, 2, 3), rotate_cell=True)
    ase.io.write(done.root / "asked.extxyz", [*frames, *turned])
    answers = done.json("predict", "forces", "asked.extxyz", "--model", "bn", "--json")
    forces = np.array([each["forces"] for each in answers])
    error = np.sqrt(np.mean((forces[:2] - [each.get_forces() for each in frames]) ** 2))
    assert error == pytest.approx(
        done.view("bn").model("potential").metrics["test"]["force_rmse_ev_per_angstrom"], 0.01
    )
    assert forces[2] == pytest.approx(forces[0] @ np.linalg.solve(frames[0].cell, turned[0].cell), abs=1e-3)
    ase.io.write(folder / "data", frames[0], "lammps-data", specorder=["B", "N"], masses=True)
    (folder / "in.mine").write_text("units metal\nread_data data\ninclude potential.lmp\nrun 0\n")
    done("sweep", folder / "in.mine", "--name", "mine")
    assert done.rows("mine")[0]["E_pair"] == pytest.approx(answers[0]["energy_ev"], abs=1e-3)


def test_a_revision_goes_through_the_rounds_again_without_an_engine(done):
    before, written = done.attempts(), (done.root / "results/bn/potential.yace").read_bytes()
    done("run", DEMO, *options(budget_core_hours=2))
    assert done.attempts() == before
    (done.root / "results/bn/potential.yace").unlink()
    done("run", DEMO, *options(budget_core_hours=2))
    assert (done.root / "results/bn/potential.yace").read_bytes() == written


def test_frames_from_elsewhere_are_learnt_from_only_if_their_settings_are_ours(done):
    frames = ase.io.read(done.root / "results/bn/frames.extxyz", ":")
    ase.io.write(done.root / "stamped.extxyz", frames)
    only = {"budget_core_hours": 0, "test_frames": 0, "checks": NO_CHECKS, "target_force_ev_per_angstrom": 0}
    done(*RUN, *options(name="again", frames="stamped.extxyz", **only))
    ours, again = (done.view(name).model("potential") for name in ("bn", "again"))
    assert again.metrics["test"] == pytest.approx(ours.metrics["test"], rel=0.02)
    assert again.card["ended"] == "budget"
    other = options(name="other", frames="stamped.extxyz", dft=DFT | {"basis": "dz"}, **only)
    assert "other `dft` settings" in done("add", DEMO, *other, status=2).stderr
    for atoms in frames:
        atoms.info = {}
        atoms.calc.results["energy"] += 0.1
    ase.io.write(done.root / "foreign.extxyz", frames)
    said = done(*RUN, *options(name="foreign", frames="foreign.extxyz", **only), status=1).stdout
    assert "foreign.extxyz was not labelled with this campaign's settings" in said
    assert not done.view("foreign").models()
    done("delete", "again", "--yes")
    assert not (done.root / "results/again").exists()
    assert not (done.root / "runs/kept/again").exists()


def test_a_users_fdf_labels_single_points_until_the_budget_is_spent(lab):
    (lab.root / "h2.fdf").write_text(FDF)
    (lab.root / "H.psf").write_bytes((PSEUDOPOTENTIALS / "H.psf").read_bytes())
    own = {"structures": [], "dft": {"fdf": "h2.fdf"}, "checks": NO_CHECKS | {"relax": True}, "test_frames": 1}
    refusal = lab("add", DEMO, *options(budget_core_hours=1e-9, **own), status=2).stderr
    hours = 1.1 * float(re.search(r"10 frames alone may take (\S+) core-hours", refusal)[1])
    said = lab(*RUN, *options(budget_core_hours=hours, target_force_ev_per_angstrom=1e-9, **own)).stdout
    assert "ended at the budget, short of the target" in said
    bonds = {
        role: [
            Atoms(**row["result_structure"] | {"pbc": True}).get_distance(0, 1, mic=True)
            for row in lab.view("bn").results({"role": role})
        ]
        for role in ("train", "relaxed")
    }
    assert len(bonds["train"]) >= 10
    assert np.std(bonds["train"]) > 0.01
    assert 0.7 < bonds["relaxed"][0] < 1


def test_a_users_fdf_relaxes_the_lengths_of_a_sheet_and_not_its_vacuum(tmp_path):
    from workflows.potential import labels, structures
    from workflows.potential.parameters import Dft

    fdf = siesta_files.write(tmp_path, siesta_files.BN)
    atoms = structures.packed(structures.starts([fdf], 1)[0].atoms)
    given = {"_atoms": atoms, "_dft": labels.settings(Dft(fdf=fdf), Site()), "relax": "cell"}
    result, corrections = siesta_files.run(labels.calculation(given), tmp_path / "1")
    *in_plane, height = np.linalg.norm(result["structure"]["cell"], axis=1)
    assert not corrections
    assert min(np.abs(np.subtract(in_plane, 2.5))) > 0.005
    assert height == pytest.approx(10, abs=1e-4)


def changed(atoms, **arrays):
    return Atoms(atoms, **arrays)


@pytest.mark.parametrize(
    ("atoms", "more", "reason"),
    [
        (bulk("Si"), {}, "has no Si.psf"),
        (changed(BN, magmoms=[1, 0]), {}, "set `dft.spin`"),
        (changed(BN, charges=[1, 0]), {}, "it is charged"),
        (changed(BN, constraint=ase.constraints.FixAtoms([0])), {}, "fixed atoms"),
        (BN.repeat((16, 16, 1)), {}, "512 atoms, and the limit is"),
        (Atoms("H2", [[0, 0, 0], [0, 0, 0.074]]), {}, "are lengths in Å"),
        (Atoms("HBCNO", molecule("CH4").positions), {}, "5 elements"),
        (BN, {"dft": DFT | {"functional": "pbe"}}, "generated with the functional LDA"),
        (BN, {"dft": {"fdf": "bn.extxyz", "basis": "sz"}}, "remove `basis`"),
        (BN, {"frames": "bn.extxyz"}, "a frame needs an `energy`"),
        (changed(molecule("O2"), magmoms=[0, 0], info={"multiplicity": 3}), {}, "unpaired electrons"),
        (BN, {"budget_core_hours": 0}, "nothing to learn from"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_honoured_is_refused(tmp_path, atoms, more, reason):
    from orchestrator.errors import InputError
    from orchestrator.validation import validate
    from workflows.potential.campaign import PotentialCampaign

    ase.io.write(tmp_path / "bn.extxyz", atoms)
    given = {"name": "bad", "structures": "bn.extxyz", "min_atoms": 8, "dft": DFT} | more
    with pytest.raises(InputError, match=reason):
        campaign = PotentialCampaign(validate(PotentialCampaign.parameter_type, given, "file", [tmp_path]))
        campaign.calculation(campaign.jobs()[0].inputs).check(campaign.site)


def test_the_shipped_potential_answers_for_graphene_and_refuses_what_it_does_not_know(tmp_path):
    from ase.build import graphene, graphene_nanoribbon

    sheet, squeezed = graphene(a=2.47, size=(5, 5, 1)), graphene(a=2.0, size=(3, 3, 1))
    sheet.positions[0, 0] += 0.05
    structures = {"sheet": sheet, "bn": BN, "diamond": bulk("C"), "dimer": Atoms("C2", [[0, 0, 0], [0, 0, 1.3]])}
    structures |= {"squeezed": squeezed, "stretched": graphene(a=2.85), "cube": bulk("C", "sc", 1.9)}
    structures["chain"] = Atoms("C2", [[0, 0, 0], [1.3, 0, 0]], cell=[2.6, 0, 0], pbc=[1, 0, 0])
    structures["ribbon"] = graphene_nanoribbon(3, 3, saturated=True, vacuum=6)
    for name, atoms in structures.items():
        ase.io.write(tmp_path / f"{name}.extxyz", atoms)
    said = hexworks("predict", "forces", tmp_path, "--json", cwd=tmp_path, status=2)
    (row,) = json.loads(said.stdout)
    assert row["file"].endswith("sheet.extxyz")
    assert -4.5 < row["forces"][0][0] < -2.5  # A carbon atom sits in a well of about 70 eV/Å².
    assert np.abs(np.sum(row["forces"], axis=0)).max() < 1e-4
    assert len(said.stderr.splitlines()) == len(structures) - 1
    assert "it has B, N, and the potential knows only C" in said.stderr
