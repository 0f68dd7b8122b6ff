"""SIESTA's levels, bands and densities of states."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from orchestrator.engines.siesta.quantities import read_text
from orchestrator.errors import InputError
from orchestrator.formats.fdf.deck import ANGSTROM_PER_BOHR

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Bands:
    """Bands along the input's BandLines, or at its BandPoints."""

    distances_per_angstrom: Array
    """(points,) along the path."""
    energies_ev: Array
    """(points, spins, bands), not shifted by the Fermi level."""
    fermi_ev: float
    ticks: list[tuple[float, str]]
    """The distance and name of each corner of the path."""


@dataclass(frozen=True)
class Dos:
    """The total density of states."""

    energies_ev: Array
    """(points,), not shifted by the Fermi level."""
    states_per_ev: Array
    """(points, spin components). Without spin, the one column counts the states of one spin."""
    fermi_ev: float | None


def _numbers(text: str) -> Array:
    # Fixed-point columns run together once a level is below -1000 eV.
    return np.array(re.sub(r"(?<=\d)-", " -", text).split(), dtype=float)


def read_eigenvalues(path: Path) -> tuple[float, Array, int]:
    """The Fermi level, the levels (k-points, spins, bands), and the spin field."""
    try:
        first, second, body = read_text(path).strip().split("\n", 2)
        fermi, (bands, spin, points) = float(first.split()[0]), map(int, second.split()[:3])
        table = _numbers(body).reshape(points, -1)[:, 1:]
        if table.shape[1] not in (bands, 2 * bands) or (spin <= 2 and table.shape[1] != spin * bands):
            raise ValueError
        if not np.isfinite(table).all():
            raise ValueError
    except ValueError, IndexError:
        raise InputError(f"{path}: not a whole SIESTA eigenvalue file; was the run cut off?") from None
    return fermi, np.sort(table.reshape(points, 2 if spin == 2 else 1, -1)), spin


def gap_ev(levels: Array, filled: float) -> float | None:
    """Above `filled` of the sorted levels (k-points, levels): zero for a metal, and None if no level is on one side."""
    if abs(filled - (top := round(filled))) > 1e-4:  # A band is partly filled.
        return 0.0
    if not 0 < top < levels.shape[1]:
        return None
    return round(max(0.0, float(levels[:, top].min() - levels[:, top - 1].max())), 6)


def _only(folder: Path, suffix: str) -> Path | None:
    return max(folder.glob(f"*.{suffix}"), key=lambda path: path.stat().st_mtime, default=None)


def read_bands(folder: Path) -> Bands | None:
    """The bands of the run in `folder`, or None if it made none."""
    if not (path := _only(folder, "bands")):
        return None
    try:
        lines = read_text(path).splitlines()
        along_lines = len(lines[3].split()) == 3 and "." not in lines[3]
        head, columns = (3, 1) if along_lines else (2, 3)
        bands, spins, points = map(int, lines[head].split())
        ticks = [re.fullmatch(r" *(\S+) +'(.*)' *", line) for line in lines]
        body = [line for line, tick in zip(lines, ticks, strict=True) if not tick][head + 1 :]
        width = columns + bands * (spins := 2 if spins == 2 else 1)
        table = _numbers(" ".join(body))[: points * width].reshape(points, width)
    except ValueError, IndexError:
        raise InputError(f"{path}: not a whole SIESTA bands file; was the run cut off?") from None
    steps = np.linalg.norm(np.diff(table[:, :columns], axis=0, prepend=table[:1, :columns]), axis=1)
    corners = [(float(tick[1]) / ANGSTROM_PER_BOHR, tick[2].strip()) for tick in ticks if tick]
    energies = table[:, columns:].reshape(points, spins, bands)
    return Bands(steps.cumsum() / ANGSTROM_PER_BOHR, energies, float(lines[0].split()[0]), corners)


def read_dos(folder: Path) -> Dos | None:
    """The density of states of the run in `folder`, or None if it made none."""
    if not (path := _only(folder, "DOS")):
        return None
    table, levels = np.loadtxt(path, ndmin=2), path.with_suffix(".EIG")
    return Dos(table[:, 0], table[:, 1:], float(read_text(levels, 100).split()[0]) if levels.is_file() else None)
