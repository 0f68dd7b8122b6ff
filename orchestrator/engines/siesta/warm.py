"""Starting a point of a sweep from the densities of its finished neighbours."""

import contextlib
import hashlib
import re
import uuid
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from orchestrator.engines.siesta import physics, structure
from orchestrator.engines.siesta.density import Density
from orchestrator.formats.fdf.deck import Deck, packed

Array = NDArray[np.float64]
MAX_FILES, MAX_BYTES = 48, 2**31
_NUMBER = re.compile(r"(?<![\w.])[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.])")
_GEOMETRY = frozenset(map(packed, (*structure.CELL, *structure.ATOMS)))
_MOST_NEIGHBOURS = 3
_MAX_GAIN = 8
"""How far extrapolation may multiply the neighbours' own errors."""
_DAMAGED = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)


def start_is_immaterial(deck: Deck) -> bool:
    """Whether the SCF has one solution, and is taken close enough to it that its start leaves no trace."""
    by_hamiltonian = (
        deck.flag("SCF.H.Converge", default=True) and (deck.quantity("SCF.H.Tolerance", "ev", 1e-3) or 1) <= 0.01
    )
    by_density = deck.flag("SCF.DM.Converge", default=True) and deck.number("SCF.DM.Tolerance", 1e-4) <= 1e-3
    return (
        (by_hamiltonian or by_density)
        and physics.spin_components(deck) == 1
        and physics.motion(deck) == "none"
        and deck.word("SolutionMethod", "diagon").lower() == "diagon"
        and not deck.starting("DFTU", "LDAU", "Lua", "SCF.Read", "File.DM", "DM.Formatted", "DM.Init.Random")
        and not any(map(deck.flag, ("Harris.Functional", "SingleExcitation")))
        and deck.word("SCF.Mix").lower() != "charge"
        and deck.flag("DM.UseSaveDM", default=True)
    )


def finishing_options(deck: Deck) -> dict[str, object]:
    """Options that end an SCF sooner, at the same residual."""
    # Otherwise the file is left with the density of the last step but one, whose error extrapolation would multiply.
    options: dict[str, object] = {"Write.DM": "false", "Write.DM.End.Of.Cycle": "true"}
    if not deck.starting(*physics.MIXER):
        options["SCF.Mixer.History"] = 8
    # When the Hamiltonian is mixed, dHmax is the residual, and dDmax only tells how far the step before was from the
    # end. At SIESTA's own tolerances, it would have one more step confirm what the residual has shown.
    residual_ev = deck.quantity("SCF.H.Tolerance", "ev", 1e-3) if deck.flag("SCF.H.Converge", default=True) else None
    mixes_hamiltonian = not deck.find("SCF.Mix") or deck.word("SCF.Mix").lower() == "hamiltonian"
    usual = deck.number("SCF.DM.Tolerance", 1e-4) >= 1e-4 and not deck.flag("Compat.Pre-v4-DM-H")
    if mixes_hamiltonian and usual and residual_ev and residual_ev <= 1e-3:
        options["SCF.DM.Converge"] = "false"
    return options


class Neighbours:
    """The stored densities of inputs that have the same `files` as `deck`, and differ from it in numbers alone."""

    def __init__(self, folder: Path, deck: Deck, files: Sequence[str]) -> None:
        entries = [entry for entry in deck.entries if packed(entry.label) not in ("systemlabel", "systemname")]
        texts = [entry.text() for entry in entries]
        same = [*(_NUMBER.sub("#", text) for text in texts), *files, *physics.species_of_atoms(deck)]
        self.folder, self.family = folder, hashlib.sha256("\n".join(same).encode()).hexdigest()[:32]
        numbers = [np.array(_NUMBER.findall(text), float) for text in texts]
        # A density follows the atoms closely, and hardly notices a cutoff or a k-grid.
        self.point = np.concatenate(
            [
                each if packed(entry.label) in _GEOMETRY else 1e-3 * np.arcsinh(each)
                for entry, each in zip(entries, numbers, strict=True)
            ]
        )

    def guess(self) -> Density | None:
        """The nearest density or, where neighbours lie on a line through this point, a polynomial through theirs."""
        offsets = sorted(self._offsets(), key=lambda each: float(np.linalg.norm(each[1])))
        with contextlib.suppress(*_DAMAGED):  # Another worker may have just evicted one.
            if offsets:
                weights = _weights([offset for _, offset in offsets])
                return _combined([(weight, _load(offsets[index][0])) for index, weight in weights.items()])
        return None

    def _offsets(self) -> Iterator[tuple[Path, Array]]:
        for path in self.folder.glob(f"{self.family}-*.npz"):
            with contextlib.suppress(*_DAMAGED), np.load(path) as stored:
                yield path, stored["point"] - self.point

    def keep(self, density: Density) -> None:
        """Store this point's density, and drop the oldest of any family beyond the limits."""
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / f"{self.family}-{uuid.uuid4().hex}.npz"
        with path.with_suffix(".partial").open("wb") as file:
            np.savez(file, point=self.point, **vars(density))
        path.with_suffix(".partial").rename(path)
        stored = []
        for each in self.folder.iterdir():
            with contextlib.suppress(FileNotFoundError):
                stored.append((each.stat().st_mtime_ns, each.stat().st_size, each))
        held = 0
        for count, (_, size, each) in enumerate(sorted(stored, reverse=True), 1):
            if (held := held + size) > MAX_BYTES or count > MAX_FILES:
                each.unlink(missing_ok=True)


def _load(path: Path) -> Density:
    with np.load(path) as stored:
        return Density(stored["header"], stored["lengths"], stored["columns"], stored["values"])


def _weights(offsets: Sequence[Array]) -> dict[int, float]:
    """Lagrange's, for the nearest of `offsets` and the next few in line with it, by their index."""
    if not (distance := float(np.linalg.norm(offsets[0]))):
        return {0: 1.0}
    direction, along, weights = offsets[0] / distance, {0: distance}, {0: 1.0}
    for index, offset in enumerate(offsets):
        place = float(offset @ direction)
        in_line = np.linalg.norm(offset - place * direction) < 0.02 * abs(place)
        if in_line and len(along) < _MOST_NEIGHBOURS and min(abs(place - each) for each in along.values()) > 0:
            more = along | {index: place}
            tried = {i: float(np.prod([t / (t - more[i]) for j, t in more.items() if j != i])) for i in more}
            if sum(map(abs, tried.values())) <= _MAX_GAIN:
                along, weights = more, tried
    return weights


def _combined(terms: Sequence[tuple[float, Density]]) -> Density:
    """On the first one's pairs of orbitals. Where another lacks a pair, the first stands in for it."""
    first = terms[0][1]
    if any(not np.array_equal(first.header, density.header) for _, density in terms):
        return first
    wanted, values = _pairs(first), np.zeros_like(first.values)
    for weight, density in terms:
        order = np.argsort(pairs := _pairs(density))
        at = order[np.searchsorted(pairs, wanted, sorter=order).clip(max=len(pairs) - 1)]
        values += weight * np.where(pairs[at] == wanted, density.values[at], first.values)
    return Density(first.header, first.lengths, first.columns, values)


def _pairs(density: Density) -> NDArray[np.int64]:
    rows = np.repeat(np.arange(len(density.lengths)), density.lengths)
    return np.asarray(rows * 2**32 + density.columns)
