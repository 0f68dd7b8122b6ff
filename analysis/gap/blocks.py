"""Matrices of a flake whose blocks are linear in their pairs' inputs, with weights for each class of pair."""

from collections.abc import Sequence

import numpy as np

from analysis.gap.hamiltonian import Array, Index
from analysis.gap.surroundings import CLASSES, M

type Rows = tuple[Index, Array, Array, float]
"""Of one flake: its pairs' classes, inputs and blocks, and the flake's weight in a fit."""


def ridge(inputs: Array, targets: Array, strength: float) -> Array:
    """The weights of a ridge regression."""
    return np.asarray(np.linalg.solve(inputs.T @ inputs + strength * np.eye(inputs.shape[1]), inputs.T @ targets))


def fitted(flakes: Sequence[Rows], strength: float, bits: int) -> Array:
    """(classes, inputs, 13 x 13), rounded to `bits` after the point, so that they compress well."""
    classes = np.concatenate([each[0] for each in flakes])
    x = np.concatenate([weight * inputs for _, inputs, _, weight in flakes])
    y = np.concatenate([weight * blocks for _, _, blocks, weight in flakes]).reshape(len(classes), -1)
    weights = np.array([ridge(x[classes == n], y[classes == n], strength) for n in range(np.prod(CLASSES))])
    return np.asarray(np.round(weights * 2**bits) / 2**bits + 0.0)


def predicted(weights: Array, classes: Index, inputs: Array) -> Array:
    """(pairs, 13, 13)."""
    blocks = np.zeros((len(classes), len(M) ** 2))
    for number in np.unique(classes):
        blocks[classes == number] = inputs[classes == number] @ weights[number]
    return blocks.reshape(-1, len(M), len(M))
