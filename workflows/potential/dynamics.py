"""The LAMMPS jobs: runs that explore, try the potential or relax a structure, and what they leave."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from numpy.typing import NDArray

from orchestrator.campaign import Run
from orchestrator.engines.lammps import LammpsScript
from orchestrator.formats.frames import text_frames
from workflows.potential import scripts
from workflows.potential.structures import unpacked

DYNAMICS, RELAXATION = "in.dynamics", "in.relaxation"
KNOWN = 8.0
"""A run stops where the doubt about some force is this many times the typical error of a training force."""
FAR = 4 * KNOWN
EXPLORING_STEPS, SAMPLE_STEPS = 800, 40
FRAMES_PER_RUN = 2


def timestep_ps(atoms: Atoms) -> float:
    """1 fs for carbon, and in proportion to the period of the lightest atom."""
    return round(min(3.0, float(atoms.get_masses().min() / 12) ** 0.5), 1) / 1e3


def files(folder: Path, main: str) -> dict[str, Path]:
    """What a script reads, of a potential's folder."""
    return {name: folder / name for name in (main, scripts.POTENTIAL, *(scripts.DOUBTS if main == DYNAMICS else ()))}


def values(atoms: Atoms, kelvin: float, seed: int, steps: int, every: int, limit: float, bath: bool) -> dict[str, Any]:
    """Of the script's variables."""
    step = timestep_ps(atoms)
    damping = 100 * step if bath else 1e30
    found = {"kelvin": kelvin, "seed": seed, "every": every, "samples": max(1, steps // every), "limit": limit}
    return found | {"timestep": step, "damping": damping}


def calculation(inputs: dict[str, Any]) -> LammpsScript:
    """The potential knows no moments. They are kept in the inputs for SIESTA."""
    atoms = unpacked({**inputs["_atoms"], "magmoms": None})
    given = {key: f"{value:g}" if isinstance(value, float) else str(value) for key, value in inputs["_values"].items()}
    return LammpsScript(DYNAMICS if DYNAMICS in inputs["_files"] else RELAXATION, inputs["_files"], given, atoms)


@dataclass(frozen=True)
class Samples:
    """What a run has noted as it went."""

    times_ps: NDArray[np.float64]
    energies_ev: NDArray[np.float64]
    worst: NDArray[np.float64]
    """The largest doubt about one force."""
    total: NDArray[np.float64]
    """The sum of the squared doubts about all forces: how much a label would teach."""

    @classmethod
    def of(cls, run: Run) -> Samples:
        """From its doubts.txt."""
        return cls(*np.loadtxt(run.file("doubts.txt"), ndmin=2).T)


def frames(run: Run) -> list[Atoms]:
    """One for each sample."""
    found = [unpacked(run.inputs["_atoms"]) for _ in Samples.of(run).worst]
    for atoms, frame in zip(found, text_frames(run.file("frames.dump")), strict=True):
        atoms.positions = frame.column("xu", "yu", "zu")
    return found


def most_informative(run: Run) -> list[tuple[float, Atoms]]:
    """The best frame of each part of a run, with its total doubt. A frame far beyond what is known does not count."""
    samples, found = Samples.of(run), frames(run)
    if len(usable := np.flatnonzero(samples.worst < FAR)):
        parts = [part for part in np.array_split(usable, FRAMES_PER_RUN) if len(part)]
        return [(samples.total[part].max(), found[part[samples.total[part].argmax()]]) for part in parts]
    return [(FAR**2, _first_stretch(run, found[0]))]


def last_frame(run: Run) -> Atoms:
    """Of a run that fell apart, the last before it did. SIESTA could spend hours on what came after."""
    usable, found = np.flatnonzero(Samples.of(run).worst < FAR), frames(run)
    return found[usable[-1]] if len(usable) else _first_stretch(run, found[0])


def _first_stretch(run: Run, ruin: Atoms) -> Atoms:
    """For a run that fell apart at once: a short way in that direction is safe to label, and shows why."""
    atoms = unpacked(run.inputs["_atoms"])
    way = ruin.positions - atoms.positions
    atoms.positions += way * min(1, 0.15 * run.inputs["_basis"]["bond"] / np.linalg.norm(way, axis=1).max())
    return atoms
