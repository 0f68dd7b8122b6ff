"""The user's own flakes: structure files, and SIESTA runs made elsewhere."""

import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial import KDTree

from analysis.gap.descriptors import neighbourhoods
from analysis.gap.skeleton import BORON, MAX_ATOMS, NITROGEN, Skeleton, skeleton
from orchestrator.errors import InputError
from orchestrator.formats.lammps_structures import BOX_ONLY
from orchestrator.formats.structures import molecule, named_structures, read_structures, structure_files
lazy from orchestrator.campaign import Ingested
lazy from orchestrator.engines.siesta import outputs
lazy from workflows.gap import selection


def checked(atoms: Atoms, source: str, radicals: bool = False) -> tuple[Atoms, Skeleton]:
    """A user's structure as one molecule, or an InputError with the reason why it is no flake."""
    usual_values = {"charge": 0} if radicals else {"charge": 0, "multiplicity": 1}
    for key, usual in usual_values.items():
        if np.any(atoms.info.get(key, usual) != usual):
            raise InputError(f"{source}: its {key} is {atoms.info[key]}, and only neutral singlets are known")
    try:
        whole = _whole(atoms)
        return whole, skeleton(whole.numbers, whole.positions, radicals)
    except ValueError as error:
        raise InputError(f"{source}: {error}") from None


def _whole(atoms: Atoms) -> Atoms:
    if len(atoms) > MAX_ATOMS:
        return atoms
    if atoms.info.get(BOX_ONLY):
        # A box that is not periodic may be as tight as its maker likes.
        with suppress(ValueError):
            skeleton(atoms.numbers, atoms.positions, radicals=True)
            return Atoms(atoms.numbers, atoms.positions)
    whole = molecule(atoms)
    if len(whole) > 1 and np.isfinite(whole.positions).all() and not KDTree(whole.positions).query_pairs(1.7):
        raise ValueError("no two of its atoms are close enough to be bonded; are lengths in Å?")
    return whole


def check_closed_shell(flake: Skeleton, source: str) -> None:
    """Refuse a flake that must have unpaired electrons, though their number is even, as triangulene does.

    Carbons that cannot all be paired by double bonds leave as many half-filled levels. Each B or N can empty or
    fill one of them.
    """
    # Every ring is a hexagon, so each bond joins the two sublattices, and this matches either with the other.
    first, second = np.repeat(np.arange(flake.size), 3), flake.neighbours.ravel()
    heavy = second < flake.size
    bonds = csr_array((np.ones(heavy.sum()), (first[heavy], second[heavy])), shape=(flake.size,) * 2)
    unpaired = np.count_nonzero(maximum_bipartite_matching(bonds) < 0)
    if unpaired > np.isin(flake.species, (BORON, NITROGEN)).sum():
        raise InputError(
            f"{source}: it has no Kekulé structure, so it is a radical with no closed-shell gap. "
            "A gap campaign computes it with `dft.spin`"
        )


def read_flakes(path: Path, radicals: bool = False) -> Iterator[tuple[int, Atoms, Skeleton]]:
    """Each flake in a file, with its index there."""
    for index, (source, atoms) in enumerate(named_structures(path)):
        yield index, *checked(atoms, source, radicals)


def is_held_out(flake: Skeleton) -> bool:
    """Decided by what no rotation, mirror or reordering changes, so twins fall on the same side."""
    return zlib.crc32(repr(sorted(neighbourhoods(flake).items())).encode()) % 5 == 0


def own_flakes(path: Path, radicals: bool = False) -> Iterator[tuple[dict[str, Any], str]]:
    """The inputs and role of each flake in a file or folder, laid in the plane z = 0."""
    for file in structure_files(path):
        for index, atoms, flake in read_flakes(file, radicals):
            if not radicals:
                check_closed_shell(flake, f"{file}, structure {index + 1}")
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
    return Ingested(inputs, result, features, settings, files, run.version, "siesta")
