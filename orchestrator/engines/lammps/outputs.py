"""What a LAMMPS job of ours leaves in its folder."""

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from orchestrator.formats.frames import Frame, binary_frames

TRAJECTORY = "trajectory.npy"
SAMPLED = "sampled.npy"
CELLS = "cells.npy"
EXPECTED = "frames.json"
"""The `range` of the steps that the trajectory should hold."""
_THERMO_ROW = re.compile(r"^ *\d+((?: +\S+){4}) *$", re.MULTILINE)


@dataclass(frozen=True)
class Trajectory:
    """The sampled stage of a finished job."""

    positions: NDArray[np.float32]
    """(frames, atoms, 3) in Å, unwrapped, and mapped from disk."""
    atoms: NDArray[np.int32]
    """(atoms,) the index of each in the calculation's structure."""
    cells: NDArray[np.float64] | None = None
    """(frames, 3, 3) in Å, one vector on each row, and zero if it is not periodic. Runs of release 0.2.0 have none."""

    @classmethod
    def read(cls, folder: Path) -> Trajectory:
        """The trajectory in a job's folder."""
        try:
            positions = np.load(folder / TRAJECTORY, mmap_mode="r")
        except OSError:  # Some cluster file systems cannot map a file.
            positions = np.load(folder / TRAJECTORY)
        return cls(positions, np.load(folder / SAMPLED), np.load(folder / CELLS) if (folder / CELLS).exists() else None)


def _expected_steps(folder: Path) -> range:
    return range(*json.loads((folder / EXPECTED).read_text())) if (folder / EXPECTED).exists() else range(0)


def _sampled_frames(folder: Path, steps: range) -> Iterator[tuple[int, Frame]]:
    """From the dumps of all restarts. Of a step that comes twice, the later is the one that the run went on from."""
    for path in sorted(folder.glob("frames.*.bin"), key=lambda path: int(path.suffixes[0][1:])):
        with contextlib.suppress(EOFError, ValueError):  # A run that was stopped leaves its last frame cut off.
            for frame in binary_frames(path):
                if frame.step is not None and frame.step in steps and np.isfinite(frame.rows).all():
                    yield frame.step, frame


def frames_are_whole(folder: Path) -> bool:
    """Whether the dumps hold every step that was to be sampled."""
    steps = _expected_steps(folder)
    return len({step for step, _ in _sampled_frames(folder, steps)}) == len(steps)


def merge_frames(folder: Path, atoms: NDArray[np.intp], rotation: NDArray[np.float64]) -> None:
    """Join the dumps into one trajectory, if a stage sampled one. `rotation` had turned ASE's axes into LAMMPS's."""
    if not (folder / EXPECTED).exists():
        return
    steps = _expected_steps(folder)
    cells = np.zeros((len(steps), 3, 3))
    # Plain writes, since some cluster file systems cannot map a file.
    with (folder / TRAJECTORY).open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (len(steps), len(atoms), 3)}
        np.lib.format.write_array_header_1_0(file, header)
        start = file.tell()
        for step, frame in _sampled_frames(folder, steps):
            file.seek(start + 12 * len(atoms) * steps.index(step))
            file.write((frame.column("xu", "yu", "zu") @ rotation.T).astype("<f4").tobytes())
            cells[steps.index(step)] = frame.cell * frame.periodic[:, None] @ rotation.T
    np.save(folder / CELLS, cells)
    np.save(folder / SAMPLED, atoms.astype(np.int32))


def error_line(output: str) -> str | None:
    """LAMMPS's own error message."""
    found = re.search(r"^ERROR.*", output, re.MULTILINE)
    return found[0] if found else None


def error_with_command(output: str) -> str | None:
    """LAMMPS's own error message, and the command that it was executing."""
    found = re.findall(
        r"^ERROR(?: on proc \d+)?:.*(?:\n(?:.*\n){0,3}?Last (?:command|input line): .*)?", output, re.MULTILINE
    )
    return found[-1] if found else None


def highest_temperature(output: str) -> float:
    """Of all thermo rows; infinite if one holds something that is not a finite number."""
    highest = 0.0
    for row in _THERMO_ROW.findall(output[: output.rfind("\n") + 1]):
        try:
            values = np.array(row.split(), dtype=float)
        except ValueError:
            continue
        highest = max(highest, values[0] if np.isfinite(values).all() else np.inf)
    return highest


def reported_values(folder: Path) -> dict[str, float]:
    """The stages' `report` fields."""
    lines = (folder / "values.txt").read_text().splitlines() if (folder / "values.txt").exists() else []
    return {key: float(value) for key, value in map(str.split, lines)}
