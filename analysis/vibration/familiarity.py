"""Whether a probe map is anything like those that detectors learn from."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter

from analysis.vibration.probe import Array, ProbeMap

# Roughly the extremes over the shipped training sheets, each under ten probes from `learning.Probe.random`.
LEAST_CONTRAST = 0.024
MOST_GRAIN = 0.04
MOST_GRAIN_PER_CONTRAST = 0.44


@dataclass(frozen=True)
class Texture:
    """Medians over the map, so that neither its scale nor the number of its vacancies matters much."""

    contrast: float
    """The relative variation over 1 to 3 Å."""
    grain: float
    """The relative variation over 0.7 to 1.4 Å. A probe smooths it away, and noise does not."""

    @classmethod
    def of(cls, probe: ProbeMap) -> Texture:
        """Over the measured pixels."""
        pixels = np.array([probe.x[1] - probe.x[0], probe.y[1] - probe.y[0]])
        measured = probe.msd > 0
        logarithm = np.log(np.where(measured, probe.msd, 1))

        def smoothed(width: float) -> Array:
            total, weight = (gaussian_filter(each, width / pixels, truncate=3) for each in (logarithm, 1.0 * measured))
            return np.asarray(total[measured] / weight[measured])

        return cls(*(float(np.median(np.abs(smoothed(a) - smoothed(b)))) for a, b in ((1, 3), (0.7, 1.4))))

    @property
    def faint(self) -> bool:
        """Whether something common to all atoms may drown the vacancies. A very long run is faint too."""
        return self.contrast < LEAST_CONTRAST / 3

    @property
    def fault(self) -> str | None:
        """Why no finding in this map could be trusted, if that is so."""
        if self.grain > 2 * MOST_GRAIN_PER_CONTRAST * self.contrast + 1e-9:
            return "it is mostly noise"
        if self.grain > 2 * MOST_GRAIN:
            return "it varies far more from atom to atom, as under gas"
        return None
