"""The paper's whole analysis at its full size, on synthetic features."""

import resource

import numpy as np

from analysis.vibration.cells import SheetData
from benchmarks.common import timed
from orchestrator.host.workspace import Workspace
from orchestrator.lifecycle import campaign_file
from workflows.vacancy import SHIPPED, training
from workflows.vacancy.sheets import sheet


def run(quick: bool) -> None:
    """A tenth of workflows/paper/vacancy.yaml, or all 21,752 sheets."""
    root = SHIPPED.parents[2]
    parameters = campaign_file.load(root / "workflows/paper/vacancy.yaml", [], Workspace(root)).campaign.parameters
    rng, sets = np.random.default_rng(0), {}
    for name, each in parameters.sheets.items():
        geometry, sets[name] = sheet(each.rows, each.columns), []
        for _ in range(each.count // (10 if quick else 1)):
            sites = np.ravel(geometry.random_defects("vacancy", rng.integers(1, each.max_defects + 1), rng))
            energy = rng.lognormal(-3.5, 0.3, len(geometry.positions))
            energy[geometry.neighbours[sites]] *= 3
            kept = np.setdiff1d(np.flatnonzero(geometry.vibrating), sites)
            positions = (geometry.positions[kept] + rng.normal(0, 0.02, (len(kept), 2))).astype(np.float32)
            region = np.array([[0, 0], geometry.extent])
            sets[name].append(SheetData(positions, energy[kept].astype(np.float32), geometry.positions[sites], region))
    with timed() as cost:
        training.paper_method(parameters, sets)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{sum(map(len, sets.values()))} sheets: {cost.wall:.0f} s ({cost.cpu:.0f} s of CPU), {peak:.0f} MB")
