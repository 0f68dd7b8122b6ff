"""The job of an input that hexworks wrote."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from orchestrator.engines.calculation import Attempt
from orchestrator.engines.siesta import guide, physics
from orchestrator.engines.siesta.base import SiestaCalculation
from orchestrator.engines.siesta.density import Density, Start
from orchestrator.engines.siesta.handlers import HANDLERS
from orchestrator.engines.siesta.job import SiestaJob
from orchestrator.engines.siesta.needs import INPUT
from orchestrator.engines.siesta.validators import VALIDATORS
from orchestrator.engines.supervision import OUTPUT
from orchestrator.errors import CalculationError


class GeneratedJob(SiestaJob):
    """It mixes in our way, unless the options have a mixer of their own."""

    scratch = (
        *("*.ion", "*.ion.*", "*.DM", "WFS.nc", "*.ORB_INDX"),
        *("*.BONDS*", "*.alloc", "*.bib", "*BASIS*ENTHALPY", "fdf*.log"),
    )

    def __init__(
        self, calculation: SiestaCalculation, attempt: Attempt, start: Callable[[], Start] | None, levels_only: bool
    ) -> None:
        super().__init__(calculation, attempt)
        self.start, self.levels_only = start, levels_only
        if not calculation.deck.starting(*physics.MIXER):
            self.controls.update(weight=0.3, first_weight=0.1, history=20)

    def guess_density(self) -> dict[str, object]:
        """A `Start` has no spin, and would decide the magnetic state."""
        if not self.start or physics.spin_components(self.calculation.deck) > 1:
            return {}
        start = self.start()
        Density.of(start.density).write(self.density)
        if "weight" in self.controls:
            self.controls["weight"] = min(self.controls["weight"], start.weight)
            self.controls["first_weight"] = min(self.controls["first_weight"], start.first_weight)
        if not start.response or not self._can_be_guided():
            return dict(start.options)
        self.answer = guide.Guide(self.folder, start.response, self.controls["first_weight"]).answer
        return {**start.options, **guide.OPTIONS}

    def _can_be_guided(self) -> bool:
        """A first try at one geometry, on one rank, with no option of the user's that the guide could upset."""
        attempt, calculation = self.attempt, self.calculation
        is_plain = self.motion == "none" and attempt.ranks == 1 and not attempt.corrections and not calculation.chosen()
        return is_plain and all(each in calculation.describe(attempt.site) for each in guide.NEEDS)

    def unwanted(self) -> Iterable[Path]:
        """A run for the levels keeps no more than them, unless options may have asked for other files."""
        if not self.levels_only or self.calculation.chosen():
            return [*super().unwanted(), *self.files(guide.FILES if self.answer else ())]
        kept = {INPUT, OUTPUT, "corrections.json", self.file("EIG").name, self.file("XV").name}
        return [path for path in self.folder.iterdir() if path.name not in kept]

    def finish(self) -> dict[str, Any]:
        """Run to the end, and give the result."""
        self.supervise(HANDLERS, VALIDATORS)
        result = self.result()
        if not self.levels_only:
            return result
        if result["gap_ev"] is None:
            raise CalculationError("missing levels", "the run has no empty level; raise NumberOfEigenStates")
        atoms = self.calculation.structure()
        levels = {key: result[key] for key in ("gap_ev", "levels_ev", "scf_steps")}
        return {"formula": atoms and atoms.get_chemical_formula(), **levels}
