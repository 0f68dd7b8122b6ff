"""`python -m workflows.gap.learn_start FOLDER` makes shipped/start.npz, in about a quarter of an hour.

It converges some flakes tightly in FOLDER, unless they are there already, and fits analysis.gap.start to them.
"""

import sys
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.units import Rydberg
from scipy.sparse import csr_array

from analysis.gap.hamiltonian import Array
from analysis.gap.skeleton import skeleton
from analysis.gap.start import Example, StartModel
from orchestrator.engines.calculation import Attempt
from orchestrator.engines.siesta import Siesta, Start, guide
from orchestrator.host.site import Site
from orchestrator.models import Model
from workflows.gap import SHIPPED, dft, selection
from workflows.gap.parameters import Dft, FlakeSet


def flakes() -> Iterator[tuple[str, Atoms, float]]:
    """Names, flakes and weights: some of the paper's, then smaller ones with other domains, or with uneven bonds."""
    sets = {
        "big": FlakeSet(count=9, rows=9, columns=7, domains="chains", spread=True),
        "rectangle": FlakeSet(count=6, rows=5, columns=4, spread=True),
        "round": FlakeSet(count=4, rows=5, columns=4, domains="round", spread=True),
        "uneven": FlakeSet(count=8, rows=3, columns=3, spread=True),
    }
    rng = np.random.default_rng(0)
    for name, drawn in sets.items():
        for index, inputs in enumerate(islice(selection.draw(drawn, 77, False, set()), drawn.count)):
            atoms = selection.atoms_of(inputs)
            if name == "uneven":
                atoms = _scattered(atoms, 2 + index, rng) if index % 2 else atoms
                atoms.positions *= rng.uniform(0.975, 1.025)
                atoms.positions[:, :2] += rng.normal(0, 0.018, (len(atoms), 2))
            yield f"{name}{index}", atoms, 0.4 if name == "uneven" else 1.0


def _scattered(atoms: Atoms, pairs: int, rng: np.random.Generator) -> Atoms:
    """With boron and nitrogen on either sublattice, though neither is bonded to its like."""
    flake, numbers = skeleton(atoms.numbers, atoms.positions), np.where(atoms.numbers > 1, 6, 1)
    for number in [5, 7] * pairs:
        is_free = (numbers[: flake.size] == 6) & (numbers[flake.neighbours] != number).all(axis=1)
        numbers[rng.choice(np.flatnonzero(is_free))] = number
    return Atoms(numbers, atoms.positions)


def history(calculation: Siesta, folder: Path) -> dict[str, list[csr_array]]:
    """The matrices of each SCF step, with no guide. Runs SIESTA, unless it has finished in this folder."""
    if not (folder / "siesta.EIG").exists():
        options = {**calculation.options, "WriteDMHS.History.NetCDF": "true"}
        replace(calculation, options=options).run(Attempt(folder, Site.model_validate({})))
    return guide.matrices(folder / "DMHS-0000.nc")


def first_levels_ev(calculation: Siesta, start: Start, folder: Path) -> Array:
    """The diagonal of the Hamiltonian that a start makes."""
    one_step = replace(calculation, start=lambda: start, tolerance_ev=1e4, options={"SCF.Mix": "density"})
    return np.asarray(Rydberg * history(one_step, folder)["h"][-1].diagonal())


def main(folder: Path) -> None:
    """The start keeps its own copy of tight binding's parameters, since its weights suit no others."""
    parameters = Model.load(SHIPPED / "tight-binding.json").arrays["parameters"]
    settings, examples, runs = Dft.model_validate({"tolerance_ev": 0.002}).model_dump(), [], []
    for name, atoms, weight in flakes():
        steps = history(calculation := dft.calculation(atoms, settings), folder / name / "converged" / "run")
        last = {key: each[-1] for key, each in steps.items()}
        around = dft.surroundings(calculation.atoms, parameters)
        examples.append(Example(around, around.blocks(last["dm_out"]), around.blocks(last["overlap"]), weight))
        runs.append((calculation, folder / name / "first" / "run", Rydberg * last["h"].diagonal()))
    model, errors = StartModel.fit(examples), []
    for each, (calculation, place, levels) in zip(examples, runs, strict=True):
        start = Start(model.density(each.around), first_weight=0.1)
        errors.append((first_levels_ev(calculation, start, place) - levels)[each.around.frontier])
    np.savez_compressed(dft.START, tight_binding=parameters, **asdict(model.corrected(examples, errors)))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
