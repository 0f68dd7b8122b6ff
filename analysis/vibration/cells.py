"""The paper's features: vibrational energy summed over a 5 x 5 stencil of cells.

Every row comes with its control, the same sums with each atom's energy set to 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Array = NDArray[np.float64]
EDGE_TYPES = {(0, 0): "corner", (0, 1): "beside corner", (1, 1): "inside corner", (0, 2): "edge", (1, 2): "inside edge"}
"""By the number of whole cells between the centre cell and the nearest edge along each axis, up to 2."""
INTERIOR = (2, 2)


@dataclass(frozen=True)
class SheetData:
    """A reduced sheet. Lengths are in Å."""

    positions: Array
    """(atoms, 2)."""
    energy: Array
    """(atoms,)."""
    vacancies: Array
    """(vacancies, 2)."""
    region: Array
    """(2, 2): the lower and upper corners of the vibrating region."""
    stone_wales: Array = field(default_factory=lambda: np.empty((0, 2)))
    """(defects, 2): the middles of the rotated bonds."""


@dataclass(frozen=True)
class Rows:
    """Query points and their stencils."""

    stencils: NDArray[np.float32]
    """(rows, 2, 5, 5): the energies, then the control."""
    labels: NDArray[np.bool_]
    """Whether the centre cell holds a vacancy."""
    room: NDArray[np.int8]
    """(rows, 2): whole cells to the nearest edge, up to 2, along x and y."""
    upper: NDArray[np.bool_]
    """(rows, 2): whether that edge is the upper one."""
    place: NDArray[np.float32]
    """(rows, 2): the query point, as fractions of the region."""

    @classmethod
    def join(cls, parts: Sequence[Rows]) -> Rows:
        """One after another."""
        return cls(*(np.concatenate(column) for column in zip(*(vars(part).values() for part in parts), strict=True)))

    def of_type(self, kind: tuple[int, int]) -> NDArray[np.bool_]:
        """Which rows are of an edge type, or INTERIOR."""
        return np.asarray((np.sort(self.room, axis=1) == kind).all(axis=1))

    def features(self, rows: NDArray[np.bool_], control: bool = False, size: int = 5, place: bool = False) -> Array:
        """The central `size` x `size` cells of the chosen rows, and the query point if `place` is set."""
        border = (5 - size) // 2
        cells = self.stencils[rows, int(control), border : 5 - border, border : 5 - border].reshape(-1, size**2)
        return np.hstack([cells, self.place[rows]] if place else [cells], dtype=float)

    def edge_features(self, kind: tuple[int, int], control: bool = False) -> Array:
        """The cells inside the sheet, for the rows of an edge type, all turned to face the same way."""
        rows = self.of_type(kind)
        cells, room = self.stencils[rows, int(control)], self.room[rows]
        for axis in (0, 1):
            turn = self.upper[rows, axis] & (room[:, axis] < 2)
            cells[turn] = np.flip(cells[turn], axis + 1)
        swap = room[:, 0] > room[:, 1]
        cells[swap] = cells[swap].transpose(0, 2, 1)
        return cells[:, 2 - kind[0] :, 2 - kind[1] :].reshape(len(cells), (3 + kind[0]) * (3 + kind[1])).astype(float)


def _sums(cells: NDArray[np.intp], energy: Array, count: int) -> NDArray[np.float32]:
    return np.array([np.bincount(cells, energy, count), np.bincount(cells, minlength=count)], dtype=np.float32)


def mesh_rows(sheet: SheetData, mesh: int, rng: np.random.Generator) -> Rows:
    """Training rows from an M x M mesh: each cell with a vacancy, and one without of the same edge type."""

    def cell_of(points: Array) -> NDArray[np.intp]:
        fraction = (points - sheet.region[0]) / (sheet.region[1] - sheet.region[0])
        return np.asarray(np.clip((fraction * mesh).astype(np.intp), 0, mesh - 1) @ [mesh, 1])

    grid = np.zeros((2, mesh + 4, mesh + 4), dtype=np.float32)
    grid[:, 2:-2, 2:-2] = _sums(cell_of(sheet.positions), sheet.energy, mesh**2).reshape(2, mesh, mesh)
    index = np.indices((mesh, mesh)).reshape(2, -1).T
    room = np.minimum(np.minimum(index, mesh - 1 - index), 2)
    kind = 3 * room.min(axis=1) + room.max(axis=1)
    positives = np.unique(cell_of(sheet.vacancies))
    chances = rng.random((len(positives), mesh**2)) * (kind == kind[positives, None])
    chances[:, positives] = 0
    chosen = np.concatenate([positives, chances.argmax(axis=1)[chances.any(axis=1)]])
    stencils = sliding_window_view(grid, (5, 5), axis=(1, 2))[:, *index[chosen].T].transpose(1, 0, 2, 3)
    place = ((index[chosen] + 0.5) / mesh).astype(np.float32)
    return Rows(stencils, np.arange(len(chosen)) < len(positives), room[chosen].astype(np.int8), place > 0.5, place)


def query_rows(sheet: SheetData, points: Array, cell: Array) -> Rows:
    """Test rows at any `points` (n, 2), with cells of size `cell` (2,)."""
    offsets = [np.floor((sheet.positions[:, axis] - points[:, axis, None]) / cell[axis] + 2.5) for axis in (0, 1)]
    query, atom = np.nonzero((np.abs(offsets[0] - 2) <= 2) & (np.abs(offsets[1] - 2) <= 2))
    cells = (25 * query + 5 * offsets[0][query, atom] + offsets[1][query, atom]).astype(np.intp)
    stencils = _sums(cells, sheet.energy[atom], 25 * len(points)).reshape(2, -1, 5, 5).transpose(1, 0, 2, 3)
    labels = (np.abs(sheet.vacancies - points[:, None]) / cell).max(axis=2).min(axis=1, initial=1) < 0.5
    place = ((points - sheet.region[0]) / (sheet.region[1] - sheet.region[0])).astype(np.float32)
    to_edge = np.minimum(points - sheet.region[0], sheet.region[1] - points)
    return Rows(stencils, labels, np.clip(to_edge / cell - 0.5, 0, 2).astype(np.int8), place > 0.5, place)


def interior_points(sheet: SheetData, cell: Array, count: int, rng: np.random.Generator) -> Array:
    """Uniform query points whose whole stencil is inside the sheet, or none if no stencil fits."""
    low, high = sheet.region[0] + 2.5 * cell, sheet.region[1] - 2.5 * cell
    return rng.uniform(low, high, (count, 2)) if (low < high).all() else np.empty((0, 2))


def dense_points(sheet: SheetData, cell: Array, count: int, rng: np.random.Generator) -> Array:
    """`count` points anywhere, and one whose cell holds each vacancy, so that both rates can be measured."""
    low, high = sheet.region[0] + cell / 2, sheet.region[1] - cell / 2
    near = sheet.vacancies + rng.uniform(-cell / 2, cell / 2, sheet.vacancies.shape)
    return np.vstack([low + rng.random((count, 2)) * (high - low), near[((near > low) & (near < high)).all(axis=1)]])
