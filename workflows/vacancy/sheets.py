"""Graphene sheets in a frozen frame, and their defects. Lengths are in Å; zigzag runs along x."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np
from ase import Atoms
from numpy.typing import NDArray
lazy from scipy.spatial import KDTree

BOND = 1.40
PERIOD = BOND * 3**0.5
DefectKind = Literal["vacancy", "divacancy", "stone-wales", "mixed"]
Outline = Literal["rectangle", "drum"]


def kind_of(kind: DefectKind, index: int) -> DefectKind:
    """That of a sheet's defect number `index`. A mixed sheet takes the other kinds in turn."""
    turns: tuple[DefectKind, ...] = ("stone-wales", "divacancy", "vacancy")
    return turns[index % len(turns)] if kind == "mixed" else kind


def marks(kind: DefectKind, defects: Sequence[Sequence[int]]) -> list[Sequence[int]]:
    """What a detector should report, each as its sites: one for a missing atom, two for a Stone-Wales defect."""
    found: list[Sequence[int]] = []
    for index, sites in enumerate(defects):
        found += [sites] if kind_of(kind, index) == "stone-wales" else [[site] for site in sites]
    return found


@dataclass(frozen=True)
class Sheet:
    """`rows` rows of `columns` vibrating atoms, or the largest disc within them, in a periodic frame.

    A site is numbered row * columns + column, whatever the frame, so that a defect stays in place
    when the frame changes.
    """

    rows: int
    columns: int
    outline: Outline = "rectangle"
    frame_rows: int = 10
    frame_columns: int = 3

    @cached_property
    def _shape(self) -> tuple[int, int]:
        """Rows and columns of the periodic cell, which repeats every four rows."""
        return -(-(self.rows + self.frame_rows) // 4) * 4, self.columns + self.frame_columns

    @cached_property
    def cell(self) -> NDArray[np.float64]:
        """The lengths (2,) of the periodic cell."""
        return np.array([self._shape[1] * PERIOD, self._shape[0] * 0.75 * BOND])

    @cached_property
    def positions(self) -> NDArray[np.float64]:
        """(atoms, 2): the sites in order, then the frame."""
        row, column = np.indices(self._shape).reshape(2, -1)
        order = np.argsort((row >= self.rows) | (column >= self.columns), kind="stable")
        row, column = row[order], column[order]
        x = (column + 0.5 * (row % 4 >= 2)) * PERIOD
        return np.column_stack([x, (1.5 * (row // 2) + row % 2) * BOND])

    @cached_property
    def vibrating(self) -> NDArray[np.bool_]:
        """Which atoms move."""
        inside = np.arange(len(self.positions)) < self.rows * self.columns
        if self.outline == "drum":
            corner = self.positions[inside].max(axis=0)
            inside &= np.linalg.norm(self.positions - corner / 2, axis=1) <= corner.min() / 2
        return inside

    @cached_property
    def extent(self) -> NDArray[np.float64]:
        """The width and height (2,) of the vibrating region."""
        return np.asarray(np.ptp(self.positions[self.vibrating], axis=0))

    @cached_property
    def neighbours(self) -> NDArray[np.intp]:
        """(atoms, 3) bonded atoms."""
        return np.asarray(KDTree(self.positions, boxsize=self.cell).query(self.positions, k=4)[1][:, 1:])

    def random_defects(self, kind: DefectKind, count: int, rng: np.random.Generator) -> list[list[int]]:
        """Defects placed uniformly, each as its site or its two bonded sites.

        Vacancies may touch, as in the paper. On other sheets, defects keep 5 Å apart, since
        overlapping ones are a different defect.
        """
        sites = np.flatnonzero(self.vibrating)
        if kind == "vacancy":
            return [[int(site)] for site in np.sort(rng.choice(sites, count, replace=False))]
        defects: list[list[int]] = []
        for site in rng.permutation(sites):
            pair = [int(site), int(rng.choice(self.neighbours[site]))]
            pair = pair[: 1 if kind_of(kind, len(defects)) == "vacancy" else 2]
            apart = np.linalg.norm(self.centres(defects) - self.centres([pair]), axis=1)
            if len(defects) < count and self.vibrating[pair].all() and (apart > 5).all():
                defects.append(pair)
            if len(defects) == count:
                return defects
        raise ValueError(f"{count} defects of kind {kind} do not fit on {self.rows} x {self.columns} atoms")

    def centres(self, defects: Sequence[Sequence[int]]) -> NDArray[np.float64]:
        """Where the defects are, (defects, 2)."""
        return np.array([self.positions[list(sites)].mean(axis=0) for sites in defects]).reshape(-1, 2)

    def atoms(self, kind: DefectKind = "vacancy", defects: Sequence[Sequence[int]] = ()) -> Atoms:
        """The sheet with its defects. The array `mobile` marks the vibrating atoms."""
        plane, kept = self.positions.copy(), np.ones(len(self.positions), dtype=bool)
        for sites in map(list, marks(kind, defects)):
            if len(sites) == 2:
                centre = plane[sites].mean(axis=0)
                plane[sites] = centre + (plane[sites] - centre) @ [[0, 1], [-1, 0]]
            else:
                kept[sites] = False
        atoms = Atoms(
            numbers=np.full(np.count_nonzero(kept), 6),
            positions=np.pad(plane[kept], ((0, 0), (0, 1))),
            cell=[*self.cell, 0],
            pbc=[True, True, False],
        )
        atoms.arrays["mobile"] = self.vibrating[kept]
        return atoms


sheet = lru_cache(maxsize=32)(Sheet)
"""Sheet, shared between the thousands of jobs that have the same one."""
