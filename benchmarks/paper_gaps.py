"""Tight binding on the 100 test flakes of workflows/paper/gap.yaml, fitted to a few of its training flakes."""

import numpy as np

from benchmarks import flakes
from workflows.gap import selection, training

TRAINING_FLAKES = 72


def chosen() -> tuple[list[selection.Inputs], list[selection.Inputs]]:
    """Training flakes at even steps of the BN fraction, whatever their gaps, and the test flakes."""
    sets = selection.of_the_paper()
    left, picked = sets["train"], []
    for wanted in np.linspace(1, 0, TRAINING_FLAKES):
        picked.append(left.pop(int(np.argmin([abs(each["bn_fraction"] - wanted) for each in left]))))
    return picked, sets["test"]


def run(quick: bool) -> None:
    """All gaps are SIESTA's, from the shipped archive."""
    known, unseen = map(flakes.shipped, chosen())
    truth = np.array([each.features["gap_ev"] for each in unseen])
    print(f"{len(known)} training flakes, of {sum(each.core_seconds for each in known) / 3600:.2f} CPU-hours")
    print(f"{len(unseen)} test flakes. Their least, median and largest gap: {np.quantile(truth, [0, 0.5, 1])} eV")
    metrics = training.tight_binding(known, {"test": unseen}).metrics
    print(*(f"{key}: {value}" for key, value in metrics.items()), sep="\n")
