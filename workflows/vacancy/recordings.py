"""A sheet's vibration, from someone's LAMMPS dump."""

import sys
from collections.abc import Collection
from dataclasses import dataclass
from itertools import chain, islice, product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from analysis.vibration.probe import Array
from analysis.vibration.statistics import summarise
from orchestrator.campaign import Ingested
from orchestrator.errors import InputError
from orchestrator.formats.dumps import Dump, Snapshot, is_dump, nearest_images
from workflows.vacancy.following import Follower, gather
from workflows.vacancy.lattice import BOND_RANGE, MIN_ATOMS, Lattice, find_sheet

MIN_FRAMES = 10
MIN_PICOSECONDS = 1.0
MAX_SPAN = 1400.0
_BONDED = 1.9
_HALO = 10.0
_SAME_PLACE = 1.4
_SURROUNDINGS, _LOPSIDED = 5.0, 0.85
"""The centre of a disc of that radius moves so far when an edge cuts it 2.5 Å from its middle."""


@dataclass(frozen=True)
class Recording:
    """The vibrating atoms, gathered into one piece. Lengths are in Å, along the sheet's own two axes."""

    positions: Array
    energy: Array
    step: Array
    frozen: Array
    """The positions of the atoms that never move, with their periodic images."""
    held_unseen: bool
    """Whether atoms that are not in the dump hold the sheet."""
    periods: Array
    """(0 to 2, 2): the cell vectors along which the vibrating atoms go on for ever."""
    axes: Array
    """(3, 3): the sheet's two axes and its normal, in the dump's coordinates."""
    first: Snapshot
    """The dump's first frame."""
    atoms: NDArray[np.intp]
    """The vibrating atoms' places in that frame."""
    frame_fs: float
    sample_ps: float

    def with_images(self, values: NDArray[Any]) -> tuple[Array, NDArray[Any]]:
        """The positions, with a halo of periodic images so that the box's edge is no edge, and `values` for each."""
        low, high = self.positions.min(axis=0) - _HALO, self.positions.max(axis=0) + _HALO
        reach = np.ceil((high - low) @ np.abs(np.linalg.pinv(self.periods)) / 2).astype(int)
        shifts = np.array(list(product(*(range(-each, each + 1) for each in reach)))) @ self.periods
        kept = [((self.positions > low - shift) & (self.positions < high - shift)).all(axis=1) for shift in shifts]
        points = [self.positions[some] + shift for some, shift in zip(kept, shifts, strict=True)]
        return np.concatenate(points), np.concatenate([values[some] for some in kept])

    def own(self, points: Array) -> NDArray[np.bool_]:
        """Which of `points` belong to the sheet. Of a point on the box's edge and its image, one does."""
        if not len(self.periods):
            return np.ones(len(points), dtype=bool)
        inverse = np.linalg.pinv(self.periods)
        middle = ((fractions := self.positions @ inverse).min(axis=0) + fractions.max(axis=0)) / 2
        offsets = points @ inverse - middle
        beyond = ((np.abs(offsets) - 0.5) / np.linalg.norm(inverse, axis=0)).max(axis=1)
        kept = beyond < -_SAME_PLACE
        on_edge = np.flatnonzero(np.abs(beyond) <= _SAME_PLACE)
        for index in on_edge[np.argsort(beyond[on_edge])]:
            images = np.rint(offsets[kept] - offsets[index])
            apart = np.linalg.norm(points[kept] - points[index] - images @ self.periods, axis=1)
            kept[index] = not (images.any(axis=1) & (apart < _SAME_PLACE)).any()
        return np.asarray(kept)

    def on_free_edge(self, points: Array) -> NDArray[np.bool_]:
        """Which of `points` are within about 2.5 Å of an edge that nothing holds. It flaps as a vacancy's rim does."""
        if self.held_unseen or not len(points):
            return np.zeros(len(points), dtype=bool)
        atoms = self.with_images(self.energy)[0]
        apart, nearest = KDTree(atoms, balanced_tree=False).query(points, k=min(40, len(atoms)))
        offsets = (atoms[nearest] - points[:, None]) * (near := apart < _SURROUNDINGS)[..., None]
        lopsided = np.linalg.norm(offsets.sum(axis=1), axis=1) >= _LOPSIDED * near.sum(axis=1)
        return np.asarray(lopsided & (KDTree(self.frozen).query(points)[0] > _SURROUNDINGS))

    @property
    def has_free_edges(self) -> bool:
        """A few atoms beside a cluster of vacancies are no edge."""
        return bool(self.on_free_edge(self.positions[:: len(self.positions) // 700 + 1]).mean() > 0.01)

    def in_the_box(self, points: Array) -> Array:
        """Where `points` were in the dump's first frame: their two coordinates along the sheet, inside the box."""
        images, atoms = self.with_images(np.arange(len(self.atoms)))
        nearest, first = KDTree(images).query(points)[1], self.first
        places = first.positions[self.atoms[atoms[nearest]]] + (points - images[nearest]) @ self.axes[:2]
        places = nearest_images(places, first.origin + first.cell.sum(axis=0) / 2, first.cell, first.periodic)
        return np.delete(places, np.abs(self.axes[2]).argmax(), axis=1)


def read_recording(path: Path, timestep_fs: float, types: Collection[str] = (), number: int | None = None) -> Recording:
    """Reduce the sheet in a dump, a block of frames at a time. `types` or `number` pick one among several."""
    dump = Dump(path)
    snapshots = dump.snapshots(need_ids=False)
    first = [next(snapshots)]
    first += islice(snapshots, MIN_FRAMES - 1)
    try:
        if dump.frame.units == "lj":
            raise ValueError("lengths in lj units cannot be turned into Å")
        if len(first) < MIN_FRAMES:
            raise ValueError(f"{len(first)} frames are too few to show a vibration; record 4 ps in 40 frames or more")
        follower = Follower(dump, find_sheet(first, types, number), first[0], timestep_fs)
        summary = summarise(follower.blocks(chain(first, snapshots)))
        if dump.cut_off:
            print(f"warning: {path}: its last frame is cut off, and is left out", file=sys.stderr)
        return _recording({name: values.astype(float) for name, values in summary.items()}, follower, first[0])
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def _is_held(sheet: Lattice, as_seen: Array, without_drift: Array) -> bool:
    """Whether the sheet's motion as a whole is a drum's, not a drift. What holds it may not be in the dump."""
    rim = np.bincount(sheet.bonds[0], minlength=len(as_seen)) < 3
    has_anchors = np.quantile(as_seen, 0.01) <= np.quantile(without_drift, 0.01) / 2
    return bool(has_anchors or (rim.any() and np.median(as_seen[rim]) < np.median(as_seen) / 2))


def _recording(both: dict[str, Array], follower: Follower, first: Snapshot) -> Recording:
    sheet, intervals, last = follower.sheet, follower.intervals_fs, follower.last
    if (picoseconds := sum(each * count for each, count in intervals.items()) / 1e3) < MIN_PICOSECONDS:
        hint = f". If the time step was not {follower.timestep_fs:g} fs, give --timestep-fs"
        raise ValueError(
            f"{follower.frames} frames over {picoseconds:g} ps are too few to show a vibration; record 4 ps or more"
            + (hint if last.time_ps is None else "")
        )
    view = 0 if sheet.clamped or _is_held(sheet, *both["energy"].reshape(2, -1)) else 1
    positions, energy, step = (
        np.split(both[name], [len(sheet.atoms)])[view] for name in ("positions", "energy", "step")
    )
    frozen = step <= 1e-4 * np.quantile(step, 0.99)
    if (~frozen).sum() < MIN_ATOMS:
        raise ValueError("the atoms do not move out of the plane")
    # An atom that has come off flies far, and would drown the map.
    moving = ~frozen & (energy < max(4.0, 50 * np.median(energy[~frozen])))
    cell = (follower.cells / follower.frames)[first.periodic][follower.endless] @ sheet.axes[:2].T
    bonds = positions[sheet.bonds[1]] - positions[sheet.bonds[0]]
    lengths = np.linalg.norm(bonds - np.rint(bonds @ np.linalg.pinv(cell)) @ cell, axis=1)
    if np.mean((lengths < BOND_RANGE[0] - 0.1) | (lengths > BOND_RANGE[1])) > 0.05:
        raise ValueError(
            "the sheet folds or comes apart during the run; give a stretch in which it stays whole and flat"
        )
    gathered, endless = gather(positions[moving], cell)
    if np.ptp(gathered, axis=0).max() > MAX_SPAN:
        raise ValueError(f"the sheet is wider than the limit of {MAX_SPAN:g} Å")
    around = np.array(list(product((0, -1, 1), repeat=len(cell)))) @ cell
    frame_fs = intervals.most_common(1)[0][0]
    return Recording(
        gathered,
        energy[moving],
        step[moving],
        (positions[frozen] + around[:, None]).reshape(-1, 2),
        view == 0 and not frozen.any(),
        cell[endless],
        sheet.axes,
        first,
        sheet.atoms[moving],
        frame_fs,
        round(picoseconds + (follower.frames - intervals.total()) * frame_fs / 1e3, 6),
    )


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
    return found[recording.own(found) & enclosed]


def ingest(path: Path, timestep_fs: float) -> Ingested | None:
    """A dump says nothing of its potential or temperature, so its settings never equal those of our own jobs."""
    if not is_dump(path):
        return None
    recording = read_recording(path, timestep_fs)
    vacancies, positions = holes(recording), recording.positions
    features = {name: getattr(recording, name).astype(np.float32) for name in ("positions", "energy", "step")}
    features |= {"vacancies": vacancies, "region": np.array([positions.min(axis=0), positions.max(axis=0)])}
    result = {
        "atoms": len(positions),
        "defects": len(vacancies),
        "sample_ps": recording.sample_ps,
    }
    features["mean_variance"] = recording.energy.mean()
    settings = {"pair_style": "unknown", "frame_fs": recording.frame_fs}
    return Ingested({"file": path.name}, result, features, settings, Dump(path).files, engine="lammps")
