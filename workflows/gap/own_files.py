"""The user's own flakes: structure files, and SIESTA runs made elsewhere."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms

from analysis.gap.descriptors import neighbourhoods
from analysis.gap.skeleton import MAX_ATOMS, Skeleton, skeleton
from orchestrator.campaign import Ingested
from orchestrator.engines.siesta import outputs
from orchestrator.errors import InputError
from orchestrator.formats.structures import molecule, read_structures
from workflows.gap import selection


def checked(atoms: Atoms, source: str) -> tuple[Atoms, Skeleton]:
    """A user's structure as one molecule, or an InputError with the reason why it is no flake."""
    try:
        whole = molecule(atoms) if len(atoms) <= MAX_ATOMS else atoms
        return whole, skeleton(whole.numbers, whole.positions)
    except ValueError as error:
        raise InputError(f"{source}: {error}") from None


def read_flakes(path: Path) -> Iterator[tuple[int, Atoms, Skeleton]]:
    """Each flake in a file, with its index there."""
    structures = read_structures(path)
    for index, atoms in enumerate(structures):
        yield index, *checked(atoms, f"{path}, structure {index + 1}" if len(structures) > 1 else str(path))


def is_held_out(flake: Skeleton) -> bool:
    """Decided by what no rotation, mirror or reordering changes, so twins fall on the same side."""
    return zlib.crc32(repr(sorted(neighbourhoods(flake).items())).encode()) % 5 == 0


def own_flakes(path: Path) -> Iterator[tuple[dict[str, Any], str]]:
    """The inputs and role of each flake in a file or folder, laid in the plane z = 0."""
    files = (
        sorted(each for each in path.iterdir() if each.is_file() and each.name[0] != ".") if path.is_dir() else [path]
    )
    if not files:
        raise InputError(f"structures: {path} holds no files")
    for file in files:
        for index, atoms, flake in read_flakes(file):
            positions = atoms.positions - atoms.positions.mean(axis=0)
            if np.ptp(positions[:, 2]) > 1e-3:
                positions = positions @ np.linalg.svd(positions, full_matrices=False)[2].T
            inputs = {"file": file.name, "index": index, "numbers": atoms.numbers.tolist()}
            yield inputs | {"positions": positions.round(6).tolist()}, "test" if is_held_out(flake) else "train"


def ingest(path: Path) -> Ingested | None:
    """A converged SIESTA run. One without a flake in its .XV file is kept, but never trained on."""
    if not outputs.is_run(path):
        return None
    run = outputs.read_run(path)
    if run.eigenvalue_file is None or run.gap_ev is None:
        raise InputError(f"{path}: it gives no gap; keep SIESTA's .EIG file, with at least one empty level")
    result = {"gap_ev": run.gap_ev, "levels_ev": run.levels_ev, "scf_steps": run.scf_steps, "formula": None}
    inputs: dict[str, Any] = {"file": path.resolve().name}
    settings, features, files = dict(run.settings or {}), {"gap_ev": run.gap_ev}, [run.eigenvalue_file]
    try:
        atoms = read_structures(geometry := run.eigenvalue_file.with_suffix(".XV"))[0]
        result["formula"], atoms.pbc = atoms.get_chemical_formula(), True
        atoms = checked(atoms, str(geometry))[0]
        inputs |= {"numbers": atoms.numbers.tolist(), "positions": atoms.positions.round(6).tolist()}
        features, files = selection.features(inputs, result), [*files, geometry]
    except ValueError:
        settings["structure"] = "no flake in an .XV file"
    return Ingested(inputs, result, features, settings, files, run.version)
