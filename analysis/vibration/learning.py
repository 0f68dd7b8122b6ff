"""Training the detector, and scoring it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter
from scipy.spatial.distance import cdist, pdist
from sklearn.neural_network import MLPClassifier

from analysis.metrics import count_matches, detection_scores
from analysis.vibration.cells import SheetData
from analysis.vibration.detector import KINDS, QUESTIONS, REACH, VACANCY, Detector
from analysis.vibration.patches import VIEWS, Patches
from analysis.vibration.probe import PIXEL, Array, ProbeMap, probe_map
from analysis.vibration.restoration import restore

HIDDEN = (192, 96, 48)
_MAPS_AT_ONCE = 100
_BATCH = 512
_RECENCY = 6
"""The mean of the weights favours late rounds, by about this power of their number."""
Example = tuple[ProbeMap, Sequence[Array]]
"""A map, and for each of the KINDS its defects (n, 2)."""


@dataclass(frozen=True)
class Probe:
    """How a sheet is measured. `noise` is each pixel's relative standard deviation."""

    width: float = 1.5
    noise: float = 0.0
    pixel: float = PIXEL
    angle: float = 0.0
    mirror: bool = False
    margin: float = 0.0
    """How far the scan runs past the outermost atoms."""
    lost: float = 0.0
    """The share of its lines that are not measured."""

    @classmethod
    def random(cls, rng: np.random.Generator) -> Probe:
        """Anywhere in the range that the detector serves, and most often at its round values."""
        return cls(
            width=rng.choice([1.5, 3.0, rng.uniform(1, 3)], p=[0.4, 0.2, 0.4]),
            # The least noise is that of rounding a table's numbers.
            noise=rng.choice([10 ** rng.uniform(-7, -4), 0.02, 0.05 * rng.random() ** 3], p=[0.45, 0.35, 0.2]),
            pixel=rng.choice([PIXEL, rng.uniform(0.5, 1.5)], p=[0.6, 0.4]),
            angle=rng.choice([90.0 * int(rng.integers(4)), rng.uniform(0, 360)], p=[0.75, 0.25]),
            mirror=bool(rng.integers(2)),
            margin=rng.choice([0.0, rng.uniform(0, 3), rng.uniform(3, 6)], p=[0.3, 0.2, 0.5]),
            lost=rng.choice([0, 0.04], p=[0.96, 0.04]),
        )

    def measure(self, sheet: SheetData, rng: np.random.Generator) -> Example:
        """The map of a sheet, with its defects in the same coordinates."""
        cos, sin = np.cos(np.radians(self.angle)), np.sin(np.radians(self.angle))
        turn = np.array([[cos, sin], [-sin, cos]]) * [-1 if self.mirror else 1, 1]
        clean = probe_map(sheet.positions @ turn, sheet.energy, self.width, self.pixel, self.margin)
        msd = clean.msd * (1 + self.noise * rng.standard_normal(clean.msd.shape))
        msd[:, rng.random(len(clean.y)) < self.lost] = np.nan
        return replace(clean, msd=msd), (sheet.vacancies @ turn, sheet.stone_wales @ turn)


def _varied(sheet: SheetData, rng: np.random.Generator) -> SheetData:
    """The sheet as another run might have left it: with other slow modes, and a slightly different lattice."""
    phases = sheet.positions @ rng.normal(0, 0.2, (2, 4)) + rng.uniform(0, 2 * np.pi, 4)
    energy = sheet.energy * np.exp(0.15 * rng.random() * np.cos(phases).sum(axis=1))
    energy += np.median(energy) * rng.choice([0, 2 * rng.random() ** 2], p=[0.75, 0.25])
    scale = rng.uniform(0.99, 1.015)
    places = (sheet.positions, sheet.vacancies, sheet.region, sheet.stone_wales)
    positions, *others = (scale * each for each in places)
    return SheetData(positions, energy, *others)


def _training_rows(example: Example, rng: np.random.Generator) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Mostly pixels near a defect or a hot spot: the rest of a map teaches little."""
    image = restore(example[0])
    pixels = np.indices(image.level.shape).reshape(2, -1).T
    distances = [cdist(truth, pixels * PIXEL + [image.x[0], image.y[0]]) for truth in example[1]]
    heat = maximum_filter(image.contrast, 3).ravel()
    nearest = np.vstack(distances).min(axis=0, initial=np.inf)
    chance = np.select([nearest < 2.6, (nearest < 4.6) | (heat > np.quantile(heat, 0.8))], [0.6, 0.3], 0.1)
    chosen = rng.random(len(pixels)) < chance * image.measured.ravel()
    labels = [(distances[kind][:, chosen] < radius).sum(axis=0) >= count for kind, count, radius in QUESTIONS]
    return Patches(image).at(pixels[chosen], rng.integers(VIEWS, size=chosen.sum())), np.transpose(labels)


def _worth(sheet: SheetData) -> int:
    """How often a sheet is drawn. Close pairs and Stone-Wales defects are the rarest, and the hardest to learn."""
    pairs = np.count_nonzero(pdist(sheet.vacancies) < 4)
    return 4 + len(sheet.vacancies) + 2 * int(pairs) + 3 * len(sheet.stone_wales)


def train(sheets: Sequence[SheetData], maps: int, seed: int, checks: int = 4) -> Iterator[tuple[int, Detector]]:
    """Learn from `maps` maps, each of a random sheet under a random probe.

    Yields the number seen and the network so far, `checks` times. Its weights are a running
    mean, which does what a falling learning rate would.
    """
    rng = np.random.default_rng(seed)
    network = MLPClassifier(HIDDEN, alpha=1e-2, learning_rate_init=2e-3, random_state=seed)
    rounds = -(-maps // _MAPS_AT_ONCE)
    worth = np.array([_worth(sheet) for sheet in sheets])
    mean: list[NDArray[np.float32]] = []
    for done in range(1, rounds + 1):
        picks = rng.choice(len(sheets), min(maps, _MAPS_AT_ONCE), p=worth / worth.sum())
        rows = [_training_rows(Probe.random(rng).measure(_varied(sheets[i], rng), rng), rng) for i in picks.tolist()]
        inputs, labels = map(np.concatenate, zip(*rows, strict=True))
        if done > 1:
            # Most rows are plain by now. To find them costs a third of learning from them.
            wrong = np.abs(network.predict_proba(inputs) - labels).max(axis=1)
            kept = rng.random(len(inputs)) < 0.12 + 8 * wrong
            inputs, labels = inputs[kept], labels[kept]
        network.set_params(batch_size=min(_BATCH, len(inputs)))
        network.partial_fit(inputs, labels, classes=range(len(QUESTIONS)))
        layers = [*network.coefs_, *network.intercepts_]
        for each in layers:
            each[np.abs(each) < 1e-12] = 0  # Dead units decay into subnormal numbers, which are very slow.
        share = (1 + _RECENCY) / (done + _RECENCY)
        mean = [old + share * (new - old) for old, new in zip(mean or layers, layers, strict=True)]
        if done in {max(1, rounds >> 2 * step) for step in range(checks)}:
            found = Detector(mean[: len(HIDDEN) + 1], mean[len(HIDDEN) + 1 :], np.full(len(KINDS), 0.5))
            yield min(maps, done * _MAPS_AT_ONCE), found


class Findings:
    """What a finder reports on some examples, to be scored at any threshold."""

    def __init__(self, find: Callable[[ProbeMap], Array], examples: Sequence[Example]) -> None:
        pairs = [(truths, find(probe)) for probe, truths in examples]
        self._pairs = [
            [(truths[kind], found[found[:, 3] == kind]) for truths, found in pairs] for kind in range(len(KINDS))
        ]

    def scores(self, threshold: float, kind: int = VACANCY) -> dict[str, float]:
        """Pooled over the examples."""
        pairs = [(truth, found[found[:, 2] >= threshold, :2]) for truth, found in self._pairs[kind]]
        matches = sum(count_matches(truth, found, REACH) for truth, found in pairs)
        return detection_scores(matches, *(sum(map(len, each)) for each in zip(*pairs, strict=True)))

    def best_threshold(self, kind: int = VACANCY) -> float:
        """The middle of the thresholds whose F1 is close to the best, since the top is flat and noisy."""
        true = sum(len(truth) for truth, _ in self._pairs[kind])
        heights = np.sort(np.concatenate([found[:, 2] for _, found in self._pairs[kind]]))[-3 * true :]
        if not (true and len(heights)):
            return 0.5
        tried = np.linspace(heights[0], np.quantile(heights, 0.9), 40)
        f1 = np.array([self.scores(threshold, kind)["f1"] for threshold in tried])
        return float(np.median(tried[f1 >= f1.max() - 0.002]))
