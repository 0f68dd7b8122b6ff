"""The analysis of Zheng et al.: logistic regression on cell energies, beside a control without vibration."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from analysis.metrics import accuracies
from analysis.vibration.cells import (
    EDGE_TYPES,
    INTERIOR,
    Array,
    Rows,
    SheetData,
    dense_points,
    interior_points,
    mesh_rows,
    query_rows,
)

SPLITS = 3
TEST_SETS = 3
QUERIES_PER_SHEET = 5
DENSE_QUERIES_PER_SHEET = 30
Labels = NDArray[np.bool_]


def _fit(features: Array, labels: Labels, weight_ratio: float = 1.0) -> Pipeline | None:
    """None if there are too few rows to learn from."""
    if min(labels.sum(), (~labels).sum()) < 2:
        return None
    classifier = LogisticRegression(solver="newton-cholesky", class_weight={False: weight_ratio, True: 1.0})
    return make_pipeline(StandardScaler(), classifier).fit(features, labels)


def _predict(model: Pipeline | None, features: Array, labels: Labels) -> tuple[Labels, Labels]:
    """The truth and the predictions, or nothing without a model."""
    return (labels, model.predict(features)) if model and len(labels) else (labels[:0], labels[:0])


def _pooled(outcomes: Sequence[tuple[Labels, Labels]]) -> dict[str, list[float]]:
    return accuracies(*map(np.concatenate, zip(*outcomes, strict=True)))


def _validate(rows: Rows, sheet_of_row: NDArray[np.intp], sheets: int, seed: int) -> dict[str, Any]:
    """Three 9:1 splits by sheet, for each stencil, with and without the query point's position."""
    rng = np.random.default_rng(seed)
    splits = [np.isin(sheet_of_row, rng.permutation(sheets)[: max(1, sheets // 10)]) for _ in range(SPLITS)]
    scores = {}
    for size, place in product((3, 5), (False, True)):
        usable, outcomes = rows.room.min(axis=1) >= size // 2, []
        for held in splits:
            known, unseen = usable & ~held, usable & held
            model = _fit(rows.features(known, size=size, place=place), rows.labels[known])
            outcomes.append(_predict(model, rows.features(unseen, size=size, place=place), rows.labels[unseen]))
        scores[f"{size}x{size}" + " with position" * place] = _pooled(outcomes)
    return scores


def _test(
    training: Rows, sparse: Rows, dense: Rows, control: bool, ratios: Sequence[float]
) -> tuple[dict[str, Any], Array]:
    """The scores on the large sheets, and the unweighted classifier as 25 weights and a bias."""
    known, inside = training.of_type(INTERIOR), dense.of_type(INTERIOR)
    scores: dict[str, Any] = {"by_weight": [], "edges": {}}
    weights = np.full(26, np.nan)
    for ratio in dict.fromkeys([1.0, *ratios]):
        model = _fit(training.features(known, control), training.labels[known], ratio)
        truth, predicted = _predict(model, sparse.features(sparse.labels | True, control), sparse.labels)
        own = {
            "five_points": accuracies(truth, predicted),
            "dense": accuracies(*_predict(model, dense.features(inside, control), dense.labels[inside])),
        }
        scores["by_weight"].append({"ratio": ratio, **own})
        if ratio == 1:
            scores |= {
                **own,
                "test_sets": [accuracies(truth[i::TEST_SETS], predicted[i::TEST_SETS]) for i in range(TEST_SETS)],
            }
            if model:
                slopes = model[1].coef_[0] / model[0].scale_
                weights = np.append(slopes, model[1].intercept_[0] - slopes @ model[0].mean_)
    for kind, name in EDGE_TYPES.items():
        model = _fit(training.edge_features(kind, control), training.labels[training.of_type(kind)])
        scores["edges"][name] = accuracies(
            *_predict(model, dense.edge_features(kind, control), dense.labels[dense.of_type(kind)])
        )
    return scores, weights


def analyse(
    training: Sequence[SheetData], test: Sequence[SheetData], mesh: int, weight_ratios: Sequence[float], seed: int
) -> tuple[dict[str, Any], Array]:
    """Everything for one M, and the classifier's 25 weights and bias.

    `five_points` is the paper's test: five random points on each sheet, in each of three test sets.
    Few of those hold a vacancy, so `dense` adds a point at every vacancy; its TA means nothing.
    """
    rng = np.random.default_rng([seed, mesh])
    parts = [mesh_rows(sheet, mesh, rng) for sheet in training]
    rows, sheet_of_row = Rows.join(parts), np.repeat(np.arange(len(parts)), [len(part.labels) for part in parts])
    cell = np.mean([sheet.region[1] - sheet.region[0] for sheet in training], axis=0) / mesh
    scores = {
        "mesh": mesh,
        "cell_angstrom": float(cell[0]),
        "validation": _validate(rows, sheet_of_row, len(parts), seed),
    }
    sparse, dense = (
        Rows.join([query_rows(sheet, points(sheet, cell, count, rng), cell) for sheet in test])
        for points, count in ((interior_points, TEST_SETS * QUERIES_PER_SHEET), (dense_points, DENSE_QUERIES_PER_SHEET))
    )
    scores["test"], weights = _test(rows, sparse, dense, False, weight_ratios)
    scores["control"] = _test(rows, sparse, dense, True, ())[0]
    return scores, weights
