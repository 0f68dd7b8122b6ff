"""The SIESTA calculation of a flake, with a first density that is already close to the last."""

from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
lazy from ase import Atoms

from analysis.gap.skeleton import CARBON, skeleton
from orchestrator.engines.siesta import Siesta, Start, boxed
from orchestrator.engines.siesta.structure import mesh_points
from workflows import PSEUDOPOTENTIALS
from workflows.gap import SHIPPED
lazy from analysis.gap.hamiltonian import Array
lazy from analysis.gap.response import ResponseModel
lazy from analysis.gap.start import StartModel
lazy from analysis.gap.surroundings import Surroundings

START, RESPONSE = SHIPPED / "start.npz", SHIPPED / "response.npz"


def calculation(atoms: Atoms, settings: dict[str, Any]) -> Siesta:
    """For a flake in the plane z = 0, with the fields of `parameters.Dft`."""
    own = settings["pseudopotentials"]
    spin, relax = settings.get("spin", False), settings.get("relax", False)
    tuned = settings["basis"] == "dzp" and not own and not spin
    if spin:
        atoms = with_moments(atoms)
    atoms = boxed(atoms, settings["vacuum"], settings["mesh_cutoff_ry"])
    return Siesta(
        atoms,
        Path(own) if own else PSEUDOPOTENTIALS,
        basis=settings["basis"].upper(),
        mesh_cutoff_ry=settings["mesh_cutoff_ry"],
        tolerance_ev=tolerance_ev(settings),
        start=partial(first_guess, atoms, settings["mesh_cutoff_ry"]) if tuned else None,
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
def learnt(path: Path) -> dict[str, Array]:
    """The arrays of START or RESPONSE."""
    return dict(np.load(path))


def surroundings(atoms: Atoms, tight_binding: Array) -> Surroundings:
    """Of a flake in its box."""
    return Surroundings(skeleton(atoms.numbers, atoms.positions), tight_binding, atoms.cell.lengths())


def first_guess(atoms: Atoms, mesh_cutoff_ry: float) -> Start:
    """For a flake in its box, from what `learn_start` and `learn_response` have learnt."""
    arrays = learnt(START)
    around = surroundings(atoms, arrays["tight_binding"])
    density = StartModel(arrays["densities"], arrays["overlaps"], arrays["charges"]).density(around)
    # The smaller the gap, the more charge a small step moves between the edges.
    first_weight = min(0.1, 0.015 + 0.15 * around.solution.gap_ev)
    # SIESTA goes through its mesh faster in blocks of 4 x 4 x 4 points, but would enlarge one that they do not fill.
    options = {} if (mesh_points(atoms, mesh_cutoff_ry) % 4).any() else {"Mesh.SubDivisions": 4}
    return Start(density, first_weight, 0.25, options, partial(ResponseModel(**learnt(RESPONSE)).change, around))
