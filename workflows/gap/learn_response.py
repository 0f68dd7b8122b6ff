"""`python -m workflows.gap.learn_response FOLDER` makes shipped/response.npz, in about a quarter of an hour.

It runs some of the paper's training flakes in FOLDER, unless they are there already, and fits analysis.gap.response
to their first steps. The response suits the shipped start, so make that first.
"""

import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
from ase.units import Rydberg

from analysis.gap.response import ResponseModel, Step
from workflows.gap import dft, selection
from workflows.gap.learn_start import history
from workflows.gap.parameters import Dft

FLAKES = range(196, 216)
"""Any would do that are drawn in this way, which gives small gaps and so a strong response."""


def first_step(flake: selection.Inputs, folder: Path) -> Step:
    """The residual is read off SIESTA's first step, which is linear."""
    calculation = dft.calculation(selection.atoms_of(flake), Dft.model_validate({}).model_dump())
    weight = dft.first_guess(calculation.atoms, calculation.mesh_cutoff_ry).first_weight
    stored = history(calculation, folder)
    first, second, *_, last = (Rydberg * each for each in stored["h"])
    around = dft.surroundings(calculation.atoms, dft.learnt(dft.START)["tight_binding"])
    return Step(around, stored["overlap"][0], (second - first) / weight, last - first)


if __name__ == "__main__":
    training = selection.of_the_paper()["train"]
    steps = [first_step(training[n], Path(sys.argv[1]).resolve() / f"paper{n}" / "run") for n in FLAKES]
    np.savez_compressed(dft.RESPONSE, **asdict(ResponseModel.fit(steps)))
