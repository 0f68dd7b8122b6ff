"""Finding defects in a probe map. A small network looks at a patch around each pixel."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter, maximum_filter
from scipy.special import expit

from analysis.vibration.patches import VIEWS, Index, Patches
from analysis.vibration.probe import PIXEL, Array, ProbeMap
from analysis.vibration.restoration import Restored, restore

REACH = 1.42
"""A report within this distance (Å) of a defect has found it."""
KINDS = ("vacancy", "stone-wales")
VACANCY, STONE_WALES = range(len(KINDS))
QUESTIONS = (
    (VACANCY, 1, 0.7),
    (VACANCY, 1, 1.35),
    (VACANCY, 2, 1.8),
    (STONE_WALES, 1, 0.7),
    (STONE_WALES, 1, 1.35),
)
"""The network's outputs: of this kind, are there at least so many within so many Å? It may answer only the first."""
LOWEST_SCORE = 0.1
_WORTH_A_LOOK = 0.03
_CLEARED = (2.1, 2.7)
"""No further report is made within this distance of a single defect, or of a pair."""


@dataclass(frozen=True)
class Detector:
    """A ReLU network as plain arrays, and how its answers are read."""

    weights: list[NDArray[np.float32]]
    biases: list[NDArray[np.float32]]
    threshold: Array
    """The score from which a candidate is reported, for each of the KINDS that it knows."""
    views: int = VIEWS
    """Its answers are the mean over so many views of a patch."""
    parts_pairs: bool = True
    """Whether two close vacancies are each reported in their own place, or both at their middle."""
    caution: float = 2.0
    """In a sharp map, a true vacancy seldom has a middling score. There, scores are raised to this power."""

    def arrays(self) -> dict[str, NDArray[np.floating]]:
        """For storing."""
        layers = {"weights": self.weights, "biases": self.biases}
        named = {f"{name}_{index}": each for name, arrays in layers.items() for index, each in enumerate(arrays)}
        reading = ("threshold", "views", "parts_pairs", "caution")
        return named | {name: np.array(getattr(self, name)) for name in reading}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[np.float32]]) -> Detector:
        """The inverse of `arrays`. The defaults describe the detectors of release 0.2.0."""
        layers = range(sum(name.startswith("weights_") for name in arrays))
        weights, biases = ([arrays[f"{name}_{index}"] for index in layers] for name in ("weights", "biases"))
        threshold = np.array(arrays["threshold"], dtype=float, ndmin=1)
        views, caution = int(arrays.get("views", 1)), float(arrays.get("caution", 1))
        return cls(weights, biases, threshold, views, bool(arrays.get("parts_pairs")), caution)

    def _answers_at(self, patches: Patches, pixels: Index, views: int) -> Array:
        """The probabilities (x, y, QUESTIONS), which are zero away from `pixels`."""
        answers = np.zeros((*patches.image.level.shape, len(QUESTIONS)))
        for start in range(0, len(pixels), 4096):
            some = pixels[start : start + 4096]
            for view in range(views):
                values = patches.at(some, view)[:, : len(self.weights[0])]
                for weights, biases in zip(self.weights[:-1], self.biases, strict=False):
                    values = np.maximum(values @ weights + biases, 0)
                answers[*some.T, : len(self.biases[-1])] += expit(values @ self.weights[-1] + self.biases[-1])
        return answers / views

    def answers(self, image: Restored) -> Array:
        """The probabilities (x, y, QUESTIONS). Several views are taken only where a glance finds something."""
        patches, wanted = Patches(image), image.measured > 0
        if self.views > 1:
            glance = self._answers_at(patches, 2 * np.argwhere(wanted[::2, ::2]), 1)
            wanted &= maximum_filter(glance.max(axis=2) > _WORTH_A_LOOK, 3)
        return self._answers_at(patches, np.argwhere(wanted), self.views)

    def candidates(self, probe: ProbeMap) -> Array:
        """Rows of x, y, score and kind, best first, down to answers of LOWEST_SCORE."""
        answers = np.moveaxis(self.answers(image := restore(probe)), 2, 0)
        power = self.caution if image.sharp else 1
        found = [[x, y, score**power, VACANCY] for x, y, score in self._read(image, *answers[:3])]
        found += [[*row, STONE_WALES] for row in self._read(image, answers[3], answers[4], 0 * answers[4])]
        return np.array(sorted(found, key=lambda row: -row[2])).reshape(-1, 4)

    def _read(self, image: Restored, close: Array, near: Array, pair: Array) -> list[list[float]]:
        """Rows of x, y and score, from the answers on one kind of defect."""
        rank, free = gaussian_filter(close + near + 2 * pair, 0.6, mode="nearest"), near > LOWEST_SCORE
        found = []
        for i, j in np.argwhere(free)[np.argsort(-rank[free])]:
            if not free[i, j]:
                continue
            window = np.s_[max(0, i - 5) : i + 6, max(0, j - 5) : j + 6]
            points = np.stack(np.meshgrid(image.x[window[0]], image.y[window[1]], indexing="ij"), axis=2)
            apart, double = np.linalg.norm(points - [image.x[i], image.y[j]], axis=2), pair[i, j] > 0.5
            weight = (pair if double else rank)[window] ** 2 * (apart < 1.1)
            centre = np.tensordot(weight, points, 2) / weight.sum()
            beyond = np.linalg.norm(points - centre, axis=2) > _CLEARED[int(double)]
            free[window] &= beyond
            if double:
                places = _two_spots(points[~beyond], close[window][~beyond]) if self.parts_pairs else [centre] * 2
                for place, score in zip(places, (near[i, j], pair[i, j]), strict=True):
                    free[window] &= np.linalg.norm(points - place, axis=2) > _CLEARED[0]
                    found.append([*place, score])
            else:
                found.append([*centre, near[i, j]])
        return found

    def defects(self, probe: ProbeMap) -> Array:
        """Rows of x, y, score and the place in KINDS. Each missing atom is a vacancy."""
        candidates = self.candidates(probe)
        return np.asarray(candidates[candidates[:, 2] >= self.threshold[candidates[:, 3].astype(int)]])

    def detect(self, probe: ProbeMap) -> Array:
        """Rows of x, y and score for the vacancies."""
        defects = self.defects(probe)
        return np.asarray(defects[defects[:, 3] == VACANCY, :3])


def _two_spots(points: Array, weights: Array) -> Array:
    """The places (2, 2) of two like spots. Along their axis, the variance is greater by a quarter of distance²."""
    shares = (weights + 1e-9) / (weights + 1e-9).sum()
    offsets = points - (middle := shares @ points)
    variances, axes = np.linalg.eigh(offsets.T * shares @ offsets)
    return np.asarray(middle + np.outer([1, -1], axes[:, 1]) * np.sqrt(variances[1] - variances[0]))


def peaks(probe: ProbeMap) -> Array:
    """The baseline, which learns nothing: rows of x, y, height and VACANCY for each hot spot of the log map."""
    pixel, logarithm = probe.x[1] - probe.x[0], np.log(probe.msd)
    sharp, smooth = (gaussian_filter(logarithm, width / pixel, mode="nearest") for width in (PIXEL, 2.0))
    height = sharp - smooth
    i, j = np.nonzero((height == maximum_filter(height, 1 + 2 * round(REACH / pixel))) & (height > 0))
    return np.column_stack([probe.x[i], probe.y[j], height[i, j], np.full(len(i), VACANCY)])
