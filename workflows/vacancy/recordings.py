"""A sheet's vibration, from someone's LAMMPS dump."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from analysis.vibration.probe import Array
from analysis.vibration.statistics import summarise
from orchestrator.campaign import Ingested
from orchestrator.errors import InputError
from orchestrator.formats.dumps import Dump, is_dump

MIN_FRAMES = 10
MIN_PICOSECONDS = 1.0
MAX_SPAN = 1400.0
_BONDED = 1.9
_GAP = 2.0
"""An empty strip this wide (Å) across the box is a frame or vacuum. Without one, the sheet is periodic."""
_HALO = 10.0


@dataclass(frozen=True)
class Recording:
    """The vibrating atoms, gathered into one piece. Lengths are in Å, along the sheet's own two axes."""

    positions: Array
    energy: Array
    step: Array
    frozen: Array
    """The positions of the atoms that never move."""
    shifts: Array
    """What was added to each vibrating atom's position to gather the sheet."""
    periods: Array
    """(0 to 2, 2): the cell vectors along which the vibrating atoms go on for ever."""
    frames: int
    frame_fs: float

    def with_images(self, values: NDArray[Any]) -> tuple[Array, NDArray[Any]]:
        """The positions, with a halo of periodic images so that the box's edge is no edge, and `values` for each."""
        low, high = self.positions.min(axis=0) - _HALO, self.positions.max(axis=0) + _HALO
        shifts = np.array(list(product((0, -1, 1), repeat=len(self.periods)))) @ self.periods
        points = (self.positions + shifts[:, None]).reshape(-1, 2)
        kept = ((points > low) & (points < high)).all(axis=1)
        return points[kept], np.tile(values, len(shifts))[kept]

    def own(self, points: Array) -> tuple[NDArray[np.bool_], NDArray[np.intp]]:
        """Which of `points` belong to the sheet and not to its images, and the nearest atom to each."""
        images, atoms = self.with_images(np.arange(len(self.positions)))
        nearest = KDTree(images).query(points)[1]
        inside = np.ones(len(points), dtype=bool)
        if len(self.periods):
            fractions = [each @ np.linalg.pinv(self.periods) for each in (points, self.positions)]
            start = (fractions[1].min(axis=0) + fractions[1].max(axis=0) - 1) / 2
            inside = ((fractions[0] >= start) & (fractions[0] < start + 1)).all(axis=1)
        return inside, atoms[nearest]


def read_recording(path: Path, timestep_fs: float) -> Recording:
    """Reduce a dump, a block of frames at a time. The sheet may face along any axis."""
    dump = Dump(path)
    order: list[int] = []

    def upright() -> Iterator[Array]:
        for block in dump.unwrapped():
            if not order:
                lengths = np.linalg.norm(dump.last.cell, axis=1) * dump.scale
                normal = int(
                    np.argmax(
                        [_spread(block[0, :, axis], lengths[axis], dump.last.periodic[axis]) for axis in range(3)]
                    )
                )
                order.extend([*(axis for axis in range(3) if axis != normal), normal])
            yield block[:, :, order]

    summary = {name: values.astype(float) for name, values in summarise(upright()).items()}
    frames, picoseconds = len(dump.steps), np.abs(np.diff(dump.steps)).sum() * timestep_fs / 1e3
    if frames < MIN_FRAMES or picoseconds < MIN_PICOSECONDS:
        raise InputError(
            f"{path}: {frames} frames over {picoseconds:g} ps are too few to show a vibration; record 4 ps or more. "
            f"If the time step was not {timestep_fs:g} fs, give --timestep-fs"
        )
    moving = summary["step"] > 1e-4 * np.quantile(summary["step"], 0.99)
    if moving.sum() < 12:
        raise InputError(f"{path}: the atoms do not move out of the plane")
    # An atom that has come off flies far, and would drown the map.
    moving &= summary["energy"] < max(4.0, 50 * np.median(summary["energy"][moving]))
    cell = dump.last.cell[np.ix_(order[:2], order[:2])] * dump.scale
    positions, shifts, periods = summary["positions"][moving], np.zeros((moving.sum(), 2)), []
    for axis in np.flatnonzero(dump.last.periodic[order[:2]]):
        inverse = np.linalg.inv(cell)[:, axis]
        start, gap = _widest_gap(positions @ inverse)
        images = np.floor(positions @ inverse - start)
        shifts -= np.outer(images - np.median(images).round(), cell[axis])
        periods += [cell[axis]] * bool(gap / np.linalg.norm(inverse) < _GAP)
    if np.ptp(positions + shifts, axis=0).max() > MAX_SPAN:
        raise InputError(f"{path}: the sheet is wider than the limit of {MAX_SPAN:g} Å")
    frozen = summary["positions"][summary["step"] <= 1e-4 * np.quantile(summary["step"], 0.99)]
    around = np.array(list(product((0, -1, 1), repeat=2))) * dump.last.periodic[order[:2]] @ cell
    return Recording(
        positions + shifts,
        summary["energy"][moving],
        summary["step"][moving],
        (frozen + np.unique(around, axis=0)[:, None]).reshape(-1, 2),
        shifts,
        np.array(periods).reshape(-1, 2),
        frames,
        float(np.median(np.abs(np.diff(dump.steps)))) * timestep_fs,
    )


def _widest_gap(fractions: Array) -> tuple[float, float]:
    """The middle and the width of the widest empty stretch of a circle of length 1."""
    ordered = np.sort(fractions % 1)
    gaps = np.diff(ordered, append=ordered[0] + 1)
    return ordered[gaps.argmax()] + gaps.max() / 2, gaps.max()


def _spread(values: Array, length: float, periodic: bool) -> float:
    """Minus the thickness of the atoms along an axis, wherever the box's edge cuts them."""
    return -(length * (1 - _widest_gap(values / length)[1]) if periodic else float(np.ptp(values)))


def holes(recording: Recording) -> Array:
    """The empty lattice sites that atoms with only two bonds point at."""
    inner = recording.with_images(recording.energy)[0]
    atoms = np.vstack([inner, recording.frozen])
    tree, sites = KDTree(atoms), []
    for atom, near in zip(atoms, tree.query_ball_point(atoms, _BONDED), strict=True):
        if len(near) == 3 and (length := np.linalg.norm(away := 3 * atom - atoms[near].sum(axis=0))) > 0.1:
            sites.append(atom + 1.42 * away / length)
    if not sites:
        return np.empty((0, 2))
    # Two or three atoms point at a vacancy, but only one at a site beyond the sheet's edge.
    groups = {tuple(near) for near in KDTree(sites).query_ball_point(sites, 0.8, return_sorted=True) if len(near) > 1}
    found = np.array([np.mean([sites[each] for each in group], axis=0) for group in sorted(groups)]).reshape(-1, 2)
    repeated = {max(pair) for pair in KDTree(found).query_pairs(0.8)}
    found = np.delete(found, list(repeated), axis=0)
    enclosed = KDTree(recording.positions).query_ball_point(found, 3.0, return_length=True) >= 3
    return found[recording.own(found)[0] & enclosed]


def ingest(path: Path, timestep_fs: float) -> Ingested | None:
    """A dump says nothing of its potential or temperature, so its settings never equal those of our own jobs."""
    if not path.is_file() or not is_dump(path):
        return None
    recording = read_recording(path, timestep_fs)
    vacancies, positions = holes(recording), recording.positions
    features = {name: getattr(recording, name).astype(np.float32) for name in ("positions", "energy", "step")}
    features |= {"vacancies": vacancies, "region": np.array([positions.min(axis=0), positions.max(axis=0)])}
    result = {
        "atoms": len(positions),
        "defects": len(vacancies),
        "sample_ps": recording.frames * recording.frame_fs / 1e3,
    }
    features["mean_variance"] = recording.energy.mean()
    return Ingested(
        {"file": path.name}, result, features, {"pair_style": "unknown", "frame_fs": recording.frame_fs}, [path]
    )
