"""Why a SIESTA run that has ended may still not be a result."""

from __future__ import annotations

from pathlib import Path

from orchestrator.engines.siesta.outputs import read_run, why_unfinished
from orchestrator.engines.supervision import Check, output_in
from orchestrator.errors import InputError


class Finished(Check):
    """The SCF did not converge, or the run did not reach its end."""

    cause = "cut off"

    def applies(self, folder: Path) -> bool:
        """True if so."""
        return why_unfinished(output_in(folder)) is not None


class AllLevels(Check):
    """The eigenvalue file is missing, short, or ends below the gap."""

    cause = "missing levels"

    def applies(self, folder: Path) -> bool:
        """True if no gap can be read."""
        try:
            read_run(folder)
        except InputError:
            return True
        return False


VALIDATORS = (Finished, AllLevels)
