"""What the `Lammps` class and users' scripts have in common: the program itself."""

from __future__ import annotations

from orchestrator.engines.calculation import ExternalCalculation
from orchestrator.host.site import Site

START_SECONDS = 0.15


class LammpsProgram(ExternalCalculation):
    """A calculation that LAMMPS runs."""

    engine = "lammps"
    default_command = "lmp"
    version_option = "-h"
    version_pattern = r"Massively Parallel Simulator - (.+)"

    @classmethod
    def options(cls, site: Site, *wanted: str) -> list[str]:
        """Those of the wanted command-line options that this LAMMPS has. `-nonbuf` came in September 2022."""
        return [option for option in wanted if f"\n{option} " in cls.describe(site)]
