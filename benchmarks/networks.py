"""Why the paper's networks score less on the C62H20 flakes than in the paper: other splits, and the paper's size."""

from __future__ import annotations

from itertools import islice

import numpy as np

from analysis.gap.tight_binding import Solution
from orchestrator import archive
from orchestrator.dataset import Sample
from workflows.gap import networks, selection
from workflows.gap.campaign import GapCampaign
from workflows.gap.commands import predictor
from workflows.gap.parameters import FlakeSet, Networks

TEST, HIDDEN = 100, 100


def _score(title: str, flakes: list[tuple[dict, dict]], splits: int) -> None:
    """One start of each network on each of some uniformly random splits."""
    samples = [Sample("", "", 0, inputs, {}, features, 0, None) for inputs, features in flakes]
    gaps, fractions = (np.array([each.features[key] for each in samples]) for key in ("gap_ev", "bn_fraction"))
    scores: dict[str, list[float]] = {}
    for seed in range(splits):
        test, training = np.split(np.random.default_rng(seed).permutation(len(samples)), [TEST])
        inputs = networks.inputs_of([samples[i] for i in training], [samples[i] for i in test])
        for name, (known, unseen, _) in inputs.items():
            trial = networks.Trial((known, gaps[training]), (unseen, gaps[test]), Networks(), HIDDEN, seed)
            scores.setdefault(name, []).append(trial.scores()[0])
    print(f"{title}: gap = {networks.quadratic_fit(fractions, gaps):.2f} f², over {splits} splits")
    for name, own in scores.items():
        print(f"  {name}: median R² {np.median(own):.3f}, best {max(own):.3f}")


def run(quick: bool) -> None:
    """The large flakes are model-labelled: their gaps come from the shipped tight binding."""
    splits, parameters = 3 if quick else 20, predictor().parameters
    records = [each for each in archive.read(GapCampaign.published).values() if each["inputs"]["rows"] == 5]
    _score(f"{len(records)} C62H20", [(each["inputs"], each["features"]) for each in records], splits)
    large = []
    for inputs in islice(selection.draw(FlakeSet(count=0, rows=9, columns=7), 0, False, set()), 900):
        gap = Solution(selection.terms_of(inputs), parameters).gap_ev
        large.append((inputs, selection.features(inputs, {"gap_ev": gap, "levels_ev": []})))
    _score("900 C166H34", large, splits)
