import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from analysis.potential import descriptors, yace
from analysis.potential.basis import Basis
from analysis.potential.fitting import Sums
from orchestrator.models import Model
from workflows.potential import evaluation, scripts
from workflows.potential.structures import in_box, neighbours

BASIS = Basis((5, 7), 1.5, 3.6, 3, 3, 330)


def frame(seed, reach=0.1):
    """Cubic BN in a tilted cell so small that atoms are their own neighbours."""
    atoms = bulk("BN", "zincblende", 3.6).repeat((2, 1, 2))
    atoms.rattle(reach, seed)
    return in_box(atoms, "")[0]


def rows(atoms, basis=BASIS):
    return descriptors.rows(basis, atoms.numbers, neighbours(atoms, basis.cutoff))


def by_lammps(coefficients, offsets, structures, cores=None):
    text = np.frombuffer(yace.text(BASIS, ["B", "N"], coefficients, np.array(offsets), cores).encode(), np.uint8)
    arrays = dict.fromkeys((scripts.POTENTIAL, *scripts.DOUBTS), text)
    return evaluation.evaluate(Model("", "", {}, arrays, {"range": {"elements": ["B", "N"]}}), structures)


def random_coefficients(seed):
    return np.random.default_rng(seed).normal(size=2 * BASIS.width) / rows(frame(0))[1:].std(axis=0) / 30


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.booleans())
def test_the_functions_do_not_notice_turning_mirroring_or_renumbering(seed, mirror):
    atoms, order = frame(seed), np.random.default_rng(seed).permutation(8)
    turn = Rotation.random(random_state=seed).as_matrix() * (-1 if mirror else 1)
    other = Atoms(atoms.numbers[order], atoms.positions[order] @ turn + 1.7, cell=atoms.cell @ turn, pbc=True)
    assert rows(other)[0] == pytest.approx(rows(atoms)[0], rel=1e-5, abs=1e-5)


def test_no_function_repeats_others():
    small = Basis((6,), 1.5, 3.6, 2, 2, 90)
    assert {len(each.shells) for each in small.functions} == {2, 3, 4}
    clusters = [np.random.default_rng(seed).uniform(0, 3, (14, 3)) for seed in range(12)]
    table = np.vstack([rows(Atoms("C14", each, cell=[9] * 3, pbc=True), small) for each in clusters])
    assert np.linalg.matrix_rank(table / table.std(axis=0), 1e-9) == small.width


def test_lammps_gives_the_energies_and_forces_of_the_descriptors():
    coefficients, structures = random_coefficients(1), [frame(1), frame(2).repeat((1, 2, 1)), frame(3)[:-1]]
    for atoms, answer in zip(structures, by_lammps(coefficients, [-3, -5], structures), strict=True):
        ours, offset = rows(atoms) @ coefficients, np.where(atoms.numbers == 5, -3, -5).sum()
        assert answer.energy_ev == pytest.approx(ours[0] + offset, abs=1e-3)
        assert answer.forces.ravel() == pytest.approx(ours[1:], abs=1e-3)
        assert answer.forces.std() > 0.1


def test_the_core_keeps_atoms_apart_where_the_fit_would_pull_them_together():
    attracting = np.zeros((2, BASIS.width))
    attracting[:, [0, 12]] = -3
    pairs = [Atoms("BN", [[0, 0, 0], [r, 0, 0]], cell=[12] * 3, pbc=True) for r in (0.3, 0.6, 0.9, 1.0, 1.3)]
    bare, cored = (
        [each.energy_ev for each in by_lammps(attracting.ravel(), [0, 0], pairs, cores)]
        for cores in (None, np.full((2, 2), 1.2))
    )
    assert bare[0] < bare[2] < bare[-1] == pytest.approx(cored[-1])
    assert cored == sorted(cored, reverse=True)
    assert cored[2] > 20


def test_a_fit_finds_a_sparse_potential_again_within_its_budget_of_products():
    truth = random_coefficients(2) * (np.arange(2 * BASIS.width) % BASIS.width < 45)
    learnt, held_out = Sums(BASIS), Sums(BASIS)
    for seed in range(50):
        atoms = frame(seed)[: 8 - seed % 3]
        labels = (table := rows(atoms)) @ truth
        (learnt if seed < 45 else held_out).add(table, atoms.numbers, labels[0] - 90 * len(atoms), labels[1:])
    equations = learnt.equations()
    penalty = equations.best_penalty(held_out)
    roomy, tight = (equations.solve(penalty, products) for products in (150, 5))
    blind = held_out.misfit(0 * truth)
    assert held_out.misfit(roomy.coefficients) < 0.02 * blind < held_out.misfit(tight.coefficients)
    for own in roomy.coefficients.reshape(2, -1)[:, BASIS.pairs :]:
        assert 100 < len({key for index in np.flatnonzero(own) for key in BASIS.functions[index].terms}) <= 150
    doubts = [np.linalg.norm(rows(frame(99, reach))[1:, roomy.kept] @ roomy.spread) for reach in (0.1, 0.35)]
    assert doubts[1] > 5 * doubts[0]
