"""The paper's networks on the 900 flakes of workflows/paper/gap.yaml: many starts on its split, then other splits."""

from concurrent.futures import Executor, ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

from benchmarks import flakes
from orchestrator.dataset import Sample
from workflows.gap import networks, selection
from workflows.gap.parameters import Networks

HIDDEN, QUANTILES = 100, [0, 0.05, 0.5, 0.95, 1]


def _column(samples: list[Sample], name: str = "gap_ev") -> np.ndarray:
    return np.array([each.features[name] for each in samples])


def _scores(pool: Executor, training: list[Sample], test: list[Sample], starts: int) -> dict[str, np.ndarray]:
    """By network: each start's test R², training MSE and epochs."""
    pending = {}
    for name, (known, unseen, _) in networks.inputs_of(training, test).items():
        data = (known, _column(training)), (unseen, _column(test))
        trials = [networks.Trial(*data, Networks(), HIDDEN, seed) for seed in range(starts)]
        pending[name] = pool.map(networks.Trial.scores, trials)
    return {name: np.array(list(each)) for name, each in pending.items()}


def _describe(samples: list[Sample]) -> None:
    gaps, fractions = _column(samples), _column(samples, "bn_fraction")
    quadruplets = {name for each in samples for name in each.features["neighbourhoods"] if "_" in name}
    print(f"{len(samples)} flakes with {len(quadruplets)} quadruplets. Gaps: {np.quantile(gaps, QUANTILES).round(3)}")
    squares = (gaps - gaps.mean()) ** 2
    print(f"{(gaps > 1).sum()} gaps above 1 eV hold {squares[gaps > 1].sum() / squares.sum():.0%} of the variance")
    for low, high in [(0, 1), (0, 0.6), (0.6, 0.8), (0.8, 1)]:
        kept = (fractions > low) & (fractions <= high)
        weight = (fractions[kept] ** 4).sum() / (fractions**4).sum()
        fit = networks.quadratic_fit(fractions[kept], gaps[kept])
        print(f"  f from {low} to {high}: {kept.sum()} flakes, {weight:.0%} of the fit's weight, gap = {fit:.2f} f²")
    draws = np.random.default_rng(0).integers(len(gaps), size=(1000, len(gaps)))
    fits = [networks.quadratic_fit(fractions[each], gaps[each]) for each in draws]
    print(f"  the standard error of the whole fit: {np.std(fits):.2f}")


def run(quick: bool) -> None:
    """All gaps are SIESTA's. Quantiles are the least, 5%, the median, 95% and the best."""
    starts, splits, starts_of_splits = (10, 3, 1) if quick else (200, 20, 5)
    sets = selection.of_the_paper()
    training, test = flakes.shipped(sets["train"]), flakes.shipped(sets["test"])
    _describe(samples := training + test)
    with ProcessPoolExecutor(mp_context=get_context("fork")) as pool:
        print(f"The campaign's split, whose test gaps have a deviation of {_column(test).std():.3f} eV:")
        for name, scores in _scores(pool, training, test, starts).items():
            r2, mse, epochs = np.median(scores, axis=0)
            fitted = 1 - mse * networks.OUTPUT_SCALE_EV**2 / _column(training).var()
            print(
                f"  {name}: R² {np.quantile(scores[:, 0], QUANTILES).round(3)}. Medians: test RMSE "
                f"{_column(test).std() * np.sqrt(1 - r2):.3f} eV, training R² {fitted:.3f}, {epochs:.0f} epochs",
                flush=True,
            )
        print(f"Other splits: the deviation of the test gaps, and each network's median and best of {starts_of_splits}")
        rows = []
        for seed in range(splits):
            order = [samples[i] for i in np.random.default_rng(seed).permutation(len(samples))]
            held, rest = order[: len(test)], order[len(test) :]
            r2 = np.array([each[:, 0] for each in _scores(pool, rest, held, starts_of_splits).values()])
            rows.append([_column(held).std(), *np.median(r2, axis=1), *r2.max(axis=1)])
            print(f"  {np.round(rows[-1], 3)}", flush=True)
    print(f"Their quantiles:\n{np.quantile(rows, QUANTILES, axis=0).round(3)}")
