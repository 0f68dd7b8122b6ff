from itertools import islice

import numpy as np
import pytest
from ase import Atom
from ase.build import molecule
from scipy.spatial.transform import Rotation

from analysis.gap.descriptors import neighbourhoods
from analysis.gap.fitting import LEVELS, TightBindingRegressor
from analysis.gap.hamiltonian import PRIOR_MEAN, PRIOR_STD, terms
from analysis.gap.predictor import GAP, GapPredictor
from analysis.gap.skeleton import NotAFlakeError, skeleton
from analysis.gap.tight_binding import Solution
from workflows.gap.flakes import Lattice


def flakes(count, shape=(3, 3), seed=0):
    lattice, rng = Lattice(*shape), np.random.default_rng(seed)
    return [
        lattice.atoms(each)
        for each in islice(lattice.distinct(lattice.random_rectangle(rng) for _ in range(9999)), count)
    ]


def terms_of(atoms):
    return terms(skeleton(atoms.numbers, atoms.positions))


def test_the_gap_and_charges_do_not_depend_on_orientation_or_order():
    rng = np.random.default_rng(0)
    for atoms in flakes(8, (5, 4)):
        moved = atoms[order := rng.permutation(len(atoms))]
        moved.positions = Rotation.random(rng=rng).apply(moved.positions) * [1, 1, -1] + 7
        first, second = (Solution(terms_of(each), PRIOR_MEAN) for each in (atoms, moved))
        assert second.gap_ev == pytest.approx(first.gap_ev, abs=2e-4)
        np.testing.assert_allclose(second.charges(), first.charges()[order], atol=1e-3)
        assert first.charges().sum() == pytest.approx(0, abs=1e-2)


def test_the_slopes_are_those_of_the_self_consistent_gap():
    rng = np.random.default_rng(1)
    for flake in map(terms_of, flakes(6)):
        at, step = (
            PRIOR_MEAN + 0.3 * PRIOR_STD * rng.normal(size=len(PRIOR_STD)),
            0.02 * PRIOR_STD * rng.normal(size=len(PRIOR_STD)),
        )
        difference = Solution(flake, at + step).gap_ev - Solution(flake, at - step).gap_ev
        assert Solution(flake, at).slopes(GAP)[0] @ (2 * step) == pytest.approx(difference, rel=0.05, abs=5e-4)


def test_a_fit_recovers_a_model_and_knows_its_own_error():
    hidden = PRIOR_MEAN + 0.4 * PRIOR_STD * np.random.default_rng(2).normal(size=len(PRIOR_STD))
    every = list(map(terms_of, flakes(45)))
    levels = np.array([Solution(flake, hidden).levels(LEVELS) for flake in every])
    gaps = levels[:, LEVELS] - levels[:, LEVELS - 1]
    model = TightBindingRegressor().fit(every[:30], gaps[:30], levels[:30])
    predicted, std = np.transpose([model.predictor_.predict(flake) for flake in every[30:]])
    assert model.score(every[30:], gaps[30:]) > 0.995
    assert np.mean(np.abs(predicted - gaps[30:]) < 2 * std) >= 0.8
    assert std.mean() < 0.06


def test_many_flakes_get_the_same_gaps_as_each_alone():
    predictor = GapPredictor(PRIOR_MEAN, np.diag(PRIOR_STD**2), np.array(0.01))
    every = list(map(terms_of, flakes(25)))
    together = list(predictor.predict_many([each.flake for each in every]))
    np.testing.assert_allclose(together, [predictor.predict(each) for each in every], atol=1e-4)


def test_active_learning_passes_over_repeats_and_weighs_cost():
    predictor, slopes = GapPredictor(np.zeros(2), np.eye(2), np.array(0.01)), np.array([[2.0, 0], [2, 0], [0, 1]])
    assert list(predictor.most_informative(slopes, np.ones(3))) == [0, 2, 1]
    assert next(predictor.most_informative(slopes, np.array([100, 100, 1]))) == 2


def changed(change):
    atoms = Lattice(3, 2).atoms(np.zeros(24, dtype=bool))
    return change(atoms) or atoms


@pytest.mark.parametrize(
    ("atoms", "reason"),
    [
        (changed(lambda atoms: atoms.append(Atom("O", (0, 0, 9)))), "element O"),
        (changed(lambda atoms: atoms[:-1]), "odd electron count"),
        (changed(lambda atoms: atoms[:-2]), "bare edge"),
        (changed(lambda atoms: atoms.set_positions(atoms.positions / 10)), "lengths in Å"),
        (
            changed(lambda atoms: atoms.set_positions(atoms.positions + [0, 0, 0.05] * atoms.positions[:, :1] ** 2)),
            "not flat",
        ),
        (changed(lambda atoms: atoms.numbers.put([0, 1], 7)), "N-N bond"),
        (molecule("C6H6") + Lattice(1, 1).atoms(np.zeros(6, dtype=bool)), "from another"),
    ],
)
def test_what_is_no_flake_is_refused_with_the_reason(atoms, reason):
    with pytest.raises(NotAFlakeError, match=reason):
        terms_of(atoms)


def test_method_2_counts_elements_and_quadruplets():
    ring = Lattice(1, 1)
    borazine = neighbourhoods(terms_of(ring.atoms(np.ones(6, dtype=bool))).flake)
    assert borazine == {"C": 0, "B": 0.25, "N": 0.25, "H": 0.5, "B_HNN": 0.5, "N_BBH": 0.5}
