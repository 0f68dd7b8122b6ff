"""One LAMMPS run that gives the energies and forces of any number of structures."""

import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from ase import Atoms
from numpy.typing import NDArray

from orchestrator.engines.lammps import Lammps, thermo
from orchestrator.errors import WorkError
from orchestrator.formats.frames import binary_frames
from orchestrator.host.process import last_lines
from orchestrator.host.site import Site
from orchestrator.host.workspace import Workspace
from orchestrator.models import Model
from workflows.potential import fitted, scripts
from workflows.potential.dynamics import KNOWN

_ENERGY_FOR_FORCE_ANGSTROM = 0.02
"""Fits err by about this many eV/atom in the energy for each eV/Å in the forces."""


@dataclass(frozen=True)
class Answer:
    """For one structure."""

    energy_ev: float
    forces: NDArray[np.float64]
    doubts: NDArray[np.float64]
    """About each atom's force or energy, in units of the typical error of a training force."""

    def objection(self) -> str | None:
        """Why it cannot be trusted."""
        if (worst := self.doubts.max()) <= KNOWN:
            return None
        return (
            f"the surroundings of atom {self.doubts.argmax() + 1} are far outside what the potential knows (its "
            f"doubt is {worst:.0f}, and the limit {KNOWN:g}). Add such structures to a potential campaign"
        )


def _frame(step: int, atoms: Atoms, elements: Sequence[str]) -> str:
    """In LAMMPS's dump format, whose bounds take in the cell's tilts."""
    (x, _, _), (xy, y, _), (xz, yz, z) = atoms.cell.array.tolist()
    corners = (0, xy, xz, xy + xz)
    bounds = [(min(corners), x + max(corners), xy), (min(0, yz), y + max(0, yz), xz), (0, z, yz)]
    lines = ["ITEM: TIMESTEP", step, "ITEM: NUMBER OF ATOMS", len(atoms), "ITEM: BOX BOUNDS xy xz yz pp pp pp"]
    lines += [*(" ".join(map(str, each)) for each in bounds), "ITEM: ATOMS id type x y z"]
    rows = zip(atoms.symbols, atoms.get_positions(wrap=True).tolist(), strict=True)
    lines += [f"{n} {elements.index(symbol) + 1} {a} {b} {c}" for n, (symbol, (a, b, c)) in enumerate(rows, 1)]
    return "\n".join(map(str, [*lines, ""]))


def evaluate(model: Model, structures: Sequence[Atoms]) -> list[Answer]:
    """Their cells are as `structures.in_box` makes them."""
    if not structures:
        return []
    elements, workspace = model.card["range"]["elements"], Workspace.nearest()
    command = Lammps.command(workspace.site if workspace else Site.model_construct(), 1)
    with tempfile.TemporaryDirectory(prefix="hexworks-") as name:
        fitted.unpack(model, folder := Path(name))
        with (folder / "frames.dump").open("w") as file:
            file.writelines(_frame(step, atoms, elements) for step, atoms in enumerate(structures))
        (folder / "in.lammps").write_text(scripts.evaluation(elements))
        words = [*command, "-in", "in.lammps", "-screen", "none", "-nocite"]
        if subprocess.run(words, cwd=folder, stdin=subprocess.DEVNULL, check=False).returncode:
            raise WorkError(f"LAMMPS failed on the potential. It said:\n{last_lines(folder / 'log.lammps')}")
        energies = np.transpose([table["PotEng"] for table in thermo.read_log(folder / "log.lammps")])
        dumps = [binary_frames(folder / f"{each}.bin") for each in (scripts.POTENTIAL, *scripts.DOUBTS)]
        answers = []
        for (energy, *shifts), *frames in zip(energies, *dumps, strict=True):
            forces, *changes = (frame.column("fx", "fy", "fz") for frame in frames)
            doubts = np.sqrt(np.mean(np.square(changes), axis=0)).max(axis=1)
            # In a perfect lattice all forces vanish, however strange it is, so the energy must tell.
            shared = np.sqrt(np.mean(np.square(shifts))) / len(forces) / _ENERGY_FOR_FORCE_ANGSTROM
            answers.append(Answer(float(energy), forces, np.maximum(doubts, shared)))
        return answers
