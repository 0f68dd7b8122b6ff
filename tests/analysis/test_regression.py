import numpy as np
import pytest

from analysis.regression import fit, predict


def test_a_polynomial_is_recovered_whatever_the_size_of_its_columns():
    x = np.random.default_rng(0).random((30, 2)) * [1000, 1e-3] + [300, 0]
    found = fit(x, 2 + 1e-6 * x[:, 0] ** 2 + x[:, 0] * x[:, 1], np.arange(30), "quadratic")
    assert found.metrics["mean_absolute_error"] < 1e-9
    assert predict(found.arrays, [[2000, 0.5]]) == pytest.approx([1006])


def test_a_kernel_follows_a_curve_that_a_line_cannot():
    x = np.linspace(0, 6, 30)[:, None]
    line, kernel = (fit(x, 100 + np.sin(2 * x[:, 0]), np.arange(30), model) for model in ("linear", "kernel"))
    assert line.metrics["r_squared"] < 0.3 and kernel.metrics["r_squared"] > 0.98
    assert predict(kernel.arrays, [[1.0]]) == pytest.approx([100 + np.sin(2)], abs=0.01)


def test_replicas_cannot_make_noise_look_learnt():
    rng, groups = np.random.default_rng(1), np.repeat(np.arange(20), 4)
    x, y = rng.random((20, 3))[groups], rng.normal(size=20)[groups] + rng.normal(scale=0.01, size=80)
    honest, leaky = fit(x, y, groups, "kernel"), fit(x, y, np.arange(80), "kernel")
    assert all(len(set(honest.folds[groups == group])) == 1 for group in range(20))
    assert honest.metrics["r_squared"] < 0.3 and leaky.metrics["r_squared"] > 0.8


@pytest.mark.parametrize(("count", "model", "words"), [(2, "linear", "at least 3"), (3, "quadratic", "3 coefficients")])
def test_too_few_points_are_refused(count, model, words):
    groups = np.repeat(np.arange(count), 5)
    with pytest.raises(ValueError, match=words):
        fit(300.0 * groups[:, None], groups**2.0, groups, model)
