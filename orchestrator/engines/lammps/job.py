"""The custodian job that runs LAMMPS."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from orchestrator.engines.calculation import Attempt
from orchestrator.engines.lammps import inputs, outputs
from orchestrator.engines.lammps.handlers import HANDLERS
from orchestrator.engines.lammps.validators import VALIDATORS
from orchestrator.engines.supervision import EngineJob


class LammpsJob(EngineJob[inputs.Lammps]):
    """Controls: `timestep_fs`, `removed_atoms`, and `max_neighbours` once it has been raised."""

    # The checkpoint is copied first, so the frames that follow reach at least as far.
    carried = ("checkpoint.*", "frames.*.bin", "values.txt")
    scratch = ("checkpoint.*", "frames.*.bin", "snapshot.dump", outputs.EXPECTED)

    def checkpoint(self) -> int | None:
        """The step of the latest restart file."""
        return max((int(path.suffix[1:]) for path in self.folder.glob("checkpoint.*")), default=None)

    def write_inputs(self) -> list[str]:
        """A site's potential is copied in, so that no user's path enters the script."""
        calculation = self.calculation
        if potential := calculation.potential_file(self.attempt.site):
            self.stage(potential, potential.name)
        (self.folder / "snapshot.dump").unlink(missing_ok=True)
        (self.folder / "structure.data").write_text(inputs.data_file(calculation))
        script = inputs.script(calculation, self.controls, self.checkpoint() or 0, potential is not None)
        (self.folder / "in.lammps").write_text(script)
        self._write_expected_steps()
        return ["-in", "in.lammps", "-log", "none", "-nocite", "-nonbuf"]

    def error(self) -> str | None:
        """The ERROR line."""
        return outputs.error_line(self.output())

    def _write_expected_steps(self) -> None:
        timestep_fs = self.controls["timestep_fs"]
        ends = inputs.stage_ends(self.calculation, timestep_fs)
        for stage, start, end in zip(self.calculation.stages, [0, *ends], ends, strict=False):
            if stage.sample_fs:
                every = round(stage.sample_fs / timestep_fs)
                (self.folder / outputs.EXPECTED).write_text(json.dumps([(start // every + 1) * every, end + 1, every]))

    def postprocess(self, directory: str = "./") -> None:
        """The trajectory takes the place of the dumps."""
        atoms = np.setdiff1d(np.flatnonzero(self.calculation.mobile), self.controls["removed_atoms"])
        outputs.merge_frames(self.folder, atoms)
        super().postprocess(directory)


def run(calculation: inputs.Lammps, attempt: Attempt) -> dict[str, Any]:
    """The result holds the stages' reports, the time step used and any atoms taken out."""
    job = LammpsJob(calculation, attempt, {"timestep_fs": calculation.timestep_fs, "removed_atoms": []})
    job.supervise(HANDLERS, VALIDATORS)
    return {
        "atoms": len(calculation.atoms) - len(job.controls["removed_atoms"]),
        "timestep_fs": job.controls["timestep_fs"],
        "removed_atoms": job.controls["removed_atoms"],
        **outputs.reported_values(job.folder),
    }
