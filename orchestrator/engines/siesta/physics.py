"""What an input asks SIESTA to do."""

import math
import re
from typing import Any, Literal

from orchestrator.engines.calculation import Estimate
from orchestrator.errors import InputError
from orchestrator.formats.fdf.deck import Deck, packed, real

MIXER = ("SCF.Mixer", "DM.MixingWeight", "DM.NumberPulay", "DM.NumberBroyden", "DM.NumberKick", "DM.FIRE")
"""What the labels of the mixer's options start with."""
OPTIMISERS = ("cg", "broyden", "fire")
_DYNAMICS = ("verlet", "nose", "parrinellorahman", "noseparrinellorahman", "anneal")
_ORBITALS = {"SZ": (1, 4), "SZP": (4, 9), "DZ": (2, 8)}
"""Of hydrogen, and of a heavier atom."""


def label(deck: Deck) -> str:
    """The stem of the files that SIESTA writes."""
    if "/" in (name := deck.word("SystemLabel", "siesta")):
        raise InputError(f"SystemLabel {name} would write outside the run's folder; give a name without a /")
    return name


def species(deck: Deck) -> list[tuple[str, ...]]:
    """Rows of index, atomic number, label and, at times, pseudopotential."""
    rows = [row for row in deck.rows("ChemicalSpeciesLabel") if len(row) > 2 and row[0].isdigit()]
    if outside := [row[2] for row in rows if "/" in row[2]]:
        raise InputError(f"the species {outside[0]} has a / in its label; give its file in a fourth column instead")
    return rows


def species_of_atoms(deck: Deck) -> list[str]:
    """The index of each atom's species, where the input lists the atoms."""
    return [row[3] for row in deck.rows("AtomicCoordinatesAndAtomicSpecies") if len(row) > 3]


def motion(deck: Deck) -> Literal["none", "relaxation", "dynamics", "other"]:
    """How the atoms move. `other` is what cannot go on from a saved geometry, such as force constants."""
    kind = deck.word("MD.TypeOfRun", "verlet" if deck.flag("Compat.Pre-v4-Dynamics") else "cg").lower()
    if kind in OPTIMISERS:
        return "relaxation" if deck.number("MD.Steps") > 0 else "none"
    return "dynamics" if kind in _DYNAMICS else "other"


def time_steps(deck: Deck) -> range:
    """The numbers of the steps of molecular dynamics."""
    first = int(deck.number("MD.InitialTimeStep", 1))
    last = max(1, deck.exactly("MD.Steps").number("MD.Steps") - first + 1)
    return range(first, int(deck.number("MD.FinalTimeStep", last)) + 1)


def spin_components(deck: Deck) -> int:
    """1 without spin, 2 for collinear spin, 4 for non-collinear spin and 8 with spin-orbit coupling."""
    if word := packed(deck.exactly("Spin").word("Spin")):
        if word.startswith(("spinorbit", "so")):
            return 8
        return 4 if word.startswith(("noncol", "nc")) else 2 if word.startswith(("p", "col")) else 1
    older = {"SpinOrbit": 8, "NonCollinearSpin": 4, "SpinPolarized": 2}
    return next((count for name, count in older.items() if deck.exactly(name).flag(name)), 1)


def names_kpoints(deck: Deck) -> bool:
    """Whether the input says which k-points it wants, if only Γ."""
    return any(map(deck.find, ("kgrid.MonkhorstPack", "kgrid.Cutoff", "kgrid.File")))


def kgrid(deck: Deck) -> list[int] | None:
    """The Monkhorst-Pack grid, as `grid_counts` gives it, if the input has one."""
    rows = [[int(real(word) or 0) for word in row[:3]] for row in deck.rows("kgrid.MonkhorstPack")[:3]]
    if rows:
        return grid_counts(rows) if all(len(row) == 3 for row in rows) else [row[0] for row in rows]
    return [int(count) for count in re.findall(r"\d+", deck.word("kgrid.MonkhorstPack"))] or None


def grid_counts(rows: list[list[int]]) -> list[int]:
    """The three counts of a diagonal k-grid, or all nine of another."""
    counts = [count for row in rows for count in row]
    return counts if any(count for place, count in enumerate(counts) if place % 4) else counts[::4]


def settings(deck: Deck) -> dict[str, Any]:
    """In the form that `read_run` gives. The last few keys are there only where they apply."""
    own_basis = any(map(deck.find, ("PAO.Basis", "PAO.BasisSizes"))) or deck.flag("User.Basis")
    found: dict[str, Any] = {
        "functional": f"{deck.word('XC.Functional', 'LDA')}-{deck.word('XC.Authors', 'CA')}",
        "basis": "custom" if own_basis else deck.word("PAO.BasisSize", "DZP"),
        "energy_shift_ry": deck.quantity("PAO.EnergyShift", "ry", 0) or None,  # Its default varies by version.
        "mesh_cutoff_ry": deck.quantity("MeshCutoff", "ry", 300.0),
        "temperature_k": deck.quantity("ElectronicTemperature", "k", 300.0),
        "spin_components": spin_components(deck),
        "net_charge": deck.number("NetCharge"),
    }
    if (grid := kgrid(deck)) and grid != [1, 1, 1]:
        found["kpoints"] = grid
    elif not grid and deck.number("kgrid.Cutoff"):
        found["kgrid_cutoff_angstrom"] = deck.quantity("kgrid.Cutoff", "ang", 0)
    for key, option in (("soft_confinement", "PAO.SoftDefault"), ("split_tail_norm", "PAO.SplitTailNorm")):
        if not deck.flag(option, default=True):
            found[key] = False
    if deck.flag("Spin.Fix"):
        found["total_spin"] = deck.number("Spin.Total")
    if motion(deck) == "relaxation":
        found["relaxed"] = "cell" if deck.flag("MD.VariableCell") else "atoms"
    return found


def estimate(deck: Deck, hydrogens: int, heavier: int, kinds: int) -> Estimate:
    """Set-up grows with the species, grid work with the orbitals and the mesh, and diagonalising as orbitals cubed."""
    light, heavy = _ORBITALS.get(deck.word("PAO.BasisSize").upper(), (5, 13))
    orbitals, spins = light * hydrogens + heavy * heavier, spin_components(deck)
    points = abs(math.prod(list(filter(None, kgrid(deck) or [16 if deck.number("kgrid.Cutoff") else 1]))[:3]))
    mesh = max(1.0, (deck.quantity("MeshCutoff", "ry", 300.0) or 100) / 100) ** 1.5
    setup = 0.22 * kinds**2 + 2.2e-3 * orbitals
    # Away from Γ the matrices are complex, but time reversal halves the points.
    step = spins * (1.1e-3 * orbitals * mesh + 1.9e-10 * orbitals**3 * (2 * points - 1))
    kind = motion(deck)
    geometries = {
        "none": 1,
        "relaxation": min(20, deck.number("MD.Steps") + 1),
        "dynamics": len(time_steps(deck)),
        "other": 6 * (hydrogens + heavier),
    }[kind]
    seconds = setup + geometries * (5.5 + orbitals / 600) * step
    return Estimate(seconds, seconds if kind == "other" else setup + 2 * step, 40_000 + 25 * orbitals * points)
