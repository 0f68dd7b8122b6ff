"""The custodian jobs that run SIESTA."""

from __future__ import annotations

import glob
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from orchestrator.engines.calculation import Attempt
from orchestrator.engines.siesta import density, needs, physics, quantities, refusals, structure
from orchestrator.engines.siesta.base import INPUT, MIXER, SiestaCalculation
from orchestrator.engines.siesta.handlers import HANDLERS, GammaByAccident
from orchestrator.engines.siesta.inputs import Siesta
from orchestrator.engines.siesta.outputs import read_run
from orchestrator.engines.siesta.own_input import SiestaInput
from orchestrator.engines.siesta.validators import VALIDATORS
from orchestrator.engines.supervision import OUTPUT, EngineJob, Handler
from orchestrator.errors import CalculationError

C = TypeVar("C", bound=SiestaCalculation)
EARLIER_OUTPUT = "earlier-steps.txt"
_GEOMETRY = ("XV", "ZM", *needs.MD_RESTARTS, "ANI", "MD", "MDE", "MDX", "MD_CAR")
"""Where the atoms are, and the histories that SIESTA appends to."""


class SiestaJob(EngineJob[C]):
    """Controls: fdf `options`, our mixer's `weight`, `first_weight` and `history`, `ranks`, `cold`, the next `step`."""

    handlers: ClassVar[Sequence[type[Handler[Any]]]] = HANDLERS
    environment = {  # noqa: RUF012
        # SIESTA frees and reallocates its grids at every step. Keeping the memory saves the page faults.
        "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=4000000000",
        # Monitors read the SCF steps as they happen.
        "GFORTRAN_UNBUFFERED_PRECONNECTED": "y",
    }

    def __init__(self, calculation: C, attempt: Attempt) -> None:
        super().__init__(calculation, attempt, {"options": {}})
        self.label, self.motion = physics.label(calculation.deck), physics.motion(calculation.deck)
        self.density = self.file("DM")
        self._geometry = [*(f"{glob.escape(self.label)}.{suffix}" for suffix in _GEOMETRY), OUTPUT, EARLIER_OUTPUT]
        moving = self.motion in ("relaxation", "dynamics")
        self.carried = [glob.escape(self.density.name), *(self._geometry if moving else ())]

    def file(self, suffix: str) -> Path:
        """One of those that SIESTA names after the system's label."""
        return self.folder / f"{self.label}.{suffix}"

    def checkpoint(self) -> int | None:
        """When the density matrix was last written in full. The geometry that it belongs to was written before."""
        return self.density.stat().st_mtime_ns if density.is_whole(self.density) else None

    def forget_density(self) -> None:
        """Have the next SCF start as the first one did."""
        self.density.unlink(missing_ok=True)

    def guess_density(self) -> None:
        """Write a better start than neutral atoms, if there is one."""

    def write_inputs(self) -> list[str]:
        """Go on from the geometry and density of an earlier run, as far as they are whole."""
        options = self._going_on()
        if options is None:
            for path in [*self.files(self._geometry), self.file("FC"), self.file("FCC")]:
                path.unlink(missing_ok=True)
        # A density from the middle of a path is no start for its beginning.
        if self.checkpoint() is None or (options is None and self.motion != "none"):
            self.forget_density()
        saved, options = self.density.exists(), options or {}
        for name, source in self.calculation.staged().items():
            if any((self.folder / name).match(pattern) for pattern in self.carried) and (self.folder / name).exists():
                continue
            if isinstance(source, str):
                (self.folder / name).write_text(source)
            else:
                self.stage(source, name)
        if not self.density.exists() and not self.controls.get("cold"):
            self.guess_density()
            saved = self.density.exists()
        if saved:
            options["DM.UseSaveDM"] = "true"
            if self.calculation.deck.find("File.DM.Init"):
                options["File.DM.Init"] = self.density.name
        text = self.calculation.input_text(self.controls | {"options": self.controls["options"] | options})
        (self.folder / INPUT).write_text(text, "latin-1", "replace")
        return [INPUT]

    def _going_on(self) -> dict[str, object] | None:
        """The options that take up a relaxation or MD where it stopped, or None if it must start from its input."""
        rows = quantities.read_text(self.file("XV")).split("\n") if self.file("XV").is_file() else []
        whole = len(rows) > 5 and rows[3].strip() == str(len(rows) - 5) and not rows[-1]
        output = self.output() if (self.folder / OUTPUT).exists() else ""
        if begun := list(re.finditer(r"Begin .*(?:move|step) = *(\d+)", output)):
            # The geometry of the next step is saved right after the temperature of this one is printed.
            self.controls["step"] = int(begun[-1][1]) + ("Temp_ion" in output[begun[-1].end() :])
        step, steps = self.controls.pop("step", None), physics.time_steps(self.calculation.deck)
        if not whole or step is None or not (self.motion == "relaxation" or step in steps[1:]):
            return None
        if self.motion not in ("relaxation", "dynamics"):
            return None
        self.controls["step"] = step
        self.save_state()
        if begun:
            with (self.folder / EARLIER_OUTPUT).open("a") as earlier:
                earlier.write(output[begun[0].start() :])
        options: dict[str, object] = {"MD.UseSaveXV": "true", "MD.UseSaveZM": "true", "MD.UseSaveCG": "false"}
        if self.motion == "dynamics":
            options |= {"MD.InitialTimeStep": step, "MD.FinalTimeStep": steps[-1]}
        return options

    def error(self) -> str | None:
        """The lines before "Stopping Program"."""
        return quantities.error_lines(self.output())

    def finish(self) -> dict[str, Any]:
        """Run to the end, and give the result."""
        self.supervise(self.handlers, VALIDATORS)
        return self.result()

    def result(self) -> dict[str, Any]:
        """Forces are in eV/Å, the stress in eV/Å³ and the structure in Å, all without ghost atoms."""
        run, output = read_run(self.folder / OUTPUT), self.output()
        fields = ("energy_ev", "gap_ev", "max_force_ev_per_angstrom", "moment_bohr", "fermi_ev", "levels_ev")
        result = {name: getattr(run, name) for name in fields} | {"scf_steps": run.scf_steps}
        result["kpoints"] = int(quantities.stated("siesta: k-grid: Number of k-points", output) or 1)
        stress, forces = quantities.stress(output), quantities.forces(self.file("FA"))
        if not self.calculation.deck.flag("Compute.Forces", default=True):
            stress = forces = result["max_force_ev_per_angstrom"] = None
        result["stress"] = None if stress is None else stress.tolist()
        if read := quantities.structure(self.file("STRUCT_OUT")):
            atoms, real = read
            result["formula"] = atoms.get_chemical_formula()
            result["forces"] = None if forces is None else forces[real].tolist()
            result["structure"] = {
                "numbers": atoms.numbers.tolist(),
                "positions": atoms.positions.round(8).tolist(),
                "cell": atoms.cell.array.tolist(),
                "pbc": [bool(structure.periodic_axes(atoms).any())] * 3,
            }
        return result


class GeneratedJob(SiestaJob[Siesta]):
    """The job of a `Siesta` calculation, which mixes in our way unless the options have one of their own."""

    scratch = ("*.ion", "*.ion.*", "*.DM", "*.ORB_INDX", "*.BONDS*", "*.alloc", "*.bib", "*BASIS*ENTHALPY", "fdf*.log")

    def __init__(self, calculation: Siesta, attempt: Attempt) -> None:
        super().__init__(calculation, attempt)
        if not calculation.deck.starting(*MIXER):
            self.controls.update(weight=0.3, first_weight=0.1, history=20)

    def guess_density(self) -> None:
        """The calculation's own guess has no spin, and its orbitals are those of the calculation's own basis."""
        if self.calculation.start and physics.spin_components(self.calculation.deck) == 1:
            start = self.calculation.start()
            density.Density.diagonal(start.occupations).write(self.density)
            self.controls["first_weight"] = min(self.controls.get("first_weight", 1), start.first_weight)

    def unwanted(self) -> Iterable[Path]:
        """A run for the levels alone keeps no more than them."""
        if not self.calculation.skips_forces or self.calculation.options:
            return super().unwanted()
        kept = {INPUT, OUTPUT, "corrections.json", self.file("EIG").name, self.file("XV").name}
        return [path for path in self.folder.iterdir() if path.name not in kept]

    def result(self) -> dict[str, Any]:
        """Without forces, only what the levels give."""
        if not self.calculation.skips_forces:
            return super().result()
        if (run := read_run(self.folder / OUTPUT)).gap_ev is None:
            raise CalculationError("missing levels", "the run has no empty level; raise NumberOfEigenStates")
        formula = self.calculation.atoms.get_chemical_formula()
        return {"formula": formula, "gap_ev": run.gap_ev, "levels_ev": run.levels_ev, "scf_steps": run.scf_steps}


class OwnInputJob(SiestaJob[SiestaInput]):
    """The job of a user's own input. All that SIESTA writes is kept."""

    handlers = (GammaByAccident, *HANDLERS)

    def result(self) -> dict[str, Any]:
        """Raises CalculationError if SIESTA took no notice of a varied key."""
        if unread := refusals.unread(self.calculation.chosen(), self.folder):
            raise CalculationError("unused key", refusals.never_read(unread))
        return super().result()
