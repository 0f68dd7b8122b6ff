"""Molecular dynamics of ASE atoms, in stages. custodian is imported only to run it, since planning does not need it."""

import re
from typing import Any

from orchestrator.engines.calculation import Attempt
from orchestrator.engines.lammps.dynamics import Dynamics
from orchestrator.engines.lammps.outputs import reported_values
from orchestrator.errors import InputError
from orchestrator.host.site import Site
lazy from orchestrator.engines.lammps import handlers, job, trial
lazy from orchestrator.engines.lammps.handlers import HANDLERS
lazy from orchestrator.engines.lammps.job import LammpsJob
lazy from orchestrator.engines.lammps.validators import VALIDATORS


class Lammps(Dynamics):
    """Dynamics of `atoms`, with their masses, velocities and FixAtoms. `Dynamics` describes the arguments."""

    def check(self, site: Site) -> None:
        """Have LAMMPS read the input, with its runs skipped. Failures that a correction can mend do not count."""
        error = trial.refusal(lambda attempt: job.LammpsJob(self, attempt), site, has_one_way=True)
        if error and not re.search(f"{handlers.UNSTABLE}|{handlers.OVERFLOW}", error):
            raise InputError(f"LAMMPS refuses the calculation:\n{error}")

    def run(self, attempt: Attempt) -> dict[str, Any]:
        """The result holds the stages' reports, the time step used and any atoms taken out."""
        job = LammpsJob(self, attempt)
        job.supervise(HANDLERS, VALIDATORS)
        return {
            "atoms": len(self.atoms) - len(job.controls["removed_atoms"]),
            "timestep_fs": job.controls["timestep_fs"],
            "removed_atoms": job.controls["removed_atoms"],
            **reported_values(job.folder),
        }
