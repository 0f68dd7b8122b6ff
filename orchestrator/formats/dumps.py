"""LAMMPS's trajectories as people write them, read one frame at a time."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from orchestrator.errors import InputError
from orchestrator.formats.compressed import DAMAGED, beginning
from orchestrator.formats.frames import Array, Frame, reader_of, xyz_frames
from orchestrator.validation import check_file

MAX_BYTES = 200 * 2**30
_UNITS = {
    "metal": (1.0, 1.0),
    "real": (1.0, 1e-3),
    "nano": (10.0, 1e3),
    "micro": (1e4, 1e6),
    "cgs": (1e8, 1e12),
    "si": (1e10, 1e12),
    "electron": (0.529177, 1e-3),
    "lj": (1.0, None),
}
"""Each unit style's length in Å and time in ps."""


def is_dump(path: Path) -> bool:
    """Whether LAMMPS wrote this as a trajectory, or as the files of one in this folder. Other XYZ is a structure."""
    if path.is_dir():
        return any(is_dump(each) for each in path.iterdir() if each.is_file())
    reader = reader_of(path)
    return b"Atoms. Timestep:" in beginning(path) if reader is xyz_frames else reader is not None


def _series(folder: Path) -> list[Path]:
    """The dumps in a folder, in the order of the numbers in their names."""
    files = [each for each in folder.iterdir() if each.is_file() and each.name[0] != "." and is_dump(each)]
    if len(names := sorted({re.sub(r"\d+", "*", each.name) for each in files})) > 1:
        raise InputError(f"{folder}: it holds different dumps ({', '.join(names[:4])}); give one of them")
    return sorted(files, key=lambda each: [int(number) for number in re.findall(r"\d+", each.name)])


@dataclass(frozen=True)
class Snapshot:
    """A frame's atoms, sorted by id. Lengths are in Å, except with `units lj`, where they stay reduced."""

    step: int
    """The frame's index, if the file does not number its steps."""
    time_ps: float | None
    ids: NDArray[np.int64]
    types: NDArray[np.str_]
    """The element if the dump names it, else the type, else empty: as they were in the first frame."""
    positions: Array
    """(atoms, 3), unwrapped."""
    cell: Array
    origin: Array
    periodic: NDArray[np.bool_]


class Dump:
    """A file, or the files of one trajectory. A last frame that is cut off is left out, and `cut_off` says so.

    `units` is LAMMPS's unit style, for a file that does not state it.
    """

    def __init__(self, path: Path | Sequence[Path], units: str = "metal") -> None:
        if isinstance(path, Path):
            self.path, self.files = path, _series(path) if path.is_dir() else [path]
        else:
            self.path, self.files = path[0], list(path)
        for file in self.files:
            check_file(file, MAX_BYTES)
        self.units, self.cut_off, self.frames_read = units, False, 0
        self.frame: Frame
        """The frame that was read last."""
        self._file = self.path

    def __iter__(self) -> Iterator[Frame]:
        self.frames_read = 0
        for file in self.files:
            self._file = file
            if (reader := reader_of(file)) is None:
                raise InputError(f"{file}: it is not a LAMMPS dump (text, binary, dcd or xyz)")
            try:
                for frame in reader(file):
                    if self.frames_read and frame.count != self.frame.count:
                        raise ValueError(f"the atom count goes from {self.frame.count} to {frame.count}")
                    self.frame = frame
                    yield frame
                    self.frames_read += 1
            except EOFError:
                self.cut_off = True
            except (ValueError, IndexError, *DAMAGED) as error:
                raise self._refusal(error) from None
        if not self.frames_read:
            raise InputError(f"{self.path}: it holds no whole frame")

    def _refusal(self, reason: object) -> InputError:
        return InputError(f"{self._file}: {reason} at frame {self.frames_read + 1}")

    def snapshots(self, need_ids: bool = True) -> Iterator[Snapshot]:
        """Each frame once: the steps that a restart wrote again are left out.

        Steps that go back to their beginning are new ones, after a `reset_timestep`. Without `need_ids`, a file
        that has no ids is taken to keep its atoms in order, which the caller must check.
        """
        last, first_step = None, 0
        for frame in self:
            try:
                if need_ids and "id" not in frame.columns:
                    raise ValueError("it has no id column, so atoms cannot be followed from frame to frame")
                snapshot = self._snapshot(frame, last)
            except ValueError as error:
                raise self._refusal(error) from None
            if last and (first_step < snapshot.step <= last.step or snapshot.step == last.step):
                continue
            if last is None or snapshot.step < last.step:
                first_step = snapshot.step
            yield (last := snapshot)

    def _snapshot(self, frame: Frame, last: Snapshot | None) -> Snapshot:
        if (units := frame.units or self.units) not in _UNITS:
            raise ValueError(f"the unit style {units[:20]!r} is not known")
        angstroms, picoseconds = _UNITS[units]
        cell = frame.cell * angstroms
        ids, positions, unwrapped = _positions(frame)
        positions = positions * angstroms
        if last and not np.array_equal(ids, last.ids):
            raise ValueError("the atom ids change")
        if last and not unwrapped:
            positions = nearest_images(positions, last.positions, cell, frame.periodic)
        return Snapshot(
            self.frames_read if frame.step is None else frame.step,
            None if frame.time is None or picoseconds is None else frame.time * picoseconds,
            ids,
            last.types if last else _types(frame),
            positions,
            cell,
            frame.origin * angstroms,
            frame.periodic,
        )


def nearest_images(positions: Array, near: Array, cell: Array, periodic: NDArray[np.bool_]) -> Array:
    """The periodic image of each of `positions` that is closest to its row of `near`."""
    if not periodic.any():
        return positions
    inverse = np.linalg.inv(cell) if cell.any(axis=1).all() else np.linalg.pinv(cell)
    return positions - np.rint((positions - near) @ (inverse * periodic)) @ cell


def _types(frame: Frame) -> NDArray[np.str_]:
    elements, types = (
        frame.column(name, dtype=str)[:, 0] if name in frame.columns else np.full(frame.count, "")
        for name in ("element", "type")
    )
    # Unless it is told the elements, LAMMPS calls every type C.
    unnamed = (elements == "").all() or ((elements == "C").all() and len(np.unique(types)) > 1)
    return types if unnamed else elements


def _positions(frame: Frame) -> tuple[NDArray[np.int64], Array, bool]:
    """The ids, the positions in the dump's units, and whether the dump itself has unwrapped them."""
    for form in ("u", "su", "", "s"):
        if set(names := [axis + form for axis in "xyz"]) <= set(frame.columns):
            break
    else:
        raise ValueError(f"its columns ({' '.join(frame.columns)}) hold no x, y and z")
    flags = ["ix", "iy", "iz"] if "u" not in form and {"ix", "iy", "iz"} <= set(frame.columns) else []
    if "id" in frame.columns:
        table = frame.column(*names, *flags, "id")
    else:
        table = np.column_stack([frame.column(*names, *flags), np.arange(frame.count) + 1])
    if not np.isfinite(table).all():
        raise ValueError("a coordinate is not a finite number")
    if (twice := np.diff(table[:, -1]) == 0).any():
        raise ValueError(f"the id {table[twice.argmax(), -1]:.0f} is there twice")
    positions = table[:, :3] @ frame.cell + frame.origin if "s" in form else table[:, :3]
    if flags:
        positions = positions + table[:, 3:6] @ frame.cell
    return table[:, -1].astype(np.int64), positions, "u" in form or bool(flags)
