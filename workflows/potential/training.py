"""The fit of one round, from frames that only pass through."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from ase.data import chemical_symbols

from analysis.potential import yace
from analysis.potential.basis import Array, Basis
from analysis.potential.fitting import PENALTIES, Sums
from orchestrator.dataset import Dataset, Sample
from workflows.potential import dynamics, scripts, structures
from workflows.potential.fitted import CORE, Fitted, Range

METHOD = 1
"""Raise it when the fit changes, so that kept fits are made again."""
HELD_OUT_EVERY = 5


def fitted(data: Dataset, frames: Sequence[Sample], basis: Basis, products: int, seed: int) -> Fitted:
    """The potential of these training frames."""
    ids = [each.job_id for each in frames]
    key = [METHOD, structures.packed_basis(basis), products, seed, ids]
    return Fitted(data.kept(key, partial(_fit, data, set(ids), basis, products, seed)))


def _is_held_out(sample: Sample) -> bool:
    return bool(sample.inputs["run"] % HELD_OUT_EVERY == HELD_OUT_EVERY - 1)


def _force_error(frames: Iterable[Sample], coefficients: Array) -> float:
    squares, count = 0.0, 0
    for sample in frames:
        errors = sample.features["rows"][1:] @ coefficients - np.ravel(sample.result["forces"])
        squares, count = squares + errors @ errors, count + len(errors)
    return float(squares / count) ** 0.5


def _fit(data: Dataset, ids: set[str], basis: Basis, products: int, seed: int, folder: Path) -> None:
    """Every fifth run is held out, to choose the penalty and to tell the error. The potential then learns from all."""
    learnt, held_out = Sums(basis), Sums(basis)
    shortest, crowding = np.full((len(basis.numbers),) * 2, basis.cutoff), [np.inf, 0.0]

    def frames() -> Iterator[Sample]:
        return (each for each in data.samples("train") if each.job_id in ids)

    for sample in frames():
        part = held_out if _is_held_out(sample) else learnt
        numbers, forces = np.array(sample.inputs["_atoms"]["numbers"]), np.array(sample.result["forces"])
        part.add(sample.features["rows"], numbers, sample.result["free_energy_ev"], forces)
        shortest, (least, most) = np.minimum(shortest, sample.features["shortest"]), sample.features["crowding"]
        crowding = [min(crowding[0], least), max(crowding[1], most)]
    penalty, blind = float(PENALTIES[-2]), None
    if learnt.frames and held_out.frames:
        equations = learnt.equations()
        penalty = equations.best_penalty(held_out)
        blind = equations.solve(penalty, products).coefficients
    every = learnt + held_out
    fit, symbols = every.equations().solve(penalty, products), [chemical_symbols[each] for each in basis.numbers]
    # A pair that has never been bonded would otherwise meet its core at the cutoff.
    cores = CORE * np.minimum(shortest, 0.7 * basis.cutoff)
    (folder / scripts.POTENTIAL).write_text(yace.text(basis, symbols, fit.coefficients, fit.offsets, cores))
    random = np.random.default_rng([seed, len(ids)])
    for name in scripts.DOUBTS:
        change = np.zeros_like(fit.coefficients)
        change[fit.kept] = fit.spread @ random.normal(size=len(fit.kept))
        (folder / name).write_text(yace.text(basis, symbols, change, np.zeros_like(fit.offsets)))
    (folder / dynamics.DYNAMICS).write_text(scripts.dynamics(symbols))
    (folder / dynamics.RELAXATION).write_text(scripts.relaxation(symbols))
    known = Range(
        symbols, basis.cutoff, (cores / CORE).round(3).tolist(), crowding, every.compositions().round(9).tolist()
    )
    facts: dict[str, object] = {
        "frames": every.frames,
        "held_out_frames": held_out.frames,
        "functions": len(fit.kept),
        "penalty": penalty,
    }
    facts["training_error"] = _force_error(frames(), fit.coefficients)
    facts["held_out_error"] = None if blind is None else _force_error(filter(_is_held_out, frames()), blind)
    Fitted(folder).save(known, facts, fit.coefficients, fit.offsets)
