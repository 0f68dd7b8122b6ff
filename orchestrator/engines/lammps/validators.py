"""Why a LAMMPS run that has ended may still not be a result."""

from pathlib import Path

from orchestrator.engines.correction import Check
from orchestrator.engines.lammps.outputs import frames_are_whole
from orchestrator.engines.supervision import output_in


class Finished(Check):
    """The script did not reach its last line."""

    cause = "cut off"

    def applies(self, folder: Path) -> bool:
        """True if it did not."""
        return "\nFinished\n" not in output_in(folder)


class AllFrames(Check):
    """A frame is missing, or holds something that is not a number."""

    cause = "missing frames"

    def applies(self, folder: Path) -> bool:
        """True if the dumps do not join into a whole trajectory."""
        return not frames_are_whole(folder)


VALIDATORS = (Finished, AllFrames)
