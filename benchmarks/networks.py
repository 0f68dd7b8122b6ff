"""Why the paper's networks score less on the C62H20 flakes than in the paper: other splits, and the paper's size."""

import numpy as np

from benchmarks import flakes
from orchestrator.dataset import Sample
from workflows.gap import networks
from workflows.gap.parameters import Networks

TEST, HIDDEN = 100, 100


def _score(title: str, samples: list[Sample], splits: int) -> None:
    """One start of each network on each of some uniformly random splits."""
    gaps, fractions = (np.array([each.features[key] for each in samples]) for key in ("gap_ev", "bn_fraction"))
    scores: dict[str, list[float]] = {}
    for seed in range(splits):
        test, training = np.split(np.random.default_rng(seed).permutation(len(samples)), [TEST])
        inputs = networks.inputs_of([samples[i] for i in training], [samples[i] for i in test])
        for name, (known, unseen, _) in inputs.items():
            trial = networks.Trial((known, gaps[training]), (unseen, gaps[test]), Networks(), HIDDEN, seed)
            scores.setdefault(name, []).append(trial.scores()[0])
    print(f"{len(samples)} {title}: gap = {networks.quadratic_fit(fractions, gaps):.2f} f², over {splits} splits")
    for name, own in scores.items():
        print(f"  {name}: median R² {np.median(own):.3f}, best {max(own):.3f}")


def run(quick: bool) -> None:
    """The large flakes are model-labelled: their gaps come from the shipped tight binding."""
    splits = 3 if quick else 20
    _score("C62H20", flakes.small(), splits)
    _score("C166H34", flakes.large(900), splits)
