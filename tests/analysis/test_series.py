import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

from analysis.series import average


def autoregressive(memory, length, runs):
    """Series of mean 0 and variance 1, and the exact standard error of the mean of one."""
    noise = np.random.default_rng(5).normal(size=(runs, length + 1000)) * np.sqrt(1 - memory**2)
    lags = np.arange(1, length)
    exact = np.sqrt((1 + 2 * np.sum((1 - lags / length) * memory**lags)) / length)
    return lfilter([1], [1, -memory], noise)[:, 1000:], exact


@pytest.mark.parametrize(("memory", "length"), [(0, 400), (0.5, 400), (0.9, 400), (0.9, 5000), (0.98, 5000)])
def test_the_error_is_that_of_a_process_with_a_known_answer(memory, length):
    series, exact = autoregressive(memory, length, 400)
    means, errors, samples = np.array([average(each) for each in series]).T
    assert np.median(errors) == pytest.approx(exact, rel=0.1)
    assert 0.9 <= np.mean(np.abs(means) < 1.96 * errors) <= 0.99
    assert np.median(samples) == pytest.approx(exact**-2, rel=0.25)


def test_a_drifting_series_is_worth_few_samples():
    assert average(np.linspace(0, 1, 1000)).independent_samples < 4


def test_a_constant_has_no_error():
    assert average([0.1] * 50) == (0.1, 0, 50)


@pytest.mark.parametrize(("series", "words"), [([1, 2, 3], "at least 8"), ([1.0] * 9 + [np.nan], "finite")])
def test_what_has_no_error_bar_is_refused(series, words):
    with pytest.raises(ValueError, match=words):
        average(series)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.lists(st.integers(-1000, 1000), min_size=8, max_size=60))
def test_the_error_is_never_below_that_of_independent_values_and_scales_with_them(values):
    found = average(values)
    assert found.error >= np.std(values, ddof=1) / np.sqrt(len(values)) * (1 - 1e-9)
    assert 1 <= found.independent_samples <= len(values)
    assert average(4 * np.array(values)).error == pytest.approx(4 * found.error)
