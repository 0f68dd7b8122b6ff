"""Why a SIESTA run that has ended may still not be a result."""

from pathlib import Path

from orchestrator.engines.correction import Check
from orchestrator.engines.siesta import quantities
from orchestrator.engines.siesta.outputs import read_run
from orchestrator.engines.supervision import OUTPUT, output_in
from orchestrator.errors import InputError


class Finished(Check):
    """The SCF did not converge, or the run did not reach its end."""

    cause = "cut off"

    def applies(self, folder: Path) -> bool:
        """True if so."""
        return quantities.why_unfinished(output_in(folder)) is not None


class Relaxed(Check):
    """A relaxation ended short of its tolerances."""

    cause = "not relaxed"

    def applies(self, folder: Path) -> bool:
        """True if so."""
        return quantities.is_relaxed(output_in(folder)) is False


class AllLevels(Check):
    """The eigenvalue file is short, or is that of another run."""

    cause = "missing levels"

    def applies(self, folder: Path) -> bool:
        """True if so."""
        try:
            read_run(folder / OUTPUT)
        except InputError:
            return True
        return False


VALIDATORS = (Finished, Relaxed, AllLevels)
