"""The frames of one trajectory file. A reader raises EOFError at a frame that is cut off, and ValueError at a fault."""

import re
import struct
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from io import BufferedReader
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import chemfiles

from orchestrator.formats.compressed import beginning, open_bytes

MAX_ATOMS = 1_000_000
_MAX_LINE = 10_000
Array = NDArray[np.float64]
Box = tuple[Array, Array, NDArray[np.bool_]]


@dataclass(frozen=True)
class Frame:
    """One frame, in the file's own units. Its atoms are parsed only when they are asked for."""

    step: int | None
    time: float | None
    units: str | None
    """LAMMPS's unit style, if the file has stated it."""
    cell: Array
    """(3, 3), one vector on each row. Zero if the file has no box."""
    origin: Array
    periodic: NDArray[np.bool_]
    columns: list[str]
    rows: list[bytes] | Array

    @property
    def count(self) -> int:
        """The number of atoms."""
        return len(self.rows)

    def column(self, *names: str, dtype: type = float) -> NDArray[Any]:
        """(atoms, names), sorted by id where there are ids."""
        if missing := [name for name in names if name not in self.columns]:
            raise ValueError(f"its columns ({' '.join(self.columns)}) hold no {', '.join(missing)}")
        places = [self.columns.index(name) for name in (*names, "id") if name in self.columns]
        table: NDArray[Any]
        if isinstance(self.rows, list):
            table = np.loadtxt(self.rows, dtype, usecols=places, ndmin=2, comments=None)
        else:
            table = self.rows[:, places].astype(int).astype(str) if dtype is str else self.rows[:, places]
        return table[np.argsort(table[:, -1].astype(float)), :-1] if "id" in self.columns else table


def reader_of(path: Path) -> Callable[[Path], Iterator[Frame]] | None:
    """The reader that suits a file's content, if there is one."""
    start = beginning(path)
    if b"ITEM: TIMESTEP" in start:
        return text_frames
    if start[8:12] == b"DUMP":
        return binary_frames
    if start[4:8] == b"CORD":
        return dcd_frames
    return xyz_frames if re.match(rb"\s*\d+\s*?\n.*\n\s*\w+(\s+[-+.\d][-+.\deE]*){3}", start) else None


def _line(file: BufferedReader) -> str:
    if not (text := file.readline(_MAX_LINE)).endswith(b"\n") and len(text) < _MAX_LINE:
        raise EOFError
    return text.decode(errors="replace").strip().lstrip("\ufeff")


def _checked(count: int) -> int:
    if not 0 < count <= MAX_ATOMS:
        raise ValueError(f"there are {count} atoms, outside the limits of 1 and {MAX_ATOMS},")
    return count


def _rows(file: BufferedReader, count: int, width: int, first: bool) -> list[bytes]:
    rows = list(islice(file, _checked(count)))
    # Without its line break, the last number may have lost digits.
    if len(rows) < count or len(rows[-1].split()) < width or (not first and rows[-1][-1:] != b"\n"):
        if file.peek(1):
            raise ValueError("an atom's line is missing or short")
        raise EOFError
    return rows


def _box(bounds: Array, periodic: list[bool]) -> Box:
    """From rows of low, high and perhaps a tilt, or of a cell vector and a component of the origin."""
    if bounds.shape[1] == 4:
        return bounds[:, :3], bounds[:, 3], np.array(periodic)
    xy, xz, yz = bounds[:, 2] if bounds.shape[1] == 3 else (0, 0, 0)
    # A triclinic dump gives the box that bounds the tilted cell.
    low = bounds[:, 0] - [min(0, xy, xz, xy + xz), min(0, yz), 0]
    x, y, z = bounds[:, 1] - [max(0, xy, xz, xy + xz), max(0, yz), 0] - low
    return np.array([[x, 0, 0], [xy, y, 0], [xz, yz, z]]), low, np.array(periodic)


def text_frames(path: Path) -> Iterator[Frame]:
    """Of `dump atom` and `dump custom`."""
    items: dict[str, str] = {}
    box, units, first = None, None, True
    with open_bytes(path) as file:
        while file.peek(1):
            if not (text := _line(file)) or text.startswith("#"):
                continue
            if not text.startswith("ITEM:"):
                raise ValueError(f"an ITEM line was expected, not {text[:40]!r},")
            item = text.removeprefix("ITEM:").split()
            if item[0] == "BOX":
                flags = [word == "pp" for word in item if re.fullmatch("[pfsm]{2}", word)] or [True] * 3
                bounds = [[float(word) for word in _line(file).split()] for _ in range(3)]
                if {len(row) for row in bounds} not in ({2}, {3}, {4}):
                    raise ValueError("the box has too few or too many numbers")
                box = _box(np.array(bounds), flags)
            elif item[0] == "ENTRIES" or item[:2] == ["GRID", "CELLS"]:
                raise ValueError("it is a dump of bonds, pairs or grid cells, not of atoms,")
            elif item[0] != "ATOMS":
                items[" ".join(item)] = _line(file)
            elif box is None or not {"NUMBER OF ATOMS", "TIMESTEP"} <= items.keys():
                raise ValueError("the step, the number of atoms or the box is missing")
            else:
                rows = _rows(file, int(items["NUMBER OF ATOMS"]), len(item) - 1, first)
                time, units = float(items["TIME"]) if "TIME" in items else None, items.get("UNITS", units)
                yield Frame(int(items["TIMESTEP"]), time, units, *box, item[1:], rows)
                items, box, first = {}, None, False
    if items or box:
        raise EOFError


def binary_frames(path: Path) -> Iterator[Frame]:
    """Of a dump named `.bin`, laid out as LAMMPS's DumpCustom::header_binary has written it since 2020."""
    units = None
    with open_bytes(path) as file:

        def read(size: int) -> bytes:
            if not 0 <= size <= 2**30:
                raise ValueError("the binary dump is damaged")
            if len(content := file.read(size)) < size:
                raise EOFError
            return content

        def take(layout: str) -> tuple[Any, ...]:
            return struct.unpack("=" + layout, read(struct.calcsize("=" + layout)))

        while file.peek(1):
            read(-take("q")[0])  # The format's name.
            byte_order, revision, step, count, tilted, *boundaries = take("iiqqi6i")
            if (byte_order, revision) != (1, 2):
                raise ValueError("this kind of binary dump is not known (LAMMPS's binary2txt turns it into text)")
            if tilted == 2:
                bounds = np.reshape(take("12d"), (4, 3))
                bounds = np.column_stack([bounds[:3], bounds[3]])
            else:
                bounds = np.reshape(take("6d"), (3, 2))
                bounds = np.column_stack([bounds, take("3d")]) if tilted else bounds
            width, length = take("ii")
            units = read(length).decode() or units
            time = take("d")[0] if take("b")[0] else None
            columns = read(take("i")[0]).decode().split()
            values = b"".join(read(8 * take("i")[0]) for _ in range(take("i")[0]))  # A piece from each rank.
            box = _box(bounds, [low == 0 for low in boundaries[::2]])
            yield Frame(step, time, units, *box, columns, np.frombuffer(values).reshape(_checked(count), width))


def dcd_frames(path: Path) -> Iterator[Frame]:
    """Of `dump dcd`, which is sorted by id. It has no types, and of its box only the shape."""
    with path.open("rb") as file:
        size, name, _, first, every = struct.unpack("<i4s3i", file.read(20))
    if (size, name) != (84, b"CORD"):
        raise ValueError("a dcd file must be little-endian and not compressed,")
    origin = None
    try:
        with warnings.catch_warnings(action="ignore"):
            trajectory = chemfiles.Trajectory(str(path), "r", "DCD")
        with trajectory:
            for index in range(trajectory.nsteps):
                frame = trajectory.read()
                cell, positions = frame.cell.matrix.T, np.array(frame.positions)
                if origin is None:
                    fractions = positions @ np.linalg.pinv(cell)
                    origin = np.where((abs(fractions - 0.5) > 0.52).any(axis=0), fractions.min(axis=0), 0) @ cell
                    # A box that is thinner than any lattice has been shrunk around a sheet.
                    periodic = np.linalg.norm(cell, axis=1) > 2
                rows = np.column_stack([np.arange(_checked(len(positions))) + 1, positions])
                yield Frame(first + index * every, None, None, cell, origin, periodic, ["id", *"xyz"], rows)
    except chemfiles.ChemfilesError as error:
        raise ValueError(str(error)) from None


def xyz_frames(path: Path) -> Iterator[Frame]:
    """Of `dump xyz`, or of an extended XYZ file, whose `Lattice` is the box."""
    first = True
    with open_bytes(path) as file:
        while file.peek(1):
            if not (count := _line(file)):
                continue
            title, cell = _line(file), np.zeros((3, 3))
            if (layout := re.search(r"Properties=(\S+)", title)) and not layout[1].startswith("species:S:1:pos:R:3"):
                raise ValueError("the columns should begin with the species and the positions")
            if lattice := re.search(r'Lattice="([^"]*)"', title):
                cell = np.array(lattice[1].split(), dtype=float).reshape(3, 3)
            periodic = np.asarray(cell.any(axis=1))
            if flags := re.search(r'pbc="([^"]*)"', title):
                periodic &= [flag[0] in "Tt" for flag in flags[1].split()]
            step = re.search(r"Timestep[:=] *(\d+)", title, re.IGNORECASE)
            rows, first = _rows(file, int(count), 4, first), False
            yield Frame(int(step[1]) if step else None, None, None, cell, np.zeros(3), periodic, ["type", *"xyz"], rows)
