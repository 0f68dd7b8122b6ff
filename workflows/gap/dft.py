"""The SIESTA calculation of a flake, with a first density that is already close to the last."""

from __future__ import annotations

import json
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from analysis.gap.skeleton import CARBON, HYDROGEN, SPECIES, skeleton
from orchestrator.engines.siesta import Siesta, Start, boxed
from workflows import PSEUDOPOTENTIALS
from workflows.gap.selection import terms_of

if TYPE_CHECKING:
    from ase import Atoms


def calculation(atoms: Atoms, settings: dict[str, Any]) -> Siesta:
    """For a flake in the plane z = 0, with the fields of `parameters.Dft`."""
    own = settings["pseudopotentials"]
    spin, relax = settings.get("spin", False), settings.get("relax", False)
    tuned = settings["basis"] == "dzp" and not own and not spin
    if spin:
        atoms = with_moments(atoms)
    return Siesta(
        boxed(atoms, settings["vacuum"], settings["mesh_cutoff_ry"]),
        Path(own) if own else PSEUDOPOTENTIALS,
        basis=settings["basis"].upper(),
        mesh_cutoff_ry=settings["mesh_cutoff_ry"],
        tolerance_ev=tolerance_ev(settings),
        start=partial(first_guess, atoms) if tuned else None,
        overlapping_only=tuned,
        levels_only=not spin,
        spin=spin,
        relax="atoms" if relax else None,
    )


def tolerance_ev(settings: dict[str, Any]) -> float:
    """The SCF's tolerance. Moments and forces settle later than the gap."""
    asked: float = settings["tolerance_ev"]
    return min(asked, 0.003) if settings.get("spin") or settings.get("relax") else asked


def with_moments(atoms: Atoms) -> Atoms:
    """Opposite moments on the two sublattices, as in any magnetic ground state of a honeycomb (Lieb's theorem)."""
    flake, moments = skeleton(atoms.numbers, atoms.positions, radicals=True), np.zeros(len(atoms))
    moments[flake.order[: flake.size]] = 0.5 * flake.sublattices() * (flake.species[: flake.size] == CARBON)
    # SIESTA would give full moments to all atoms if none had one.
    moments[flake.order[0]] = moments[flake.order[0]] or 0.01
    magnetic = atoms.copy()
    magnetic.set_initial_magnetic_moments(moments)
    return magnetic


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
