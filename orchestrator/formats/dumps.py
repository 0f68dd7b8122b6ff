"""Text dumps as people write them, read one frame at a time."""

from __future__ import annotations

import gzip
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from orchestrator.errors import InputError
from orchestrator.validation import check_file

MAX_BYTES = 200 * 2**30
MAX_ATOMS = 1_000_000
_BLOCK_POSITIONS = 1_000_000
_ANGSTROMS = {"metal": 1.0, "real": 1.0, "nano": 10.0, "micro": 1e4, "cgs": 1e8, "si": 1e10, "electron": 0.529177}
Array = NDArray[np.float64]


def _open(path: Path) -> IO[bytes]:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb", buffering=2**20)  # type: ignore[return-value]


def is_dump(path: Path) -> bool:
    """Whether the file starts as a text dump does."""
    try:
        with _open(path) as file:
            return b"ITEM: TIMESTEP" in file.read(1000)
    except (OSError, EOFError, zlib.error):
        return False


@dataclass(frozen=True)
class Frame:
    """One snapshot. Its atoms are parsed only when they are asked for."""

    step: int
    units: str
    cell: Array
    """(3, 3), one vector on each row."""
    origin: Array
    periodic: NDArray[np.bool_]
    columns: list[str]
    lines: list[bytes]

    def positions(self) -> tuple[Array, Array]:
        """The ids (atoms,) and positions (atoms, 3) in the dump's units, sorted by id."""
        for suffix in ("u", "su", "", "s"):
            if set(names := [axis + suffix for axis in "xyz"]) <= set(self.columns):
                break
        else:
            raise ValueError(f"its columns ({' '.join(self.columns)}) hold no x, y and z")
        if "id" not in self.columns:
            raise ValueError("it has no id column, so atoms cannot be followed from frame to frame")
        table = np.loadtxt(self.lines, usecols=[self.columns.index(name) for name in ["id", *names]], ndmin=2)
        if not np.isfinite(table).all():
            raise ValueError("a coordinate is not a finite number")
        table = table[np.argsort(table[:, 0])]
        return table[:, 0], table[:, 1:] @ self.cell + self.origin if "s" in suffix else table[:, 1:]


def _box(words: list[str], rows: list[bytes]) -> tuple[Array, Array, NDArray[np.bool_]]:
    bounds = np.loadtxt(rows, ndmin=2)
    flags = [word == "pp" for word in words if len(word) == 2 and set(word) <= set("pfsm")] or [True] * 3
    if "abc" in words:
        return bounds[:, :3], bounds[:, 3], np.array(flags)
    xy, xz, yz = bounds[:, 2] if bounds.shape[1] > 2 else (0, 0, 0)
    # A triclinic dump gives the box that bounds the tilted cell.
    low = bounds[:, 0] - [min(0, xy, xz, xy + xz), min(0, yz), 0]
    x, y, z = bounds[:, 1] - [max(0, xy, xz, xy + xz), max(0, yz), 0] - low
    return np.array([[x, 0, 0], [xy, y, 0], [xz, yz, z]]), low, np.array(flags)


class Dump:
    """A dump file, plain or gzipped. A last frame that is cut off is left out, and `cut_off` says so."""

    def __init__(self, path: Path) -> None:
        check_file(path, MAX_BYTES)
        self.path, self.cut_off, self.frames_read = path, False, 0

    def __iter__(self) -> Iterator[Frame]:
        self.frames_read, atoms, units = 0, None, "metal"
        with _open(self.path) as file:
            try:
                while frame := self._next_frame(file, units):
                    if atoms not in (None, len(frame.lines)):
                        raise ValueError(f"the atom count goes from {atoms} to {len(frame.lines)}")
                    atoms, units = len(frame.lines), frame.units
                    yield frame
                    self.frames_read += 1
            except EOFError:
                self.cut_off = True
            except (ValueError, IndexError, KeyError, OSError, zlib.error) as error:
                raise self._refusal(error) from None
        if not self.frames_read:
            raise InputError(f"{self.path}: it holds no whole frame")

    def _refusal(self, reason: object) -> InputError:
        return InputError(f"{self.path}: {reason} at frame {self.frames_read + 1}")

    def _next_frame(self, file: IO[bytes], units: str) -> Frame | None:
        def line() -> bytes:
            if not (text := file.readline(10_000)).endswith(b"\n") and len(text) < 10_000:
                raise EOFError
            return text

        items: dict[str, str] = {"UNITS": units}
        box = None
        while file.peek(1):  # type: ignore[attr-defined]
            if not (text := line().decode("utf-8-sig", errors="replace").strip()):
                continue
            if not text.startswith("ITEM:"):
                raise ValueError(f"an ITEM line was expected, not {text[:40]!r},")
            item = text.removeprefix("ITEM:").split()
            if item[0] == "BOX":
                box = _box(item[2:], [line() for _ in range(3)])
            elif item[0] != "ATOMS":
                items[" ".join(item)] = line().decode().strip()
            elif box is None or not {"NUMBER OF ATOMS", "TIMESTEP"} <= items.keys():
                raise ValueError("the step, the number of atoms or the box is missing")
            else:
                if not 0 < (count := int(items["NUMBER OF ATOMS"])) <= MAX_ATOMS:
                    raise ValueError(f"there are {count} atoms, outside the limits of 1 and {MAX_ATOMS},")
                rows = list(islice(file, count))
                # Without its line break, the last number may have lost digits.
                if (
                    len(rows) < count
                    or len(rows[-1].split()) < len(item) - 1
                    or (self.frames_read and rows[-1][-1:] != b"\n")
                ):
                    if file.peek(1):  # type: ignore[attr-defined]
                        raise ValueError("an atom's line is missing or short")
                    raise EOFError
                return Frame(int(items["TIMESTEP"]), items["UNITS"], *box, item[1:], rows)
        if len(items) > 1 or box:
            raise EOFError
        return None

    def unwrapped(self) -> Iterator[Array]:
        """Blocks (frames, atoms, 3) in Å, in which no atom jumps across the box.

        Afterwards `last` is the last frame, in the dump's units, `scale` turns those into Å, and
        `steps` lists the frames' steps. A step that a restart wrote again is read once.
        """
        block: list[Array] = []
        first_ids = previous = None
        self.steps: list[int] = []
        for frame in self:
            if self.steps and frame.step == self.steps[-1]:
                continue
            try:
                ids, positions = frame.positions()
                if first_ids is not None and not np.array_equal(ids, first_ids):
                    raise ValueError("the atom ids change")
                if frame.units not in _ANGSTROMS:
                    raise ValueError(f"lengths in {frame.units} units cannot be turned into Å")
            except ValueError as error:
                raise self._refusal(error) from None
            if previous is not None:
                positions -= (
                    np.rint((positions - previous) @ np.linalg.pinv(frame.cell)) * frame.periodic
                ) @ frame.cell
            first_ids, previous, self.last, self.scale = ids, positions, frame, _ANGSTROMS[frame.units]
            self.steps.append(frame.step)
            block.append(positions * self.scale)
            if len(block) * len(ids) >= _BLOCK_POSITIONS:
                yield np.array(block)
                block.clear()
        if block:
            yield np.array(block)
