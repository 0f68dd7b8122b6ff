"""LAMMPS: a `Lammps` calculation and its `Trajectory`, or a user's own `LammpsScript` and its `ScriptRun`."""

from orchestrator.engines.lammps.calculation import Lammps
from orchestrator.engines.lammps.dynamics import Stage
from orchestrator.engines.lammps.outputs import Trajectory
from orchestrator.engines.lammps.potentials import AIREBO, Potential
from orchestrator.engines.lammps.script.calculation import LammpsScript
from orchestrator.engines.lammps.script.finished import ScriptRun

__all__ = ["AIREBO", "Lammps", "LammpsScript", "Potential", "ScriptRun", "Stage", "Trajectory"]
