"""The LAMMPS failures that can be corrected."""

import re
from typing import Any

import numpy as np
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components
lazy from scipy.spatial import KDTree

from orchestrator.engines.correction import Handler, Stalled, was_killed
from orchestrator.engines.lammps.job import LammpsJob
from orchestrator.engines.lammps.outputs import frames_are_whole, highest_temperature
from orchestrator.engines.supervision import EngineJob
from orchestrator.errors import InterruptionError
from orchestrator.formats.frames import text_frames

UNSTABLE = "Lost atoms|Non-numeric|Out of range|Too many neighbor bins|Domain too large|unstable"
OVERFLOW = "Neighbor list overflow"
_MAX_HALVINGS = 3


class BlowUp(Handler[LammpsJob]):
    """Atoms are lost, or the temperature runs away: the time step is too long for this structure."""

    cause = "blow-up"
    is_monitor = True

    def found(self) -> str | None:
        """LAMMPS can run on, and exit 0, at any temperature."""
        if (error := self.job.error()) and re.search(UNSTABLE, error):
            return error
        hottest = highest_temperature(self.job.output())
        return f"the temperature reached {hottest:.3g} K" if hottest > self.job.calculation.max_temperature_k else None

    def fix(self) -> str | None:
        """Halve the step. Durations and sampling times stay as they were."""
        controls = self.job.controls
        if controls["timestep_fs"] <= self.job.calculation.timestep_fs / 2**_MAX_HALVINGS:
            return None
        controls["timestep_fs"] /= 2
        self.job.start_over()
        return f"started again with a time step of {controls['timestep_fs']:g} fs"


class NeighbourOverflow(Handler[EngineJob[Any]]):
    """An atom has more neighbours than its list holds."""

    cause = "neighbour overflow"

    def found(self) -> str | None:
        """LAMMPS says so."""
        error = self.job.error()
        return error if error and OVERFLOW in error else None

    def fix(self) -> str:
        """LAMMPS's default is 2,000."""
        limit = self.job.controls["max_neighbours"] = 4 * self.job.controls.get("max_neighbours", 2000)
        return f"raised the limit to {limit} neighbours"


class DetachedAtoms(Handler[LammpsJob]):
    """Atoms have come off the structure, as one does between neighbouring vacancies."""

    cause = "detached atoms"
    is_monitor = True
    _checked: int | None = None

    def found(self) -> str | None:
        """Looks at each new snapshot for atoms that no chain of bonds ties to the largest piece."""
        calculation, path = self.job.calculation, self.job.folder / "snapshot.dump"
        if calculation.bond_cutoff is None or not path.exists() or path.stat().st_mtime_ns == self._checked:
            return None
        self._checked = path.stat().st_mtime_ns
        frame = next(text_frames(path))
        table = frame.column("id", *"xyz")
        # Each atom within the cutoff of a periodic face has an image beyond the opposite one.
        inverse = np.linalg.inv(frame.cell)
        fractions, owners = (table[:, 1:] - frame.origin) @ inverse, np.arange(len(table))
        for axis in np.flatnonzero(frame.periodic):
            fractions[:, axis] %= 1
            near = fractions[:, axis] < calculation.bond_cutoff * np.linalg.norm(inverse[:, axis])
            fractions = np.vstack([fractions, fractions[near] + np.eye(3)[axis]])
            owners = np.append(owners, owners[near])
        pairs = owners[KDTree(fractions @ frame.cell).query_pairs(calculation.bond_cutoff, output_type="ndarray")]
        bonds = coo_array((np.ones(len(pairs)), pairs.T), shape=(len(table), len(table)))
        piece = connected_components(bonds, directed=False)[1]
        loose = table[piece != np.bincount(piece).argmax(), 0].astype(int) - 1
        self._loose = [index for index in loose.tolist() if calculation.mobile[index]]
        return f"{len(self._loose)} of {len(table)} atoms came off" if self._loose else None

    def fix(self) -> str | None:
        """They would have left anyway. More than 2% of the atoms is a structure falling apart."""
        removed = self.job.controls["removed_atoms"] = sorted(self.job.controls["removed_atoms"] + self._loose)
        if len(removed) > max(2, 0.02 * len(self.job.calculation.atoms)):
            return None
        self.job.start_over()
        return f"started again without the atoms at indices {self._loose}"


class BadCheckpoint(Handler[LammpsJob]):
    """A node crashed before its restart file or its last frames had reached the disk."""

    cause = "bad checkpoint"

    def found(self) -> str | None:
        """A resumed run that cannot start, or that ends without all of its frames."""
        if "read_restart" not in (self.job.folder / "in.lammps").read_text():
            return None
        if "Step" not in (output := self.job.output()):
            return self.job.message()
        return "frames are missing" if "\nFinished\n" in output and not frames_are_whole(self.job.folder) else None

    def fix(self) -> str:
        """There is no older checkpoint."""
        self.job.start_over()
        return "started again from the beginning"


class Killed(Handler[EngineJob[Any]]):
    """Something on the machine killed LAMMPS. The job goes back to the queue, with its checkpoint."""

    cause = "killed"

    def found(self) -> str | None:
        """By SIGKILL."""
        return "LAMMPS was killed" if was_killed(self.job) else None

    def fix(self) -> str:
        """This is the machine's failure, so it is no correction."""
        raise InterruptionError("LAMMPS was killed", planned=False)


HANDLERS = (Killed, BlowUp, NeighbourOverflow, DetachedAtoms, BadCheckpoint, Stalled)
