"""A fitted potential: its files, and the range in which it is known to hold."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers
from numpy.typing import NDArray

from analysis.potential.descriptors import Pairs
from orchestrator.models import Model
from workflows.potential import scripts
from workflows.potential.structures import neighbours

CORE = 0.93
"""The repulsive core sets in at this share of the shortest distance in the frames."""
_FILES = (scripts.POTENTIAL, *scripts.DOUBTS)


def surroundings(
    atoms: Atoms, pairs: Pairs, numbers: Sequence[int], cutoff: float
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The shortest distance for each pair of elements, and each atom's neighbours, the nearer counting for more."""
    kinds = np.searchsorted(numbers, atoms.numbers)
    lengths, shortest = np.linalg.norm(pairs.vectors, axis=1), np.full((len(numbers),) * 2, cutoff)
    np.minimum.at(shortest, (kinds[pairs.first], kinds[pairs.second]), lengths)
    return shortest, np.bincount(pairs.first, (1 - lengths / cutoff) ** 2, len(atoms)).astype(float)


@dataclass(frozen=True)
class Range:
    """What the training frames had."""

    elements: list[str]
    cutoff_angstrom: float
    shortest_angstrom: list[list[float]]
    """For each pair of elements. The repulsive core sets in just below."""
    crowding: list[float]
    """The least and the most that an atom had, of the sum over its neighbours of (1 - r / cutoff)²."""
    compositions: list[list[float]]
    """The projector onto the counts of elements whose energy the frames tell."""

    def objection(self, atoms: Atoms) -> str | None:
        """Why the potential cannot answer for these atoms, as far as their geometry tells."""
        if others := sorted(set(atoms.symbols) - set(self.elements)):
            return f"it has {', '.join(others)}, and the potential knows only {', '.join(self.elements)}"
        numbers = [atomic_numbers[each] for each in self.elements]
        try:
            pairs = neighbours(atoms, self.cutoff_angstrom)
        except ValueError as error:
            return str(error)
        shortest, crowding = surroundings(atoms, pairs, numbers, self.cutoff_angstrom)
        if (close := shortest < CORE * np.array(self.shortest_angstrom)).any() or _has_twins(atoms):
            return f"two atoms are closer ({shortest[close].min() if close.any() else 0:.2f} Å) than any that it knows"
        if crowding.min() < 0.75 * self.crowding[0] or crowding.max() > 1.2 * self.crowding[1]:
            atom, word = (
                (crowding.argmax(), "more") if crowding.max() > 1.2 * self.crowding[1] else (crowding.argmin(), "fewer")
            )
            return f"atom {atom + 1} has far {word} neighbours than any that the potential knows"
        counts = (atoms.numbers[:, None] == numbers).sum(axis=0)
        if np.abs(counts @ self.compositions - counts).max() > 0.01:
            return "no training frame tells the energy of its elements in these proportions"
        return None


def _has_twins(atoms: Atoms) -> bool:
    return len(np.unique(atoms.get_scaled_positions().round(6) % 1, axis=0)) < len(atoms)


@dataclass(frozen=True)
class Fitted:
    """The folder of one round's fit: the potential and its doubts, the scripts that run them, and fit.json."""

    folder: Path

    def save(
        self, known: Range, facts: dict[str, Any], coefficients: NDArray[np.float64], offsets: NDArray[np.float64]
    ) -> None:
        """All but the .yace files."""
        record = {"range": asdict(known), **facts, "coefficients": coefficients.tolist(), "offsets": offsets.tolist()}
        (self.folder / "fit.json").write_text(json.dumps(record))

    def record(self) -> dict[str, Any]:
        """What `save` was given."""
        return dict(json.loads((self.folder / "fit.json").read_text()))

    def arrays(self) -> dict[str, NDArray[np.uint8]]:
        """For the model: the very files that LAMMPS reads, so that no later code of ours can change them."""
        return {name: np.frombuffer((self.folder / name).read_bytes(), np.uint8) for name in _FILES}


def unpack(model: Model, folder: Path, names: tuple[str, ...] = _FILES) -> None:
    """Write a model's files."""
    for name in names:
        (folder / name).write_bytes(model.arrays[name].tobytes())
