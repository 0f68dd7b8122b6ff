"""The custodian job that runs LAMMPS."""

import json
import os
import re
from collections.abc import Iterable

import numpy as np

from orchestrator.engines.calculation import Attempt
from orchestrator.engines.lammps import datafile, inputs, outputs
from orchestrator.engines.lammps.dynamics import Dynamics
from orchestrator.engines.lammps.language import UNKNOWN, as_glob
from orchestrator.engines.supervision import EngineJob


def _patterns(names: Iterable[str]) -> list[str]:
    return [as_glob(re.sub(r"\$(\{.*?\}|\(.*\)|.)", UNKNOWN, name)) for name in set(names) - {os.devnull}]


class LammpsJob(EngineJob[Dynamics]):
    """Controls: `timestep_fs`, `removed_atoms`, and `max_neighbours` once it has been raised."""

    scratch = ("checkpoint.*", "frames.*.bin", "snapshot.dump", outputs.EXPECTED)

    def __init__(self, calculation: Dynamics, attempt: Attempt) -> None:
        super().__init__(calculation, attempt, {"timestep_fs": calculation.timestep_fs, "removed_atoms": []})
        # The checkpoint is copied first, so the files that follow reach at least as far.
        self.carried = ("checkpoint.*", "frames.*.bin", "values.txt", *_patterns(calculation.writes))

    def checkpoint(self) -> int | None:
        """The step of the latest restart file."""
        return max((int(path.suffix[1:]) for path in self.folder.glob("checkpoint.*")), default=None)

    def write_inputs(self) -> list[str]:
        """A site's potential is copied in, so that no user's path enters the script."""
        calculation = self.calculation
        for path in filter(None, [calculation.potential_file(self.attempt.site), *calculation.potential.files]):
            self.stage(path, path.name)
        self._drop_unfinished_files()
        (self.folder / "snapshot.dump").unlink(missing_ok=True)
        (self.folder / "structure.data").write_text(inputs.data_file(calculation))
        script = inputs.script(
            calculation, self.controls, self.checkpoint() or 0, not calculation.uses_kim(self.attempt.site)
        )
        (self.folder / "in.lammps").write_text(script)
        self._write_expected_steps()
        return ["-in", "in.lammps", "-log", "none", "-nocite", *calculation.options(self.attempt.site, "-nonbuf")]

    def _drop_unfinished_files(self) -> None:
        """Those of stages that are to run again, which might append to them."""
        step, unbroken = self.checkpoint(), inputs.unbroken_steps(self.calculation, self.controls["timestep_fs"])
        if step is None or step in unbroken:
            self.start_over()
        elif step < unbroken.start:
            for path in self.files(_patterns(name for stage in self.calculation.stages for name in stage.writes)):
                path.unlink(missing_ok=True)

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
        rotation = datafile.box(self.calculation.atoms, self.calculation.atoms.pbc)[1]
        outputs.merge_frames(self.folder, atoms, rotation)
        super().postprocess(directory)
