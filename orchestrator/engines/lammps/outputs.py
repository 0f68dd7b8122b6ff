"""What a LAMMPS job of ours leaves in its folder."""

from __future__ import annotations

import json
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

TRAJECTORY = "trajectory.npy"
SAMPLED = "sampled.npy"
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

    @classmethod
    def read(cls, folder: Path) -> Trajectory:
        """The trajectory in a job's folder."""
        return cls(np.load(folder / TRAJECTORY, mmap_mode="r"), np.load(folder / SAMPLED))


def binary_frames(path: Path) -> Iterator[tuple[int, NDArray[np.float64]]]:
    """The step and the values (atoms, columns) of each whole frame of a binary `dump custom`.

    The layout is that of DumpCustom::header_binary, revision 2, for a rectangular box.
    """
    with path.open("rb") as file:

        def take(layout: str) -> tuple[int, ...]:
            return struct.unpack("=" + layout, file.read(struct.calcsize("=" + layout)))

        try:
            while True:
                file.seek(-take("q")[0] + 8, 1)  # The format's name, byte order and revision.
                step, atoms, *_, columns, units = take("qqi6i6dii")
                file.seek(units, 1)
                file.seek(8 * take("b")[0], 1)  # The time, if it is there.
                file.seek(take("i")[0], 1)  # The names of the columns.
                values = b"".join(file.read(8 * take("i")[0]) for _ in range(take("i")[0]))
                if len(values) < 8 * atoms * columns:
                    return
                yield step, np.frombuffer(values).reshape(atoms, columns)
        except struct.error:
            return


def _expected_steps(folder: Path) -> range:
    return range(*json.loads((folder / EXPECTED).read_text())) if (folder / EXPECTED).exists() else range(0)


def _sampled_frames(folder: Path, steps: range) -> Iterator[tuple[int, NDArray[np.float64]]]:
    """From the dumps of all restarts. Of a step that comes twice, the later is the one that the run went on from."""
    for path in sorted(folder.glob("frames.*.bin"), key=lambda path: int(path.suffixes[0][1:])):
        for step, values in binary_frames(path):
            if step in steps and np.isfinite(values).all():
                yield step, values


def frames_are_whole(folder: Path) -> bool:
    """Whether the dumps hold every step that was to be sampled."""
    steps = _expected_steps(folder)
    return len({step for step, _ in _sampled_frames(folder, steps)}) == len(steps)


def merge_frames(folder: Path, atoms: NDArray[np.intp]) -> None:
    """Join the dumps into one trajectory, if a stage sampled one."""
    if not (folder / EXPECTED).exists():
        return
    steps = _expected_steps(folder)
    # Plain writes, since some cluster file systems cannot map a file.
    with (folder / TRAJECTORY).open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (len(steps), len(atoms), 3)}
        np.lib.format.write_array_header_1_0(file, header)
        start = file.tell()
        for step, values in _sampled_frames(folder, steps):
            file.seek(start + 12 * len(atoms) * steps.index(step))
            file.write(values.astype("<f4").tobytes())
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
