"""What the runs that try a finished potential show."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
lazy from scipy.sparse.csgraph import connected_components

from orchestrator.campaign import Run
from orchestrator.dataset import Sample
from orchestrator.formats.bonds import close_pairs
from workflows.potential import dynamics, frames, structures


def _outside_the_body(atoms: Atoms, reach: float) -> int:
    pieces = connected_components(close_pairs(atoms.positions, atoms.cell.array, reach).graph())[1]
    return int(len(atoms) - np.bincount(pieces).max())


def of_run(run: Run) -> dict[str, Any]:
    """The features of a run of dynamics."""
    samples, first = dynamics.Samples.of(run), structures.unpacked(run.inputs["_atoms"])
    found = {"duration_ps": samples.times_ps[-1], "largest_doubt": samples.worst.max()}
    found["stopped"] = bool(samples.worst[-1] > run.inputs["_values"]["limit"])
    if run.role == "hot":
        # Beyond its cutoff the potential has let go of an atom. Within it, a liquid's atoms come and go.
        reach = min(
            run.inputs["_basis"]["cutoff"],
            max(3.5 * covalent_radii[first.numbers].max(), 1.5 * run.inputs["_basis"]["bond"]),
        )
        loose = max(_outside_the_body(each, reach) for each in dynamics.frames(run))
        found["atoms_lost"] = max(0, loose - _outside_the_body(first, reach))
    if run.role == "nve" and len(samples.times_ps) > 2:
        energies = 1e3 * samples.energies_ev / len(first)
        found["drift_mev_per_atom_ps"] = np.polyfit(samples.times_ps, energies, 1)[0]
        found["scatter_mev_per_atom"] = energies.std()
    return found


def _relaxations(samples: Sequence[Sample]) -> dict[str, Any]:
    """Energies are taken against the first structure's, scaled to the same number of atoms."""
    runs = {each.job_id: each for each in samples if each.role == "relax_run"}
    pairs = [(runs[each.parents[0]], each) for each in samples if each.role == "relaxed"]
    found: dict[str, Any] = {}
    fixed = [pair for pair in pairs if pair[0].inputs["relax"] == "atoms"]
    for ours, theirs in fixed[1:]:
        counts = [np.bincount(each.inputs["_atoms"]["numbers"], minlength=120) for each in (ours, fixed[0][0])]
        if np.allclose(counts[0], (share := counts[0].sum() / counts[1].sum()) * counts[1]):
            found.setdefault("formation_energies_ev", {})[ours.inputs["structure"]] = {
                "potential": ours.result["PotEng"] - share * fixed[0][0].result["PotEng"],
                "siesta": theirs.result["free_energy_ev"] - share * fixed[0][1].result["free_energy_ev"],
                "against": fixed[0][0].inputs["structure"],
            }
    for ours, theirs in fixed:
        error = ours.result["PotEng"] - theirs.result["free_energy_ev"]
        found.setdefault("relaxed_energy_errors_ev", {})[ours.inputs["structure"]] = error
    for ours, theirs in pairs:
        if ours.inputs["relax"] == "cell":
            free = ["xyz".index(axis) for axis in ours.inputs["_values"]["free"]]
            cells = theirs.inputs["_atoms"]["cell"], theirs.result["structure"]["cell"]
            potential, siesta = np.linalg.norm(cells, axis=2)[:, free]
            largest = 100 * np.abs(potential / siesta - 1).max()
            found["cell_angstrom"] = {"potential": potential, "siesta": siesta, "largest_error_percent": largest}
    return found


def results(samples: Sequence[Sample]) -> dict[str, Any]:
    """From the samples that tried one fit. The runs must come with their features."""
    found, runs = _relaxations(samples), [each for each in samples if "_among" in each.inputs]
    followed = {parent for each in samples for parent in each.parents}
    whole = sum(each.role in ("hot", "nve") or each.job_id in followed for each in runs)
    if runs and whole < runs[0].inputs["_among"]:
        found["failed"] = runs[0].inputs["_among"] - whole
    if hot := [each for each in samples if each.role == "hot"]:
        found["hot"] = {
            "runs": len(hot),
            "temperature_k": hot[0].inputs["temperature_k"],
            "shortest_ps": min(each.features["duration_ps"] for each in hot),
            "ran_away": sum(each.features["stopped"] for each in hot),
            "atoms_lost": sum(each.features["atoms_lost"] for each in hot),
            "left_what_is_known": sum(each.features["largest_doubt"] > dynamics.KNOWN for each in hot),
        }
    if tests := [each for each in runs if each.role == "test_run"]:
        found["test_runs"] = {"runs": len(tests), "ran_away": sum(each.features["stopped"] for each in tests)}
    for each in samples:
        if each.role == "nve":
            found["nve"] = {"temperature_k": each.inputs["temperature_k"], **each.features}
        if each.role == "tight":
            # Where training frames have the test's tolerance, the two are one job.
            alike = {other.role: other for other in samples if other.parents == each.parents}
            if usual := alike.get("loose", alike.get("test")):
                force, energy = frames.differences(each.result, usual.result)
                found["labels"] = {"force_ev_per_angstrom": force, "energy_mev_per_atom": 1e3 * energy}
    return found


def lines(found: dict[str, Any]) -> list[tuple[str, str]]:
    """Each check and its outcome, in words."""
    said = []
    if cell := found.get("cell_angstrom"):
        ours, theirs = (" × ".join(f"{each:.3f}" for each in cell[side]) for side in ("potential", "siesta"))
        said.append(("Relaxed cell", f"{ours} Å; SIESTA {theirs} Å; within {cell['largest_error_percent']:.2f}%"))
    for name, each in found.get("formation_energies_ev", {}).items():
        outcome = f"{each['potential']:.2f} eV above {each['against']}; SIESTA {each['siesta']:.2f} eV"
        said.append((f"Formation energy of {name}", outcome))
    for name, error in found.get("relaxed_energy_errors_ev", {}).items():
        if name not in found.get("formation_energies_ev", {}):
            said.append((f"Relaxed energy of {name}", f"{error:+.3f} eV from SIESTA's"))
    if tested := found.get("test_runs"):
        said.append((f"The {tested['runs']} runs that gave test frames", f"{tested['ran_away']} ran away"))
    if hot := found.get("hot"):
        outcome = "{atoms_lost} atoms lost; {ran_away} ran away; {left_what_is_known} left what is known".format(**hot)
        said.append((f"{hot['runs']} runs of {hot['shortest_ps']:.3g} ps at {hot['temperature_k']} K", outcome))
    if "drift_mev_per_atom_ps" in (nve := found.get("nve", {})):
        outcome = (
            f"drift {nve['drift_mev_per_atom_ps']:+.4f} meV/atom/ps; scatter {nve['scatter_mev_per_atom']:.3f} meV/atom"
        )
        said.append((f"{nve['duration_ps']:.3g} ps at constant energy", outcome))
    if moved := found.get("labels"):
        force, energy = moved["force_ev_per_angstrom"], moved["energy_mev_per_atom"]
        outcome = f"the forces move by {force:.3f} eV/Å, and the energy by {energy:.2f} meV/atom"
        said.append(("A label at twice the mesh cutoff, with a tight SCF", outcome))
    return said
