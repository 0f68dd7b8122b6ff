import json
from dataclasses import replace

import ase.io
import numpy as np
import pytest
from ase.build import graphene
from scipy.spatial.transform import Rotation

from orchestrator.engines.calculation import Attempt
from orchestrator.engines.siesta import read_run
from orchestrator.errors import InputError
from orchestrator.host.site import Site
from tests.support import hexworks
from workflows.gap import dft, selection
from workflows.gap.campaign import GapCampaign
from workflows.gap.flakes import Lattice
from workflows.gap.parameters import Dft, GapParameters

SMALL = Lattice(5, 4)
PAIRS_4 = SMALL.atoms((np.abs(SMALL.sites[:, 0] - 1.2) < 3.8) & (np.abs(SMALL.sites[:, 1] + 4.26) < 0.8))
TIGHT_GAP_EV = 0.43754
"""From a cold start in 14 Å of vacuum, converged to 0.003 eV."""


def jobs(random_split=False, **flakes):
    sets = {name: {"rows": 5, "columns": 4, **each} for name, each in flakes.items()}
    return GapCampaign(GapParameters(name="x", flakes=sets, random_split=random_split)).jobs()


@pytest.mark.parametrize(("shape", "formula", "domains"), [(SMALL, "C62H20", 780), (Lattice(9, 7), "C166H34", 5695)])
def test_the_flakes_and_their_number_of_domains(shape, formula, domains):
    assert shape.atoms(np.zeros(len(shape.sites), dtype=bool)).get_chemical_formula() == formula
    assert len(list(shape.distinct(shape.rectangles()))) == domains


def test_rectangles_of_whole_chains_have_the_papers_16_quadruplets():
    shape, result = Lattice(9, 7), {"gap_ev": 0, "levels_ev": []}
    flakes = [selection.describe(shape, each, "chains") for each in shape.distinct(shape.rectangles(whole_chains=True))]
    names = {name for flake in flakes for name in selection.features(flake, result)["neighbourhoods"] if "_" in name}
    assert (len(flakes), len(names)) == (1853, 16)


def test_no_flake_or_mirror_twin_is_in_two_sets():
    every = jobs(train={"count": 680}, test={"count": 100})
    domains = [selection.domain_of(job.inputs) for job in every]
    assert len(list(SMALL.distinct(domains))) == 780
    with pytest.raises(InputError, match="only 680"):
        jobs(train={"count": 681}, test={"count": 100})


def test_a_random_split_keeps_the_flakes_and_deals_only_like_sets():
    sets = {"train": {"count": 40}, "test": {"count": 10}, "test_round": {"count": 3, "domains": "round"}}
    drawn, dealt = ({job.inputs["species"]: job.role for job in jobs(split, **sets)} for split in (False, True))
    assert drawn.keys() == dealt.keys() and sorted(drawn.values()) == sorted(dealt.values())
    assert {drawn[flake] for flake in drawn if drawn[flake] != dealt[flake]} == {"train", "test"}


@pytest.mark.parametrize("domains", ["rectangle", "round", "multiple"])
def test_a_larger_count_only_adds_neutral_flakes(domains):
    few, more = (jobs(train={"count": count, "domains": domains}, test={"count": 3}) for count in (4, 9))
    assert all(job in more for job in few)
    assert all(job.inputs["species"].count("B") == job.inputs["species"].count("N") > 0 for job in more)


def test_spread_covers_all_fractions():
    fractions = [job.inputs["bn_fraction"] for job in jobs(train={"count": 20, "spread": True})]
    assert np.histogram(fractions, 5, (0, 1))[0].min() >= 2


def test_a_users_flakes_are_laid_flat_and_twins_share_a_side(tmp_path):
    for index, job in enumerate(jobs(train={"count": 15})):
        atoms = selection.atoms_of(job.inputs)
        twin = atoms[::-1]
        twin.positions = Rotation.random(rng=index).apply(twin.positions * [-1, 1, 1])
        ase.io.write(tmp_path / f"{index}.xyz", [atoms, twin])
    own = GapCampaign(GapParameters(name="x", structures=tmp_path)).jobs()
    assert [job.role for job in own[::2]] == [job.role for job in own[1::2]]
    assert {job.role for job in own} == {"train", "test"}
    assert max(np.ptp(selection.atoms_of(job.inputs).positions[:, 2]) for job in own) < 1e-4


def test_the_default_job_gives_the_gap_of_a_tight_cold_start_in_fewer_steps(tmp_path):
    result = dft.calculation(PAIRS_4, Dft().model_dump()).run(Attempt(tmp_path / "1", Site()))
    assert result["gap_ev"] == pytest.approx(TIGHT_GAP_EV, abs=0.01)
    assert result["scf_steps"] <= 4
    assert read_run(tmp_path / "1").gap_ev == result["gap_ev"]


def test_the_response_saves_steps_with_bonds_of_other_lengths(tmp_path):
    """SIESTA does not mix the first step from such a start, whose charge is slightly off."""
    shape = Lattice(3, 2)
    flake = shape.atoms(list(shape.distinct(shape.rectangles()))[5])
    flake.positions[:, :2] = 0.985 * flake.positions[:, :2] + np.random.default_rng(0).normal(0, 0.01, (len(flake), 2))
    default = dft.calculation(flake, Dft(vacuum=8.5, mesh_cutoff_ry=40).model_dump())
    guided, alone = (
        replace(default, start=each).run(Attempt(tmp_path / str(number) / "1", Site()))
        for number, each in enumerate([default.start, lambda: replace(default.start(), response=None)])
    )
    assert guided["gap_ev"] == pytest.approx(alone["gap_ev"], abs=0.01)
    assert guided["scf_steps"] < alone["scf_steps"]


def test_the_start_takes_any_order_and_angle_and_the_mesh_in_blocks_moves_no_level(tmp_path):
    shape = Lattice(3, 2)
    flake = shape.atoms(next(shape.distinct(shape.rectangles())))[::-1]
    flake.positions = Rotation.from_euler("z", 20, degrees=True).apply(0.99 * flake.positions)
    default = dft.calculation(flake, Dft(vacuum=8.5, mesh_cutoff_ry=40).model_dump())
    start = default.start()
    assert start.options
    ours, plain, cold = (
        replace(default, start=each).run(Attempt(tmp_path / str(number) / "1", Site()))
        for number, each in enumerate([lambda: start, lambda: replace(start, options={}), None])
    )
    assert ours["levels_ev"] == pytest.approx(plain["levels_ev"], abs=2e-4)
    assert ours["gap_ev"] == pytest.approx(cold["gap_ev"], abs=0.01)
    assert ours["scf_steps"] < cold["scf_steps"]


def test_dropping_the_terms_of_projectors_alone_moves_no_level(tmp_path):
    ring = Lattice(1, 1)
    flake = ring.atoms(next(ring.distinct(ring.rectangles())))
    default = dft.calculation(flake, Dft(vacuum=6, mesh_cutoff_ry=40).model_dump())
    levels = [
        replace(default, overlapping_only=only).run(Attempt(tmp_path / str(only) / "1", Site()))["levels_ev"]
        for only in (True, False)
    ]
    assert default.overlapping_only
    assert levels[0] == pytest.approx(levels[1], abs=2e-4)


def predicted(folder, *files, **options):
    return hexworks("predict", "gap", *files, "--json", cwd=folder, **options)


def test_predict_needs_no_workspace_and_takes_any_format_and_orientation(tmp_path):
    turned = PAIRS_4[::-1]
    turned.rotate(40, (1, 2, 3))
    turned.set_cell([30, 30, 30])
    turned.pbc = True
    turned.wrap()
    ase.io.write(tmp_path / "b.xyz", PAIRS_4)
    ase.io.write(tmp_path / "a.cif", turned)
    rows = json.loads(predicted(tmp_path, "b.xyz", "a.cif").stdout)
    assert [row["file"] for row in rows] == ["b.xyz", "a.cif"]
    assert [row["gap_ev"] for row in rows] == pytest.approx([TIGHT_GAP_EV] * 2, abs=0.04)
    assert 0 < rows[0]["std_ev"] < 0.05


def test_predict_refuses_a_crystal(tmp_path):
    ase.io.write(tmp_path / "POSCAR", graphene(vacuum=6))
    assert "periodic cell" in predicted(tmp_path, "POSCAR", status=2).stderr


def test_design_finds_a_gap_and_siesta_agrees(tmp_path):
    options = ["--gap", 1.8, "--rows", 3, "--columns", 2, "--count", 2, "--verify", "--json"]
    best, second = json.loads(hexworks("design", *options, cwd=tmp_path).stdout)
    assert abs(best["gap_ev"] - 1.8) <= abs(second["gap_ev"] - 1.8) < 0.1
    assert best["siesta_gap_ev"] == pytest.approx(best["gap_ev"], abs=0.1)
    assert ase.io.read(tmp_path / best["file"]).get_chemical_formula() == best["formula"]


def test_design_reaches_a_large_gap_with_graphene_in_bn(tmp_path):
    options = ["--gap", 3, "--rows", 5, "--columns", 4, "--count", 1, "--verify", "--json"]
    (best,) = json.loads(hexworks("design", *options, cwd=tmp_path).stdout)
    assert best["gap_ev"] == pytest.approx(3, abs=0.03)
    assert best["siesta_gap_ev"] == pytest.approx(3, abs=0.1)
    atoms = ase.io.read(tmp_path / best["file"])
    boron, carbon = (atoms.positions[atoms.symbols == symbol, :2] for symbol in "BC")
    assert (np.ptp(carbon, axis=0) < np.ptp(boron, axis=0)).all()
