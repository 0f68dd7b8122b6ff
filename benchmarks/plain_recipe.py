"""The plain way to training frames, as a campaign: MD with AIREBO, and a cold SIESTA job at fixed intervals."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ase.io
import numpy as np
from ase import Atoms

import workflows
from orchestrator.campaign import Campaign, Job, Parameters, Run
from orchestrator.engines.calculation import Calculation
from orchestrator.engines.lammps import AIREBO, Lammps, Stage, Trajectory
from orchestrator.engines.siesta import Siesta
from workflows import PSEUDOPOTENTIALS

STRUCTURES = Path(workflows.__file__).with_name("examples") / "graphene.extxyz"
GRID = {"kgrid.MonkhorstPack": [[2, 0, 0, 0.5], [0, 2, 0, 0.5], [0, 0, 1, 0.0]]}
LABELS = {
    "train": {"mesh_cutoff_ry": 200, "tolerance_ev": 1e-3, "options": GRID | {"SCF.DM.Tolerance": 1e-4}},
    "test": {"mesh_cutoff_ry": 120, "tolerance_ev": 0.03, "options": GRID, "cache_states": True},
}


class RecipeParameters(Parameters):
    """Each run gives two frames."""

    train_runs: int = 16
    test_runs: int = 14


class PlainRecipe(Campaign[RecipeParameters]):
    """The structures in turn, at 300 to 1,500 K and a strain of -1 to 2%."""

    parameter_type = RecipeParameters

    def jobs(self) -> Iterator[Job]:
        """The runs."""
        structures = ase.io.read(STRUCTURES, ":")
        for part, (role, count) in enumerate(
            [("test", self.parameters.test_runs), ("train", self.parameters.train_runs)]
        ):
            for run in range(count):
                random, atoms = np.random.default_rng([self.parameters.seed, part, run]), structures[run % 4]
                stretch = [*(1 + random.uniform(-0.01, 0.02, 2)), 1]
                inputs = {"set": role, "run": run, "structure": atoms.info["name"], "seed": random.integers(1, 10**8)}
                inputs |= {"_cell": atoms.cell.array * stretch, "_positions": atoms.positions * stretch}
                yield Job(inputs | {"temperature_k": round(random.uniform(300, 1500))}, "md")

    def calculation(self, inputs: dict[str, Any]) -> Calculation:
        """MD, or the label of a frame."""
        atoms = Atoms([6] * len(inputs["_positions"]), inputs["_positions"], cell=inputs["_cell"], pbc=True)
        if "frame" in inputs:
            return Siesta(atoms, PSEUDOPOTENTIALS, temperature_k=1000, **LABELS[inputs["set"]])
        kelvin, seed = inputs["temperature_k"], inputs["seed"]
        bath = ["all nve", f"all langevin {kelvin} {kelvin} 0.1 {seed} zero yes"]
        stages = [Stage(bath, 0.5), Stage(bath, 1, sample_fs=500)]
        return Lammps(atoms, AIREBO, 0.5, stages, prepare=[f"velocity all create {kelvin} {seed} mom yes"])

    def then(self, run: Run) -> Iterator[Job]:
        """Every frame is labelled."""
        if run.role == "md" and run.folder:
            for number, positions in enumerate(Trajectory.read(run.folder).positions):
                yield Job(run.inputs | {"frame": number, "_positions": positions}, run.inputs["set"])
