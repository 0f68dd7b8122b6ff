"""Following a sheet through a dump: in one piece, and without its drift. Lengths are in Å."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from analysis.vibration.probe import Array
from orchestrator.formats.dumps import Dump, Snapshot, nearest_images
from workflows.vacancy.lattice import Lattice

_GAP = 2.0
"""An empty strip this wide across the box is a frame or vacuum. Without one, the sheet is periodic."""
_STRAYED = 5.0
_BLOCK_POSITIONS = 200_000
_LONGEST_STEP_FS = 50.0


class Follower:
    """Follows a sheet through a dump, in one piece, and keeps the time and the mean box."""

    def __init__(self, dump: Dump, sheet: Lattice, first: Snapshot, timestep_fs: float) -> None:
        self.dump, self.sheet, self.last, self.timestep_fs = dump, sheet, first, timestep_fs
        periods = first.cell[first.periodic]
        self.start, self.endless = gather(first.positions[sheet.atoms], periods)
        """The sheet in the first frame, and along which of the periodic cell vectors it goes on for ever."""
        rises = np.abs(periods @ sheet.axes[2])
        self.endless &= rises < 0.8 * np.linalg.norm(periods, axis=1)  # Ripples may fill a low box.
        if (rises[self.endless] > _GAP).any():
            raise ValueError("the sheet lies askew across the periodic box; two of the box's edges should lie along it")
        self._fixed = periods[self.endless] @ sheet.axes.T
        self.intervals_fs: Counter[float] = Counter()
        self.frames, self.cells = 0, np.zeros((3, 3))

    def blocks(self, snapshots: Iterable[Snapshot]) -> Iterator[Array]:
        """(frames, atoms, 3) along the sheet's axes.

        Unless it is plainly clamped, every atom is there twice: as its frame sees it, then without any rigid motion.
        """
        block, previous = [], self.start
        for snapshot in snapshots:
            positions = nearest_images(snapshot.positions[self.sheet.atoms], previous, snapshot.cell, snapshot.periodic)
            if "id" not in self.dump.frame.columns:
                self._check_order(positions - previous, snapshot)
            self._count(snapshot)
            block.append(previous := positions)
            if len(block) * len(positions) >= _BLOCK_POSITIONS:
                yield self._without_drift(np.array(block))
                block.clear()
        if block:
            yield self._without_drift(np.array(block))

    def _check_order(self, moves: Array, snapshot: Snapshot) -> None:
        if np.linalg.norm((moves - moves.mean(axis=0)) @ self.sheet.axes[:2].T, axis=1).max() > 1:
            raise ValueError(
                f"it has no id column, and at step {snapshot.step} atoms change places or cross the edge of a box "
                "that it does not give. Write it with `dump custom ... id type x y z`"
            )

    def _count(self, snapshot: Snapshot) -> None:
        if (steps := snapshot.step - self.last.step) > 0:
            interval_fs = steps * self.timestep_fs
            if snapshot.time_ps is not None and self.last.time_ps is not None:
                interval_fs = max(0, 1e3 * (snapshot.time_ps - self.last.time_ps))
                # No atoms are run with such a step, so this TIME is in fs, as with `units real`.
                if not self.dump.frame.units and interval_fs >= steps * _LONGEST_STEP_FS:
                    interval_fs /= 1e3
            self.intervals_fs[float(f"{interval_fs:.6g}")] += 1
        self.last, self.frames, self.cells = snapshot, self.frames + 1, self.cells + snapshot.cell

    def _without_drift(self, block: Array) -> Array:
        block, start = block @ self.sheet.axes.T, self.start @ self.sheet.axes.T
        if self.sheet.clamped:
            return block
        # An atom that has come off must not pull the centre with it.
        own, now = (each - each.mean(axis=-2, keepdims=True) for each in (start, block))
        radii = [np.sqrt(np.einsum("...i,...i", each, each)) for each in (own, now)]
        weights = (np.abs(radii[1] - radii[0]) < _STRAYED) + 1e-12
        weights = (weights / weights.sum(axis=1, keepdims=True))[:, None]
        centres, homes = weights @ block, weights @ start
        held = (centres - homes) * [1, 1, 0]
        if self.sheet.carriers.any():
            held[:, 0, 2] = np.median((block - start)[:, self.sheet.carriers, 2], axis=1)
        free = block - centres
        if len(self._fixed) < 2:
            # Kabsch's best rotation. A heavy weight on a ribbon's period lets it turn only about that.
            overlap = (free.mT * weights) @ (start - homes) + 1e6 * self._fixed.T @ self._fixed
            left, _, right = np.linalg.svd(overlap)
            left[:, :, 2] *= np.linalg.det(left @ right)[:, None]
            free = free @ left @ right
        return np.concatenate([block - held, free + homes], axis=1)


def gather(positions: Array, periods: Array) -> tuple[Array, NDArray[np.bool_]]:
    """`positions` in one piece, cut where the gap between images is widest, and which `periods` have no gap."""
    endless = np.zeros(len(periods), dtype=bool)
    for axis, inverse in enumerate(np.linalg.pinv(periods).T):
        ordered = np.sort((fractions := positions @ inverse) % 1)
        gaps = np.diff(ordered, append=ordered[0] + 1)
        images = np.floor(fractions - ordered[gaps.argmax()] - gaps.max() / 2)
        positions = positions - np.outer(images - np.median(images).round(), periods[axis])
        endless[axis] = gaps.max() / np.linalg.norm(inverse) < _GAP
    return positions, endless
