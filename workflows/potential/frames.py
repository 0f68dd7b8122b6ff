"""Labelled frames as extxyz: those that the user brings, and those that a campaign hands out."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
lazy from ase.io.extxyz import write_xyz

from orchestrator.campaign import Job
from orchestrator.dataset import Sample
from orchestrator.errors import InputError, WorkError
from workflows.potential import labels, structures
from workflows.potential.rounds import Rounds

STAMP = "hexworks_settings"
SAME_FORCES_EV_PER_ANGSTROM, SAME_ENERGY_EV_PER_ATOM = 0.03, 0.001
_IN_A_RUN = 4
"""Neighbours in a file may be close in time, so they are held out together."""
_SPOT_CHECKS = 3


def _label(given: Atoms, source: str) -> tuple[float, np.ndarray]:
    known = given.calc.results if given.calc else {}
    energy, forces = known.get("free_energy", known.get("energy")), known.get("forces")
    if energy is None or forces is None or not np.isfinite([energy, *np.ravel(forces)]).all():
        raise InputError(
            f"{source}: a frame needs an `energy` in eV and `forces` in eV/Å, as ASE writes them. "
            "Without them, it belongs in `also_label`"
        )
    return float(energy), forces


def _brought(
    paths: Sequence[Path], plan: Rounds
) -> Iterator[tuple[Path, str, Atoms, Atoms, np.ndarray, dict[str, Any]]]:
    """Each frame's file, its name, its atoms as given and in their box, the rotation, and a job's inputs."""
    for count, (path, source, given) in enumerate(structures.read(paths)):
        atoms, rotation = structures.in_box(given, source)
        if not set(atoms.numbers) <= set(plan.basis.numbers):
            raise InputError(f"{source}: it has an element that none of `structures` has")
        structures.check_size(plan.basis, atoms, source)
        labels.check(plan.dft, atoms, source)
        inputs = {
            "structure": str(given.info.get("structure", path.stem)),
            "run": int(given.info["run"]) if STAMP in given.info and "run" in given.info else count // _IN_A_RUN,
            "file": path.name,
            "_atoms": structures.packed(atoms),
            "_basis": structures.packed_basis(plan.basis),
        }
        yield path, source, given, atoms, rotation, inputs


def to_label(paths: Sequence[Path], plan: Rounds) -> Iterator[Job]:
    """A SIESTA job for each frame."""
    for *_, atoms, _, inputs in _brought(paths, plan):
        yield Job(inputs | {"_dft": plan.settings_for(atoms)})


def loaded(paths: Sequence[Path], plan: Rounds) -> Iterator[Job]:
    """A job for each frame. Frames that do not bear our settings' stamp are spot-checked by SIESTA."""
    unstamped: dict[Path, list[dict[str, Any]]] = {}
    stamp_of = labels.stamps(plan.dft)
    for path, source, given, atoms, rotation, inputs in _brought(paths, plan):
        energy, forces = _label(given, source)
        theirs, ours = str(given.info.get(STAMP)), stamp_of(atoms)
        # Two fdf files may differ in a comment alone, so only SIESTA can tell.
        if theirs != ours and theirs.startswith("dft-") and ours.startswith("dft-"):
            raise InputError(f"{source}: it was labelled with other `dft` settings or pseudopotentials than these")
        inputs["_label"] = {"free_energy_ev": energy, "forces": (forces @ rotation.T).round(8).tolist()}
        if theirs != ours:
            unstamped.setdefault(path, []).append(inputs)
            inputs["_unstamped"] = len(unstamped)
        yield Job(inputs, "test" if str(given.info.get("role")).lower().startswith("test") else "train")
    for own in unstamped.values():
        for index in np.unique(np.linspace(0, len(own) - 1, _SPOT_CHECKS).astype(int)).tolist():
            frame = own[index]
            settings = plan.settings_for(structures.unpacked(frame["_atoms"]))
            inputs = {"file": frame["file"], "test": True, "_atoms": frame["_atoms"], "_dft": settings}
            yield Job(inputs | {"_claimed": frame["_label"], "_confirms": frame["_unstamped"]}, "spot_check")


def differences(ours: dict[str, Any], theirs: dict[str, Any]) -> tuple[float, float]:
    """Between two labels of one frame: of the forces, as an RMS in eV/Å, and of the energy, in eV for each atom."""
    forces = np.subtract(ours["forces"], theirs["forces"])
    return float(np.sqrt(np.mean(forces**2))), abs(ours["free_energy_ev"] - theirs["free_energy_ev"]) / len(forces)


def refuse_other_settings(samples: Sequence[Sample]) -> None:
    """Raises WorkError unless SIESTA has confirmed the labels of each file without a stamp."""
    unconfirmed = {each.inputs["_unstamped"]: each.inputs["file"] for each in samples if "_unstamped" in each.inputs}
    for sample in (each for each in samples if each.role == "spot_check"):
        force, energy = differences(sample.result, sample.inputs["_claimed"])
        if force > SAME_FORCES_EV_PER_ANGSTROM or energy > SAME_ENERGY_EV_PER_ATOM:
            raise WorkError(
                f"frames: {sample.inputs['file']} was not labelled with this campaign's settings. With them, a frame's "
                f"forces differ by {force:.3f} eV/Å, and its energy by {1e3 * energy:.1f} meV/atom. "
                "Make `dft` what the file was labelled with, and give its `free_energy`; or leave the file out"
            )
        unconfirmed.pop(sample.inputs["_confirms"], None)
    for name in unconfirmed.values():
        raise WorkError(f"frames: SIESTA has confirmed no label of {name}. Its jobs failed, or another file repeats it")


def labelled(inputs: dict[str, Any], result: dict[str, Any]) -> Atoms:
    """A job's atoms, with any energy and forces that it gave them."""
    atoms = structures.unpacked(result["structure"] if inputs.get("relax") and "forces" in result else inputs["_atoms"])
    if "forces" in result:
        atoms.calc = SinglePointCalculator(atoms, energy=result["free_energy_ev"], forces=result["forces"])
    return atoms


def write(path: Path, samples: Iterable[Sample], dft: dict[str, Any]) -> None:
    """With the stamp by which another campaign knows their settings."""
    stamp_of = labels.stamps(dft)
    with path.open("w", encoding="utf-8") as file:
        for sample in samples:
            atoms = labelled(sample.inputs, sample.result)
            shown = {key: sample.inputs[key] for key in ("structure", "run", "temperature_k") if key in sample.inputs}
            atoms.info = {"role": sample.role, **shown, STAMP: stamp_of(atoms)}
            write_xyz(file, [atoms])
