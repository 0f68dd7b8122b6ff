"""Telling the graphene sheet in a dump from whatever else is in the box. Lengths are in Å."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from analysis.vibration.probe import Array
from orchestrator.formats.bonds import Pairs, close_pairs
from orchestrator.formats.dumps import Snapshot, nearest_images

MIN_ATOMS = 12
BOND_RANGE = (1.2, 1.8)
"""Longer than a bond to hydrogen, and shorter than one to a substrate."""
_MAX_TILT = 0.1
"""The mean squared sine of the bonds' angles to the plane. A nanotube has 0.25."""
_ALIGNED = 0.99
_UPRIGHT = 0.7
_SMALLEST_SHARE = 0.25
"""A flat piece that is smaller than this, beside the largest, is an adsorbed molecule."""
_STILL = 2e-4
"""What rounding a coordinate to six digits can make of no movement."""


@dataclass(frozen=True)
class Lattice:
    """One connected, flat honeycomb."""

    atoms: NDArray[np.intp]
    """Its atoms' places in a snapshot."""
    bonds: NDArray[np.intp]
    """(2, bonds): places in `atoms`."""
    axes: Array
    """(3, 3): two directions in its plane, then its normal. They are the dump's own if it lies along them."""
    vibrates: bool
    clamped: bool
    """Whether part of it vibrates while a frame stays where it is."""
    carriers: NDArray[np.bool_]
    """Which of its atoms are a rigid frame that is itself on the move."""


def find_sheet(frames: Sequence[Snapshot], types: Collection[str] = (), number: int | None = None) -> Lattice:
    """The one vibrating sheet in a dump's first `frames`, or a ValueError that says how to pick it."""
    first = frames[0]
    present = np.unique(first.types).tolist()
    if unknown := sorted(set(types) - set(present)):
        raise ValueError(f"--types: it has no type {unknown[0]}, only {', '.join(present[:12]) or 'atoms without one'}")
    bonds = _lattice_bonds(frames, types)
    labels = connected_components(bonds.graph())[1]
    sheets: list[Lattice] = []
    sizes = np.bincount(labels)
    for label in np.argsort(-sizes):
        if sizes[label] < max(MIN_ATOMS, _SMALLEST_SHARE * len(sheets[0].atoms) if sheets else 0):
            break
        if sheet := _as_sheet(labels == label, bonds, frames):
            sheets.append(sheet)
    if not sheets:
        raise ValueError(
            "it holds no graphene sheet: no atoms form a flat honeycomb with bonds of about 1.4 Å. "
            "If its lengths are in another unit, write it with `dump_modify units yes`"
        )
    # A frozen layer is a substrate. If none moves yet, the dump may begin with a minimisation.
    sheet = _choose([each for each in sheets if each.vibrates] or sheets, first, number)
    names, counts = np.unique(first.types[sheet.atoms], return_counts=True)
    if not types and {"B", "N"} <= set(names[counts > counts.sum() / 4]):
        raise ValueError("its sheet is boron nitride, and the detector knows only graphene")
    return sheet


def _lattice_bonds(frames: Sequence[Snapshot], types: Collection[str]) -> Pairs:
    """The bonds that are left once gas, hydrogen and a substrate are set aside."""
    frame = frames[0]
    # In one frame of a hot sheet, some bonds are out of range.
    steady = [nearest_images(each.positions, frame.positions, each.cell, each.periodic) for each in frames[:3]]
    pairs = close_pairs(np.mean(steady, axis=0), frame.cell[frame.periodic], BOND_RANGE[1])
    bonds = pairs.where(pairs.lengths > BOND_RANGE[0])
    if not types:
        # A type is the sheet's if its atoms mostly have two or three bonds. Loose atoms have no say.
        counts, near, names = bonds.counts, pairs.counts > 0, np.unique(frame.types)
        typical = {name: np.median(each) for name in names if len(each := counts[near & (frame.types == name)])}
        types = [name for name, count in typical.items() if 2 <= count <= 3 or len(names) == 1]
    return bonds.among(np.isin(frame.types, list(types)))


def _as_sheet(members: NDArray[np.bool_], bonds: Pairs, frames: Sequence[Snapshot]) -> Lattice | None:
    bonds, atoms = bonds.among(members), np.flatnonzero(members)
    directions = bonds.vectors / bonds.lengths[:, None]
    tilts, axes = np.linalg.eigh(directions.T @ directions / len(directions))
    if tilts[0] > _MAX_TILT or np.mean(bonds.counts[atoms] == 3) < 0.3 or not 1.3 < np.median(bonds.lengths) < 1.62:
        return None
    facing = np.abs(axes[:, 0]).argmax()
    axes = np.eye(3)[[*np.delete(range(3), facing), facing]] if abs(axes[facing, 0]) > _ALIGNED else axes.T[::-1]
    adatoms = bonds.first[(bonds.counts[bonds.first] == 1) & (np.abs(directions @ axes[2]) > _UPRIGHT)]
    members[adatoms] = False
    bonds, atoms = bonds.among(members), np.flatnonzero(members)
    flexes = np.zeros(len(members), dtype=bool)
    for frame in frames[1:]:
        moved = nearest_images(frame.positions, frames[0].positions, frame.cell, frame.periodic) - frames[0].positions
        rises = moved @ axes[2]
        flexes[bonds.first[np.abs(rises[bonds.second] - rises[bonds.first]) > _STILL]] = True
    carriers = ~flexes[atoms] & (np.abs(rises[atoms]) > _STILL)
    carriers &= carriers.sum() >= MIN_ATOMS
    vibrates = bool(flexes.any())
    clamped = vibrates and not carriers.any() and bool((~flexes[atoms]).sum() >= MIN_ATOMS)
    return Lattice(atoms, np.searchsorted(atoms, [bonds.first, bonds.second]), axes, vibrates, clamped, carriers)


def _choose(sheets: list[Lattice], frame: Snapshot, number: int | None) -> Lattice:
    sheets = sorted(sheets, key=lambda sheet: _height(sheet, frame))
    if number is None and len(sheets) == 1:
        return sheets[0]
    if number is None or not 1 <= number <= len(sheets):
        listed = "; ".join(
            f"{place}: {len(sheet.atoms)} atoms at a height of {_height(sheet, frame):.1f} Å"
            for place, sheet in enumerate(sheets[:6], 1)
        )
        if not frame.cell.any():
            listed += "; they may be parts of one, which the edges of a box cut, but the file gives no box"
        raise ValueError(
            f"it holds {len(sheets)} sheet{'s' if len(sheets) > 1 else ''} ({listed}). "
            "Dump the group of one, or give `predict vacancies` its number with --sheet or its atom types with --types"
        )
    return sheets[number - 1]


def _height(sheet: Lattice, frame: Snapshot) -> float:
    positions = frame.positions[sheet.atoms]
    return float(np.mean(nearest_images(positions, positions[:1], frame.cell, frame.periodic) @ sheet.axes[2]))
