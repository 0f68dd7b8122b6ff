"""Training the gap models, and scoring them on the held-out flakes."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from analysis.gap.descriptors import bond_spectrum
from analysis.gap.fitting import LEVELS, TightBindingRegressor
from analysis.gap.skeleton import skeleton
from analysis.metrics import r_squared
from orchestrator.campaign import INGESTED
from orchestrator.dataset import Dataset, Sample
from orchestrator.errors import WorkError
from orchestrator.models import Model
from workflows.gap import networks, selection
from workflows.gap.own_files import is_held_out
from workflows.gap.parameters import GapParameters

_CURVE_SIZES = (4, 8, 16, 32, 64)
_CURVE_TESTS = 40


def train(parameters: GapParameters, data: Dataset) -> list[Model]:
    """The tight-binding model first, then the paper's networks."""
    sets: dict[str, list[Sample]] = {}
    radicals = 0
    for sample in data.samples():
        if abs(sample.result.get("moment_bohr") or 0) > 0.1:  # The models know only closed shells.
            radicals += 1
        elif "neighbourhoods" in sample.features:
            sets.setdefault(sample.role, []).append(sample)
    if radicals and not sets:
        return []
    if not sets:
        raise WorkError("there is no flake to train on; give `flakes` or `structures`")
    repeated = _drop_repeats(sets)
    tests = {role: samples for role, samples in sets.items() if role.startswith("test")}
    training = [sample for role, samples in sets.items() if role not in tests for sample in samples]
    if sets.keys() == {INGESTED}:
        held_out = [is_held_out(selection.terms_of(sample.inputs).flake) for sample in training]
        tests = {"test": [sample for sample, held in zip(training, held_out, strict=True) if held]}
        training = [sample for sample, held in zip(training, held_out, strict=True) if not held]
    if not training:  # With a handful of the user's flakes, all may have fallen on the test side.
        training, tests = [sample for samples in tests.values() for sample in samples], {}
    tests = {role: samples for role, samples in tests.items() if samples}
    model = tight_binding(training, tests)
    model.card["ingested_flakes_left_out_as_repeats"] = repeated
    return [model, *networks.train(parameters, sets, data)]


def _drop_repeats(sets: dict[str, list[Sample]]) -> int:
    """Take out each ingested flake that the campaign has already, above all in a test set. Returns their number."""
    if INGESTED not in sets:
        return 0
    ingested = sets.pop(INGESTED)
    spectra: dict[object, list[NDArray[np.float64]]] = {}

    def is_new(sample: Sample) -> bool:
        atoms = selection.atoms_of(sample.inputs)
        own = bond_spectrum(skeleton(atoms.numbers, atoms.positions))
        alike = spectra.setdefault((len(own), repr(sorted(sample.features["neighbourhoods"].items()))), [])
        alike.append(own)
        return not any(np.allclose(own, other, atol=1e-8) for other in alike[:-1])

    for sample in (sample for samples in sets.values() for sample in samples):
        is_new(sample)
    if kept := [sample for sample in ingested if is_new(sample)]:
        sets[INGESTED] = kept
    return len(ingested) - len(kept)


def fit(samples: list[Sample]) -> TightBindingRegressor:
    """To each flake's gap, and to the levels around it if there are enough."""
    levels = np.full((len(samples), 2 * LEVELS), np.nan)
    for row, sample in zip(levels, samples, strict=True):
        if (middle := len(around := sample.features["levels_ev"]) // 2) >= LEVELS:
            row[:] = around[middle - LEVELS : middle + LEVELS]
    gaps = [sample.features["gap_ev"] for sample in samples]
    return TightBindingRegressor().fit([selection.terms_of(sample.inputs) for sample in samples], gaps, levels)


def _kinds(samples: list[Sample]) -> dict[str, int]:
    def kind(inputs: selection.Inputs) -> str:
        numbers = selection.atoms_of(inputs).numbers
        return f"C{np.count_nonzero(numbers > 1)}H{np.count_nonzero(numbers == 1)}, {inputs.get('domains', 'own')}"

    return dict(Counter(kind(sample.inputs) for sample in samples))


def tight_binding(training: list[Sample], tests: dict[str, list[Sample]]) -> Model:
    """Our model. Its arrays also hold each set's computed and predicted gaps, for the parity plot."""
    model = fit(training)
    gaps = np.array([sample.features["gap_ev"] for sample in training])
    arrays = {**vars(model.predictor_), "parity_train": np.array([gaps, gaps + model.held_out_errors_])}
    metrics: dict[str, Any] = {"leave_one_out_mae_ev": np.abs(model.held_out_errors_).mean(), "test": {}}
    said = []
    for role, samples in tests.items():
        truth = np.array([sample.features["gap_ev"] for sample in samples])
        predicted, std = np.transpose([model.predictor_.predict(selection.terms_of(each.inputs)) for each in samples])
        errors = np.abs(predicted - truth)
        arrays[f"parity_{role}"] = np.array([truth, predicted, std])
        scores = {"r2": r_squared(truth, predicted), "mae_ev": errors.mean(), "max_error_ev": errors.max()}
        metrics["test"][role] = {"flakes": _kinds(samples), **scores, "within_2_std": np.mean(errors <= 2 * std)}
        said.append(
            f"R² {scores['r2']:.4f} and MAE {1e3 * errors.mean():.0f} meV on {len(samples)} held-out flakes ({role})"
        )
    if tests:
        metrics["learning_curve"] = _learning_curve(training, next(iter(tests.values()))[:_CURVE_TESTS], model)
    card = {
        "model": "self-consistent p_z tight binding, fitted to DFT levels, with a Laplace uncertainty",
        "valid_for": "flat, closed-shell, hydrogen-terminated honeycomb flakes of C, B and N",
        "trained_on": _kinds(training),
        "training_core_hours": sum(sample.core_seconds for sample in training) / 3600,
        "chosen_by_active_learning": sum(sample.round > 0 for sample in training),
    }
    summary = (
        "; ".join(said) or f"leave-one-out MAE {1e3 * metrics['leave_one_out_mae_ev']:.0f} meV, with no test flakes"
    )
    return Model("tight-binding", summary, metrics, arrays, card)


def _learning_curve(training: list[Sample], test: list[Sample], whole: TightBindingRegressor) -> list[list[float]]:
    """Pairs of a number of training flakes, in the order that they were planned, and the test MAE."""
    ordered = sorted(training, key=lambda sample: sample.round)
    flakes, truth = (
        [selection.terms_of(sample.inputs) for sample in test],
        [sample.features["gap_ev"] for sample in test],
    )
    models = {size: fit(ordered[:size]) for size in _CURVE_SIZES if 1.4 * size < len(ordered)} | {len(ordered): whole}
    return [[size, float(np.abs(model.predict(flakes) - truth).mean())] for size, model in models.items()]
