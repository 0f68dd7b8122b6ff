import numpy as np
import pytest
from ase import Atoms
from ase.neighborlist import neighbor_list

from analysis.trajectory import PairCorrelation, default_range, diffusion, mean_square_displacement

TILTED = np.array([[12.0, 1, 0.5], [4, 11, 0], [-3, 2, 13]])
PERIODIC = np.ones(3, dtype=bool)


@pytest.mark.parametrize("periodic", [(True, True, True), (True, False, True), (False, False, False)])
@pytest.mark.parametrize("partial", [False, True])
def test_pairs_are_those_that_ase_counts_in_a_tilted_cell(periodic, partial):
    rng = np.random.default_rng(1)
    positions = (rng.random((150, 3)) + rng.integers(-2, 3, (150, 3)) * np.array(periodic)) @ TILTED
    centres = np.arange(150) < (50 if partial else 150)
    neighbours = ~centres if partial else centres
    found = PairCorrelation(4.0, 10)
    found.add(positions, TILTED, np.array(periodic), centres, neighbours)
    i, j, distances = neighbor_list("ijd", Atoms(positions=positions, cell=TILTED, pbc=periodic), 4.0)
    counts = np.histogram(distances[centres[i] & neighbours[j]], found.edges)[0]
    density = (50 * 100 if partial else 150 * 149) / np.linalg.det(TILTED)
    assert found.curve()[1] == pytest.approx(counts / density / np.diff(4 / 3 * np.pi * found.edges**3))


@pytest.mark.parametrize("dimensions", [2, 3])
def test_an_ideal_gas_has_no_correlation_while_its_box_breathes(dimensions):
    rng, every, cell = (
        np.random.default_rng(2),
        np.ones(400, dtype=bool),
        np.diag([10, 10, 10 if dimensions == 3 else 1]),
    )
    found = PairCorrelation(default_range(400, cell, PERIODIC, dimensions), 4, dimensions)
    for scale in np.linspace(0.95, 1.3, 60):
        found.add(rng.random((400, 3)) @ cell * scale, cell * scale, PERIODIC, every, every)
    assert found.curve()[1] == pytest.approx(1, abs=0.03)


def test_a_range_past_half_the_box_is_refused():
    with pytest.raises(ValueError, match="under half the box"):
        PairCorrelation(6, 10).add(np.eye(3), TILTED, PERIODIC, PERIODIC, PERIODIC)


def test_displacements_agree_with_the_definition_far_from_the_origin():
    walk = 1e4 + np.random.default_rng(3).normal(size=(40, 7, 3)).cumsum(axis=0)
    plain = [((walk[lag:] - walk[: 40 - lag]) ** 2).sum(axis=2).mean() for lag in range(40)]
    assert mean_square_displacement(walk) == pytest.approx(plain, abs=1e-9)


def test_a_random_walk_has_its_known_diffusion_coefficient():
    steps = np.random.default_rng(4).normal(scale=np.sqrt(2 * 0.7 * 0.1), size=(200, 3000, 3))
    assert diffusion(0.1 * np.arange(200), mean_square_displacement(steps.cumsum(axis=0)), 3) == pytest.approx(
        0.7, rel=0.04
    )
