"""What a SIESTA calculation is, whether hexworks writes its input or the user does."""

import re
from abc import abstractmethod
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
lazy from ase import Atoms
lazy from ase.calculators.singlepoint import SinglePointCalculator

from orchestrator.engines.calculation import ExternalCalculation
from orchestrator.engines.siesta import physics, trial
from orchestrator.formats.fdf.deck import Deck
from orchestrator.host.site import Site

OLDEST = "5.0"


class SiestaCalculation(ExternalCalculation):
    """An input, the files that it reads, and the result that they give."""

    engine = "siesta"
    default_command = "siesta"
    version_option = "--version"
    version_pattern = r"(?:Siesta )?Version *: *(\S+)"
    serial_pattern = r"Parallelisations *:(?!.*MPI)"
    patience: ClassVar[int]
    """SCF steps within which the residual must halve."""

    @classmethod
    def too_old(cls, version: str) -> str | None:
        """Before 5.0 it lacks the MRRR solver by default, and builds another basis from the same input."""
        is_older = re.match(r"(?:siesta[-_]|v|MaX-)?[1-4]\.\d", version, re.IGNORECASE)
        return f"SIESTA {version}, and the oldest that works is {OLDEST}" if is_older else None

    @property
    @abstractmethod
    def deck(self) -> Deck:
        """The input. It finds all its files in the run's folder. Raises InputError if there can be none."""

    @abstractmethod
    def staged(self) -> Mapping[str, Path | str]:
        """The other files of the run's folder, by name: where each is now, or its text."""

    def chosen(self) -> Collection[str]:
        """The options that were set for this calculation, and that SIESTA must therefore read."""
        return ()

    def typed(self) -> Collection[str]:
        """The options that a person wrote, and that SIESTA may therefore stumble over."""
        return self.chosen()

    def input_text(self, controls: Mapping[str, Any]) -> str:
        """The input with a job's numerical choices: fdf `options`, and our mixer if there is a `weight`.

        Pulay's method begins after `linear_steps`, with their history.
        """
        deck = self.deck
        if "weight" in controls:
            weight, first = controls["weight"], min(controls["weight"], controls["first_weight"])
            mixer = ["method pulay", f"history {controls['history']}", f"weight {weight:.5f}"]
            blocks = {"SCF.Mixers": ["main"], "SCF.Mixer.main": [*mixer, f"weight.linear {first:.5f}"]}
            if steps := controls.get("linear_steps"):
                linear = ["method linear", f"history {controls['history']}", f"weight {first:.5f}"]
                blocks["SCF.Mixers"].insert(0, "first")
                blocks["SCF.Mixer.first"] = [*linear, f"iterations {steps}", "next main"]
            deck = deck.without(deck.starting(*physics.MIXER)).overridden(blocks)
        return deck.overridden(controls["options"]).text()

    def settings(self) -> dict[str, Any]:
        """As the input has them, in the form that `read_run` gives for a run made elsewhere."""
        return physics.settings(self.deck)

    def check(self, site: Site) -> None:
        """Start SIESTA on the input, for a few seconds at most."""
        trial.check(self.command(site, 1), self.deck, self.staged(), self.typed(), self.chosen())

    def final_structure(self, result: dict[str, Any]) -> Atoms | None:
        """With its energy, forces, stress and moment, where ASE looks for them."""
        first = self.structure()
        if not (last := result.get("structure")):
            return first
        atoms = Atoms(**last)
        if first is not None and np.array_equal(first.numbers, atoms.numbers):
            atoms = first.copy()  # Its masses, moments and constraints go on to any later step.
            atoms.arrays.pop("momenta", None)
            atoms.cell, atoms.positions, atoms.pbc = last["cell"], last["positions"], first.pbc | last["pbc"]
        names = {"energy": "energy_ev", "forces": "forces", "stress": "stress", "magmom": "moment_bohr"}
        names["free_energy"] = "free_energy_ev"
        atoms.calc = SinglePointCalculator(atoms, **{name: result.get(key) for name, key in names.items()})
        return atoms
