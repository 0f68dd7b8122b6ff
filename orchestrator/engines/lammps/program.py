"""What the `Lammps` class and users' scripts have in common: the program itself."""

import re
import time

from orchestrator.engines.calculation import ExternalCalculation
from orchestrator.host.site import Site

START_SECONDS = 0.15
OLDEST = "29 Sep 2021"
_DATE = "%d %b %Y"
_MICROSECONDS_PER_ATOM_STEP = {
    r"snap|mliap|pace|hdnnp": 100.0,
    r"reax|comb": 30.0,
    r"meam|bop": 10.0,
    r"rebo|/long|/msm": 4.5,
    r"eam|tersoff|sw|adp|vashishta|coul": 1.0,
    r"": 0.3,
}


def seconds_per_atom_step(pair_style: str) -> float:
    """A rough cost on one core. Plans scale it by the timings measured in the workspace."""
    return 1e-6 * next(cost for pattern, cost in _MICROSECONDS_PER_ATOM_STEP.items() if re.search(pattern, pair_style))


class LammpsProgram(ExternalCalculation):
    """A calculation that LAMMPS runs."""

    engine = "lammps"
    default_command = "lmp"
    version_option = "-h"
    version_pattern = r"Massively Parallel Simulator - (.+)"
    serial_pattern = "LAMMPS MPI STUBS"

    @classmethod
    def too_old(cls, version: str) -> str | None:
        """A version is a date, with any update after it."""
        try:
            released = time.strptime(" ".join(version.split()[:3]), _DATE)
        except ValueError:
            return None
        is_older = released < time.strptime(OLDEST, _DATE)
        return f"LAMMPS {version}, and the oldest that works is {OLDEST}" if is_older else None

    @classmethod
    def options(cls, site: Site, *wanted: str) -> list[str]:
        """Those of the wanted command-line options that this LAMMPS has. `-nonbuf` came in September 2022."""
        return [option for option in wanted if f"\n{option} " in cls.describe(site)]
