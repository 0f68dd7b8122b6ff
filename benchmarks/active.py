"""Active against random choice of training flakes, replayed on the shipped C62H20 gaps."""

from itertools import islice

import numpy as np

from benchmarks.flakes import small
from workflows.gap import selection, training

FIRST, BATCH, POOL, TEST = 6, 6, 150, 60


def run(quick: bool) -> None:
    """For each seed, other flakes are held out and offered, and both strategies start from the same few."""
    samples = small()
    flakes, gaps = (
        [selection.terms_of(each.inputs) for each in samples],
        np.array([s.result["gap_ev"] for s in samples]),
    )
    seeds, rounds = (3, 3) if quick else (6, 5)
    errors = np.zeros((2, seeds, rounds))
    for seed in range(seeds):
        test, pool = np.split(np.random.default_rng(seed).permutation(len(samples))[: TEST + POOL], [TEST])
        for active in (0, 1):
            chosen, rest = pool[:FIRST].tolist(), pool[FIRST:].tolist()
            for step in range(rounds):
                model = training.fit([samples[i] for i in chosen])
                errors[active, seed, step] = 1e3 * np.abs(model.predict([flakes[i] for i in test]) - gaps[test]).mean()
                picks = range(BATCH)
                if active and step < rounds - 1:
                    slopes = np.array([model.predictor_.gap_and_slopes(flakes[i])[1] for i in rest])
                    picks = list(islice(model.predictor_.most_informative(slopes, np.ones(len(rest))), BATCH))
                chosen += [rest[pick] for pick in picks]
                rest = [i for i in rest if i not in chosen]
    print(f"Test MAE in meV over {seeds} seeds, from {len(samples)} flakes")
    for step, (mean, error) in enumerate(
        zip(errors.mean(axis=1).T, errors.std(axis=1, ddof=1).T / seeds**0.5, strict=True)
    ):
        print(
            f"{FIRST + step * BATCH} flakes: random {mean[0]:.1f} ± {error[0]:.1f}, "
            f"active {mean[1]:.1f} ± {error[1]:.1f}"
        )
