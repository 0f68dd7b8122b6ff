"""The SIESTA calculation of a flake, with a first density that is already close to the last."""

from __future__ import annotations

import json
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from analysis.gap.skeleton import HYDROGEN, SPECIES
from orchestrator.engines.siesta import Siesta, Start, boxed
from workflows.gap.selection import terms_of

if TYPE_CHECKING:
    from ase import Atoms

PSEUDOPOTENTIALS = Path(__file__).parent / "pseudos"


def calculation(atoms: Atoms, settings: dict[str, Any]) -> Siesta:
    """For a flake in the plane z = 0, with the fields of `parameters.Dft`."""
    own = settings["pseudopotentials"]
    tuned = settings["basis"] == "dzp" and not own
    return Siesta(
        boxed(atoms, settings["vacuum"], settings["mesh_cutoff_ry"]),
        Path(own) if own else PSEUDOPOTENTIALS,
        basis=settings["basis"].upper(),
        mesh_cutoff_ry=settings["mesh_cutoff_ry"],
        tolerance_ev=settings["tolerance_ev"],
        start=partial(first_guess, atoms) if tuned else None,
        overlapping_only=tuned,
        levels_only=True,
    )


@cache
def _calibration() -> dict[str, Any]:
    return dict(json.loads((Path(__file__).parent / "start.json").read_text()))


def first_guess(atoms: Atoms) -> Start:
    """A diagonal density matrix whose potential is within about 0.1 eV of the converged one.

    Tight binding gives the charges, and so the field of the BN domain, which the SCF is slow to
    find. start.json has its parameters, and the DZP occupations and bond charges that make the
    first Hamiltonian match the last in least squares on one C62H20 flake.
    """
    from analysis.gap.tight_binding import Solution

    calibration = _calibration()
    flake = terms_of(atoms)
    solution = Solution(flake, np.array(calibration["tight_binding"]))
    charges = calibration["charge_scale"] * solution.charges()
    given = np.array(calibration["bond_charge"])[tuple(flake.flake.species[flake.bonds])]
    np.add.at(charges, flake.flake.order[flake.bonds], [given, -given])
    occupations = [np.array(calibration["occupations"][symbol]) for symbol in atoms.symbols]
    for orbitals, symbol, charge in zip(occupations, atoms.symbols, charges, strict=True):
        orbitals[0 if symbol == SPECIES[HYDROGEN] else 3] -= charge  # The first s, or the first p_z.
    # The smaller the gap, the more charge a small step moves between the edges.
    return Start(np.concatenate(occupations), first_weight=min(0.1, 0.015 + 0.15 * solution.gap_ev))
