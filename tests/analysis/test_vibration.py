from dataclasses import replace

import numpy as np
import pytest

from analysis import metrics
from analysis.vibration import cells, paper
from analysis.vibration.detector import QUESTIONS, Detector
from analysis.vibration.patches import VIEWS, Patches
from analysis.vibration.probe import ProbeMap, probe_map
from analysis.vibration.restoration import restore
from analysis.vibration.statistics import power_spectrum, summarise
from workflows.vacancy.sheets import Sheet


def synthetic(rng, shape=(38, 19), count=4):
    """Atoms next to a vacancy are three times as lively."""
    sheet = Sheet(*shape)
    sites = sheet.random_defects("vacancy", count, rng)
    atoms, vacancies = sheet.atoms("vacancy", sites), sheet.centres(sites)
    positions = atoms.positions[atoms.arrays["mobile"], :2]
    near = (np.linalg.norm(positions[:, None] - vacancies, axis=2) < 1.5).any(axis=1)
    energy = rng.uniform(0.9, 1.1, len(positions)) * (1 + 2 * near)
    return cells.SheetData(positions, energy, vacancies, np.array([[0, 0], sheet.extent]))


@pytest.mark.parametrize("frames", [80, 81])
def test_parseval_the_energy_is_the_variance(frames):
    z = np.random.default_rng(frames).normal(5, 0.2, (frames, 9))
    np.testing.assert_allclose(power_spectrum(z).sum(axis=0), z.var(axis=0))


def test_a_trajectory_reduces_the_same_in_any_blocks():
    rng = np.random.default_rng(0)
    frames = rng.normal(0, 0.1, (60, 5, 3)).cumsum(axis=0) + 100
    for _ in range(10):
        found = summarise(np.split(frames, np.unique(rng.integers(1, 60, 4))))
        np.testing.assert_allclose(found["energy"], frames[:, :, 2].var(axis=0), rtol=1e-6)
        np.testing.assert_allclose(found["step"], (np.diff(frames[:, :, 2], axis=0) ** 2).mean(axis=0), rtol=1e-6)
        np.testing.assert_allclose(found["positions"], frames[:, :, :2].mean(axis=0), rtol=1e-6)


def test_a_probe_map_follows_its_definition_and_holds_no_count():
    sheet = synthetic(np.random.default_rng(0), (10, 60))
    probe = probe_map(sheet.positions, sheet.energy)
    weights = np.exp(-((sheet.positions - [probe.x[130], probe.y[4]]) ** 2).sum(axis=1) / (2 * 1.5**2))
    assert probe.msd[130, 4] == pytest.approx(np.average(sheet.energy, weights=weights))
    np.testing.assert_allclose(probe_map(sheet.positions, np.full(len(sheet.energy), 0.3)).msd, 0.3)


def test_restoring_sharpens_a_clean_map_more_than_a_noisy_one_whatever_its_scale():

    rng = np.random.default_rng(0)
    sheet = synthetic(rng)
    clean = probe_map(sheet.positions, sheet.energy, 3.0)
    noisy = replace(clean, msd=clean.msd * rng.normal(1, 0.02, clean.msd.shape))
    assert restore(clean).contrast.max() > restore(noisy).contrast.max() > 0
    assert restore(clean).noise < restore(noisy).noise - 1
    np.testing.assert_allclose(
        restore(replace(noisy, msd=noisy.msd * 1e-20)).contrast, restore(noisy).contrast, atol=1e-6
    )


def test_a_mirrored_map_gives_the_same_views_of_a_patch():
    sheet = synthetic(np.random.default_rng(0), (14, 7), 2)
    probe = probe_map(sheet.positions, sheet.energy)
    views = [
        Patches(restore(each)).at(np.tile(pixel, (VIEWS, 1)), np.arange(VIEWS))
        for each, pixel in ((probe, [5, 9]), (ProbeMap(probe.y, probe.x, probe.msd.T, 1.5), [9, 5]))
    ]
    differences = np.abs(views[0][:, None] - views[1]).max(axis=2)
    assert ((differences < 1e-2).sum(axis=1) == 1).all()


@pytest.mark.parametrize("apart", [1.4, 2.4, 2.8, 3.7])
def test_true_answers_part_a_close_pair(apart, monkeypatch):
    rng, grid = np.random.default_rng(0), np.arange(20) * 0.7
    probe, detector = ProbeMap(grid, grid, np.ones((20, 20)), 1.5), Detector([], [], np.full(2, 0.5))
    for angle in rng.uniform(0, np.pi, 10):
        pair = rng.uniform(6, 7, 2) + np.outer([-0.5, 0.5], [np.cos(angle), np.sin(angle)]) * apart
        distance = np.hypot(grid[:, None, None] - pair[:, 0], grid[:, None] - pair[:, 1])
        answers = np.dstack([((distance < radius).sum(axis=2) >= n) * (1 - kind) for kind, n, radius in QUESTIONS])
        monkeypatch.setattr(Detector, "answers", lambda *_, answers=answers: 1.0 * answers)
        found = detector.detect(probe)
        assert metrics.count_matches(pair, found[:, :2], apart / 2 - 0.1) == len(found) == 2


def test_training_rows_are_balanced_by_edge_type_and_agree_with_queries_at_the_same_places():
    rng = np.random.default_rng(1)
    for mesh in (7, 12, 17):
        sheet = synthetic(rng, count=8)
        # Off the lattice, nothing lies on a cell's edge, where rounding would decide.
        sheet = replace(sheet, positions=sheet.positions * 0.99 + 0.2137, vacancies=sheet.vacancies * 0.99 + 0.2137)
        rows = cells.mesh_rows(sheet, mesh, rng)
        for kind in (*cells.EDGE_TYPES, cells.INTERIOR):
            assert 2 * rows.labels[rows.of_type(kind)].sum() == rows.of_type(kind).sum()
        inside = rows.room.min(axis=1) >= 1
        queried = cells.query_rows(sheet, rows.place[inside].astype(float) * sheet.region[1], sheet.region[1] / mesh)
        assert queried.stencils[..., 2, 2] == pytest.approx(rows.stencils[inside][..., 2, 2])
        assert (queried.labels == rows.labels[inside]).all()


def test_edge_stencils_are_turned_so_that_no_cell_lies_outside():
    rng = np.random.default_rng(2)
    rows = cells.Rows.join([cells.mesh_rows(synthetic(rng, count=10), 7, rng) for _ in range(15)])
    for kind in cells.EDGE_TYPES:
        assert rows.edge_features(kind, control=True).min() > 0


def test_the_papers_method_learns_and_its_control_scores_without_any_vibration():
    rng = np.random.default_rng(3)
    training, test = [synthetic(rng) for _ in range(60)], [synthetic(rng, (50, 25), 8) for _ in range(20)]
    scores, weights = paper.analyse(training, test, 9, [0.5, 2], seed=0)
    assert min(scores[side]["dense"][rate][0] for side in ("test", "control") for rate in ("tpr", "tnr")) > 0.6
    by_ratio = {each["ratio"]: each["dense"]["tpr"][0] for each in scores["test"]["by_weight"]}
    assert by_ratio[0.5] > by_ratio[2]
    assert weights[12] > 0


def test_scores():
    truth, found = np.array([[0, 0], [2, 0]]), np.array([[1, 0], [-1, 0], [9, 9]])
    assert metrics.count_matches(truth, found, 1.42) == 2
    assert metrics.count_matches(truth, found[:1], 1.42) == 1
    assert metrics.detection_scores(2, 2, 3) == {"f1": 0.8, "found": 2, "missed": 0, "false": 1}
    assert metrics.rate(8, 10) == pytest.approx([0.8, 0.4902, 0.9433], abs=1e-4)
    assert metrics.r_squared([1, 2, 3], [1, 2, 4]) == pytest.approx(0.5)
