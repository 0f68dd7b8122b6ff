"""The custodian job that runs SIESTA."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any

from orchestrator.engines.calculation import Attempt
from orchestrator.engines.siesta import inputs, outputs
from orchestrator.engines.siesta.handlers import HANDLERS
from orchestrator.engines.siesta.validators import VALIDATORS
from orchestrator.engines.supervision import EngineJob

_DENSITY = f"{inputs.LABEL}.DM"


class SiestaJob(EngineJob[inputs.Siesta]):
    """Controls: the mixer's `weight`, `first_weight` and `history`, `max_steps`, `ranks`, `cold`, fdf `options`."""

    carried = (_DENSITY,)
    kept = (f"{inputs.LABEL}.fdf", f"{inputs.LABEL}.EIG", f"{inputs.LABEL}.XV")
    environment = {  # noqa: RUF012
        # SIESTA frees and reallocates its grids at every step. Keeping the memory saves the page faults.
        "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=4000000000",
        # Monitors read the SCF steps as they happen.
        "GFORTRAN_UNBUFFERED_PRECONNECTED": "y",
    }

    def unwanted(self) -> set[Path]:
        """SIESTA writes many files that nobody asked for."""
        return set(self.folder.iterdir()) - set(self.files([*self.kept, "engine.out", "corrections.json"]))

    def checkpoint(self) -> int | None:
        """When the density matrix was last written in full."""
        path = self.folder / _DENSITY
        return path.stat().st_mtime_ns if outputs.density_is_whole(path) else None

    def write_inputs(self) -> list[str]:
        """Without a whole density matrix from an earlier run, start from the calculation's guess."""
        for path in self.calculation.pseudopotential_files():
            shutil.copyfile(path, self.folder / path.name)
        if self.checkpoint() is None:
            self.start_over()
            if self.calculation.start and not self.controls.get("cold"):
                start = self.calculation.start()
                inputs.write_diagonal_density(self.folder / _DENSITY, start.occupations)
                self.controls["first_weight"] = min(self.controls["first_weight"], start.first_weight)
        (self.folder / f"{inputs.LABEL}.fdf").write_text(inputs.fdf(self.calculation, self.controls))
        return [f"{inputs.LABEL}.fdf"]

    def error(self) -> str | None:
        """The lines before "Stopping Program"."""
        return outputs.error_lines(self.output())


def run(calculation: inputs.Siesta, attempt: Attempt) -> dict[str, Any]:
    """The result holds the gap, the levels around it and the number of SCF steps."""
    controls = {"weight": 0.3, "first_weight": 0.1, "history": 20, "max_steps": 100, "options": {}}
    job = SiestaJob(calculation, attempt, controls)
    job.supervise(HANDLERS, VALIDATORS)
    result = outputs.read_run(job.folder)
    return {
        "formula": calculation.atoms.get_chemical_formula(),
        "gap_ev": result.gap_ev,
        "levels_ev": result.levels_ev,
        "scf_steps": result.scf_steps,
    }
