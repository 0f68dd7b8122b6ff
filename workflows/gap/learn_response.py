"""`python -m workflows.gap.learn_response` fits shipped/response.npz afresh, in about four minutes.

It runs every other flake of `learn_start`, guided by the present response, and learns where their steps led.
"""

from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from ase import Atoms
from ase.units import Rydberg
from scipy.sparse import csr_array

from analysis.gap.response import ResponseModel, Step
from orchestrator.engines.calculation import Attempt
from orchestrator.host.site import Site
from workflows.gap import dft
from workflows.gap.learn_start import flakes
from workflows.gap.parameters import Dft


def first_step(atoms: Atoms, weight: float) -> Step:
    """With the sum of all guided steps as its change."""
    settings = Dft.model_validate({"tolerance_ev": 0.01}).model_dump()
    calculation, steps = dft.calculation(atoms, settings), []
    around = dft.surroundings(calculation.atoms, dft.learnt(dft.START)["tight_binding"])
    start, model = dft.first_guess(calculation.atoms, settings["mesh_cutoff_ry"]), dft.response_model()

    def recorded(residual: csr_array, overlap: csr_array) -> csr_array:
        change = model.change(around, residual, overlap)
        steps.append(Step(around, overlap, Rydberg * residual, Rydberg * change, weight))
        return change

    with TemporaryDirectory() as folder:
        attempt = Attempt(Path(folder, "run"), Site.model_validate({}))
        result = replace(calculation, start=lambda: replace(start, response=recorded)).run(attempt)
    print(f"{result['formula']}: {result['scf_steps']} SCF steps, after {len(steps)} guided ones", flush=True)
    return replace(steps[0], change=sum(each.change for each in steps))


if __name__ == "__main__":
    fitted = ResponseModel.fit([first_step(atoms, weight) for _, atoms, weight in islice(flakes(), 0, None, 2)])
    np.savez_compressed(dft.RESPONSE, **asdict(fitted))
