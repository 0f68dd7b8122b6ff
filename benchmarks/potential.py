"""The shipped potential's MD beside AIREBO's."""

import json
from collections.abc import Iterator

from ase import Atoms

from benchmarks.common import Row, hexworks, scratch, sets, timed, workspace
from orchestrator.engines.calculation import Attempt
from orchestrator.engines.lammps import AIREBO, Lammps, Potential, Stage
from orchestrator.host.site import Site
from workflows.potential import SHIPPED, structures

FRAMES = SHIPPED / "frames.extxyz"
NO_RUNS = {"budget_core_hours": 0, "test_frames": 0, "also_label": [], "checks": "{relax: false, hot_runs: 0}"}


def microseconds(atoms: Atoms, potential: Potential, steps: int) -> float:
    """For each atom and step at 300 K: a run of twice the steps less a run of the steps, so that starting drops out."""
    costs = []
    for count in (steps, 2 * steps):
        run = Lammps(
            atoms, potential, 1, [Stage(["all nve"], count / 1e3)], ["velocity all create 600 1"], ["neighbor 0.5 bin"]
        )
        with scratch() as folder, timed() as cost:
            run.run(Attempt(folder / "1", Site()))
        costs.append(cost.cpu)
    return 1e6 * (costs[1] - costs[0]) / steps / len(atoms)


def run(quick: bool) -> Iterator[Row]:
    """The `fast` potential is fitted here, to the shipped frames."""
    starts = structures.starts([SHIPPED.parents[1] / "examples/graphene.extxyz"], 1)
    sheet, steps = starts[1].atoms.repeat((5, 4, 1)), 40 if quick else 150
    with workspace() as (place, _):
        hexworks(place.root, "run", "workflows/potential.yaml", *sets(size="fast", frames=FRAMES, **NO_RUNS))
        airebo = microseconds(sheet, AIREBO, 8 * steps)
        for size, folder, count in (("accurate", SHIPPED, steps), ("fast", place.results("potential"), 3 * steps)):
            ours = microseconds(sheet, Potential(pair_style="pace", files=[folder / "potential.yace"]), count)
            note = json.loads((folder / "potential.json").read_text())["summary"].split("; ")[1]
            yield Row(f"MD of {len(sheet)} atoms, `{size}` potential", "µs per atom-step", "AIREBO", airebo, ours, note)
