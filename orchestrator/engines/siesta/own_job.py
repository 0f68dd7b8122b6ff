"""The job of a user's own input."""

import contextlib
from pathlib import Path
from typing import Any

from orchestrator.engines.calculation import Attempt
from orchestrator.engines.siesta import density, refusals, warm
from orchestrator.engines.siesta.base import SiestaCalculation
from orchestrator.engines.siesta.handlers import HANDLERS, BadStart, GammaByAccident
from orchestrator.engines.siesta.job import SiestaJob
from orchestrator.engines.siesta.validators import VALIDATORS
from orchestrator.errors import CalculationError
from orchestrator.formats.fdf.deck import packed
from orchestrator.host.files import file_hash

_SHORT_CORE_SECONDS = 300


class OwnInputJob(SiestaJob):
    """It keeps all that SIESTA writes, and shares densities with the other points of its sweep."""

    def __init__(self, calculation: SiestaCalculation, attempt: Attempt) -> None:
        super().__init__(calculation, attempt)
        self.neighbours, staged = None, calculation.staged()
        # Whoever varies the SCF's own options wants to see what each does from the same start.
        studies_scf = any(packed(label).startswith(("scf", "dm", "mix", "maxscf")) for label in calculation.chosen())
        free = not studies_scf and self.density.name not in staged and warm.start_is_immaterial(calculation.deck)
        if attempt.shared and free:
            files = [f"{name} {file_hash(path)}" for name, path in sorted(staged.items()) if isinstance(path, Path)]
            self.neighbours = warm.Neighbours(attempt.shared / "siesta", calculation.deck, files)

    def guess_density(self) -> dict[str, object]:
        """A job that has needed a correction starts as it would by hand."""
        calculation = self.calculation
        if not self.neighbours or self.attempt.corrections:
            return {}
        if guess := self.neighbours.guess():
            guess.write(self.density)
            return warm.finishing_options(calculation.deck)
        # The first points of a sweep gain from the same options. But with them a run saves nothing until its end, so
        # a long one goes without, and so does one that was stopped before.
        first_try = not self.controls.get("tried")
        self.controls["tried"] = True
        self.save_state()
        if calculation.chosen() and first_try and calculation.estimate().core_seconds < _SHORT_CORE_SECONDS:
            return warm.finishing_options(calculation.deck)
        return {}

    def finish(self) -> dict[str, Any]:
        """Run to the end, and give the result, unless SIESTA took no notice of a varied key."""
        self.supervise((GammaByAccident, *HANDLERS, BadStart), VALIDATORS)
        if unread := refusals.unread(self.calculation.chosen(), self.folder):
            raise CalculationError("unused key", refusals.never_read(unread))
        if self.neighbours and density.is_whole(self.density):
            with contextlib.suppress(OSError):  # The result is worth more than a start for others.
                self.neighbours.keep(density.Density.read(self.density))
        return self.result()
