"""The model of a campaign: its potential, with the scores and the card."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from orchestrator.dataset import Dataset, Sample
from orchestrator.models import Model
from workflows.potential import checks, rounds, scripts
from workflows.potential.fitted import Fitted
from workflows.potential.parameters import PotentialParameters

NAME = "potential"
_RUNS = ("test_run", "hot", "nve")
_MOST_POINTS = 20_000


def _test(
    data: Dataset, fits: Sequence[dict[str, Any]], numbers: Sequence[int]
) -> tuple[list[dict[str, float]], dict[str, Any]]:
    """Each fit's errors on the test frames, and the last one's points for the parity plots."""
    coefficients, offsets = (np.array([fit[key] for fit in fits]).T for key in ("coefficients", "offsets"))
    squares, components, energies, forces = np.zeros(len(fits)), 0, [], list[Any]()
    for sample in data.samples("test"):
        own, truth = np.array(sample.inputs["_atoms"]["numbers"]), np.ravel(sample.result["forces"])
        predicted = sample.features["rows"] @ coefficients
        energy = predicted[0] + offsets[np.searchsorted(numbers, own)].sum(axis=0)
        energies.append(np.array([sample.result["free_energy_ev"], *energy]) / len(own))
        squares += ((predicted[1:] - truth[:, None]) ** 2).sum(axis=0)
        if (components := components + len(truth)) < _MOST_POINTS:
            forces.append([truth, predicted[1:, -1]])
    if not energies:
        return [{} for _ in fits], {}
    table = np.array(energies)
    errors = zip(
        np.sqrt(squares / components), 1e3 * np.sqrt(np.mean((table[:, 1:] - table[:, :1]) ** 2, axis=0)), strict=True
    )
    scores = [{"frames": len(table), "force_rmse_ev_per_angstrom": f, "energy_rmse_mev_per_atom": e} for f, e in errors]
    return scores, {"test_energies": table[:, [0, -1]].T, "test_forces": np.hstack(forces).astype(np.float32)}


def _summary(
    parameters: PotentialParameters, last: dict[str, Any], ended: str | None, found: dict[str, Any], has_explored: bool
) -> str:
    parts, test = [f"{last['frames']} frames from {last['core_hours']:.2g} core-hours"], last["test"]
    if test:
        errors = f"{test['force_rmse_ev_per_angstrom']:.3f} eV/Å and {test['energy_rmse_mev_per_atom']:.1f} meV/atom"
        parts.append(f"{errors} on {test['frames']} test frames")
    elif last["held_out_error"] is not None:
        parts.append(f"{last['held_out_error']:.3f} eV/Å on held-out training runs, and no test frames")
    target = parameters.target_force_ev_per_angstrom
    if ended == "budget":
        parts.append(
            f"ended at the budget, short of the target of {target:g} eV/Å" if target else "ended at the budget"
        )
        if parameters.budget_core_hours and not has_explored:
            parts.append("the budget did not reach to any exploring, so raise it")
    elif ended == "failures":
        parts.append("ended early, since a round's jobs all failed")
    elif ended:
        is_missed = test.get("force_rmse_ev_per_angstrom", 0) > target
        parts.append(f"ended at the target of {target:g} eV/Å" + (", which the test frames miss" if is_missed else ""))
    if ran_away := found.get("test_runs", {}).get("ran_away"):
        parts.append(f"NOT STABLE within its range: {ran_away} test runs ran away, so the errors are too low")
    elif (hot := found.get("hot")) and (hot["atoms_lost"] or hot["ran_away"]):
        parts.append(f"NOT STABLE at {hot['temperature_k']} K")
    if failed := found.get("failed"):
        parts.append(f"{failed} test or check runs FAILED, and are in none of these figures")
    return "; ".join(parts)


def model(data: Dataset, plan: rounds.Rounds, samples: Sequence[Sample], by_round: dict[int, Fitted]) -> Model:
    """`by_round` has the fit of each round that brought frames."""
    parameters, fits = plan.parameters, [each.record() for each in by_round.values()]
    scores, points = _test(data, fits, plan.basis.numbers)
    curve = []
    for number, fit, score in zip(by_round, fits, scores, strict=True):
        hours = (
            sum(each.core_seconds for each in samples if each.role in rounds.TRAINING and each.round <= number) / 3600
        )
        kept = {key: fit[key] for key in ("frames", "training_error", "held_out_error")}
        curve.append({"core_hours": hours, **kept, "test": score})
    final = by_round[max(by_round)]
    trials = [*(each for each in samples if each.role not in _RUNS), *data.samples(*_RUNS)]
    found = checks.results([each for each in trials if each.inputs.get("_fit") == final.folder.name])
    ended, known = rounds.ending(parameters, samples, fits[-1]), fits[-1]["range"]
    if not ended and data.round > max(by_round):
        ended = "failures"
    card = {
        "lammps": scripts.loading(known["elements"]),
        "form": f"linear ACE with {fits[-1]['functions']} functions, and a ZBL core",
        "ended": ended,
        "structures": {each.name: each.atoms.get_chemical_formula() for each in plan.starts},
        "temperature_k": parameters.temperature_k,
        "strain": parameters.strain,
        "range": known,
        "dft": {"fdf": plan.dft["main"]}
        if "main" in plan.dft
        else {**plan.dft, "pseudopotentials": "own" if plan.dft["pseudopotentials"] else "built-in"},
    }
    metrics = {"test": scores[-1], "rounds": curve, "checks": found, "ridge_penalty": fits[-1]["penalty"]}
    return Model(
        NAME, _summary(parameters, curve[-1], ended, found, len(curve) > 1), metrics, final.arrays() | points, card
    )


def light(sample: Sample) -> Sample:
    """A training frame without its atoms and forces, so that a list of thousands stays small."""
    if sample.role != "train":
        return sample
    inputs = {key: value for key, value in sample.inputs.items() if key not in ("_atoms", "_label", "_basis")}
    return replace(sample, inputs=inputs, result={})
