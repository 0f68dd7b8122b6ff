"""The custodian job that runs SIESTA, and takes a stopped run up again."""

import glob
import re
from pathlib import Path
from typing import Any

from orchestrator.engines.calculation import Attempt
from orchestrator.engines.siesta import density, guide, needs, physics, quantities, structure
from orchestrator.engines.siesta.base import SiestaCalculation
from orchestrator.engines.siesta.needs import INPUT
from orchestrator.engines.siesta.outputs import read_run
from orchestrator.engines.supervision import OUTPUT, EngineJob

_RESUMABLE = ("relaxation", "dynamics")
EARLIER_OUTPUT = "earlier-steps.txt"
_GEOMETRY = ("XV", "ZM", *needs.MD_RESTARTS, "ANI", "MD", "MDE", "MDX", "MD_CAR")
"""Where the atoms are, and the histories that SIESTA appends to."""


class SiestaJob(EngineJob[SiestaCalculation]):
    """Controls: fdf `options`, our mixer's `weight`, `first_weight` and `history`, `ranks`, `cold`, the next `step`."""

    environment = {  # noqa: RUF012
        # SIESTA frees and reallocates its grids at every step. Keeping the memory saves the page faults.
        "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=4000000000",
        # Monitors read the SCF steps as they happen.
        "GFORTRAN_UNBUFFERED_PRECONNECTED": "y",
    }

    def __init__(self, calculation: SiestaCalculation, attempt: Attempt) -> None:
        super().__init__(calculation, attempt, {"options": {}})
        self.label, self.motion = physics.label(calculation.deck), physics.motion(calculation.deck)
        self.density = self.file("DM")
        self.guessed = False
        """Whether the run in hand started from a density of `guess_density`."""
        self._geometry = [*(f"{glob.escape(self.label)}.{suffix}" for suffix in _GEOMETRY), OUTPUT, EARLIER_OUTPUT]
        self.carried = [glob.escape(self.density.name), *(self._geometry if self.motion in _RESUMABLE else ())]

    def file(self, suffix: str) -> Path:
        """One of those that SIESTA names after the system's label."""
        return self.folder / f"{self.label}.{suffix}"

    def checkpoint(self) -> tuple[int, int] | None:
        """When the density matrix was last written in full, and how many geometries have been saved.

        SIESTA does not write the density of an SCF's last step, so a geometry that needs only one writes none.
        """
        if not density.is_whole(self.density):
            return None
        return self.density.stat().st_mtime_ns, self.output().count("new_DM") if self.motion in _RESUMABLE else 0

    def forget_density(self) -> None:
        """Have the next SCF start as the first one did."""
        self.density.unlink(missing_ok=True)

    def guess_density(self) -> dict[str, object]:
        """Write a better start than neutral atoms, if there is one, and give any options that go with it."""
        return {}

    def write_inputs(self) -> list[str]:
        """Go on from the geometry and density of an earlier run, as far as they are whole."""
        options = self._going_on()
        if options is None:
            for path in [*self.files(self._geometry), self.file("FC"), self.file("FCC")]:
                path.unlink(missing_ok=True)
        # A density from the middle of a path is no start for its beginning.
        if not density.is_whole(self.density) or (options is None and self.motion != "none"):
            self.forget_density()
        saved, options = self.density.exists(), options or {}
        for name, source in self.calculation.staged().items():
            if any((self.folder / name).match(pattern) for pattern in self.carried) and (self.folder / name).exists():
                continue
            if isinstance(source, str):
                (self.folder / name).write_text(source)
            else:
                self.stage(source, name)
        self.guessed, self.answer = False, None
        if not self.density.exists() and not self.controls.get("cold"):
            options |= self.guess_density()
            saved = self.guessed = self.density.exists()
        if saved:
            options["DM.UseSaveDM"] = "true"
            if self.calculation.deck.find("File.DM.Init"):
                options["File.DM.Init"] = self.density.name
        own = {"options": self.controls["options"] | options, "linear_steps": guide.STEPS if self.answer else 0}
        text = self.calculation.input_text(self.controls | own)
        (self.folder / INPUT).write_text(text, "utf-8", "surrogateescape")
        return [INPUT]

    def _going_on(self) -> dict[str, object] | None:
        """The options that take up a relaxation or MD where it stopped, or None if it must start from its input."""
        if self.motion not in _RESUMABLE:
            return None
        step, steps = self.controls.get("step"), physics.time_steps(self.calculation.deck)
        output = self.output() if (self.folder / OUTPUT).exists() else ""
        if begun := list(re.finditer(r"Begin .*(?:move|step) = *(\d+)", output)):
            # The geometry of the next step is saved right after the temperature of this one is printed.
            step = int(begun[-1][1]) + int("Temp_ion" in output[begun[-1].end() :])
        rows = quantities.read_text(self.file("XV")).split("\n") if self.file("XV").is_file() else []
        whole = len(rows) > 5 and rows[3].strip() == str(len(rows) - 5) and not rows[-1]
        if not whole or (self.motion == "dynamics" and step not in steps[1:]):
            step = None
        self.controls["step"] = step
        self.save_state()
        if step is None:
            return None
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

    def result(self) -> dict[str, Any]:
        """Forces are in eV/Å, the stress in eV/Å³ and the structure in Å, all without ghost atoms."""
        run, output = read_run(self.folder / OUTPUT), self.output()
        fields = ("energy_ev", "gap_ev", "max_force_ev_per_angstrom", "moment_bohr", "fermi_ev", "levels_ev")
        result = {name: getattr(run, name) for name in fields} | {"scf_steps": run.scf_steps}
        result["free_energy_ev"] = quantities.free_energy_ev(output)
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
