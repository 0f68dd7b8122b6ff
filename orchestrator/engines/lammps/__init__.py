"""LAMMPS: a `Lammps` calculation and its `Trajectory`, or a user's own `LammpsScript` and its `ScriptRun`."""

from orchestrator.engines.lammps.inputs import AIREBO, Lammps, Potential, Stage
from orchestrator.engines.lammps.outputs import Trajectory
from orchestrator.engines.lammps.script.calculation import LammpsScript
from orchestrator.engines.lammps.script.finished import ScriptRun

__all__ = ["AIREBO", "Lammps", "LammpsScript", "Potential", "ScriptRun", "Stage", "Trajectory"]
