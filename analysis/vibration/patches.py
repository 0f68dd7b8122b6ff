"""What the detector's network sees of a restored map: a patch around one pixel."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

from analysis.vibration.restoration import Restored

Index = NDArray[np.intp]
VIEWS = 8
"""A patch can be turned by right angles, and mirrored."""
_PAD = 10
_TURNS = np.array([np.diag([i, j])[::order] for order in (1, -1) for i in (1, -1) for j in (1, -1)])


def _disc(radius: float, stride: int, beyond: float = -1) -> Index:
    offsets = np.indices((2 * _PAD + 1,) * 2).reshape(2, -1).T - _PAD
    length = np.hypot(*offsets.T)
    return offsets[(length <= radius) & (length > beyond) & (offsets % stride == 0).all(axis=1)]


_WIDE, _CENTRE = np.vstack([_disc(5, 1), _disc(9, 2, beyond=5)]), _disc(0, 1)
_DISCS = (_WIDE, _disc(9.5, 3), _disc(6.5, 2), _CENTRE, _CENTRE, _CENTRE, _WIDE, _disc(4.5, 1), *[_disc(7, 3)] * 2)
"""For each layer. A network reads only as many inputs as it has weights for, so new ones go last."""
_LEVELS = np.s_[:, len(_DISCS[0]) : len(_DISCS[0]) + len(_DISCS[1])]
_OFFSETS = np.vstack(_DISCS) @ _TURNS
_LAYERS = np.repeat(range(len(_DISCS)), [len(disc) for disc in _DISCS])


class Patches:
    """The network's inputs for any pixel of a restored map."""

    def __init__(self, image: Restored) -> None:
        self.image = image
        layers = np.zeros((len(_DISCS), *np.add(image.level.shape, 2 * _PAD)), np.float32)
        inner = layers[:, _PAD:-_PAD, _PAD:-_PAD]
        inner[0] = np.arcsinh(3 * image.contrast) * image.measured
        layers[1], layers[2] = np.pad(image.level, _PAD, mode="edge"), 1
        inner[2], inner[3] = 1 - image.measured, image.level.clip(-3, 3)
        inner[4], inner[5] = 2 * (image.width - 2), (image.noise + 3) / 1.5
        # A defect's pattern is much the same whether it is faint or bright, so its strength is given apart.
        strength = np.sqrt(1 + gaussian_filter(image.details**2, 3, axes=(1, 2), truncate=3))
        inner[6:8], inner[8:] = 0.7 * image.details / strength * image.measured, np.log(strength) / 2 - 0.5
        self._flat, self._strides = layers.ravel(), [layers.shape[2], 1]
        self._offsets = _LAYERS * layers[0].size + _OFFSETS @ self._strides

    def at(self, pixels: Index, view: int | Index = 0) -> NDArray[np.float32]:
        """(pixels, inputs) for indices (pixels, 2), in one of the VIEWS, or each in its own."""
        inputs = self._flat.take(((pixels + _PAD) @ self._strides)[:, None] + self._offsets[view])
        own_level = self.image.level[tuple(pixels.T)].astype(np.float32)[:, None]
        inputs[_LEVELS] = np.clip(2 * (inputs[_LEVELS] - own_level), -4, 4)
        return np.asarray(inputs)
