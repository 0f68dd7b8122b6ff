"""The SIESTA calculations: a frame's energy and forces, and the relaxations that the potential is checked against."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms

from orchestrator.engines.calculation import Attempt, Calculation, Estimate
from orchestrator.engines.siesta import Siesta, SiestaInput, physics
from orchestrator.errors import InputError
from orchestrator.formats.fdf.deck import Deck
from orchestrator.formats.structures import read_structures
from orchestrator.host.files import digest, file_hash
from orchestrator.host.site import Site
from workflows import PSEUDOPOTENTIALS
from workflows.potential.parameters import Dft
from workflows.potential.structures import periodic_axes, unpacked

TEST_TOLERANCE_EV, TIGHT_TOLERANCE_EV = 0.03, 0.003
RELAXED_EV_PER_ANGSTROM = 0.04
_FUNCTIONALS = {"lda": ("LDA", "CA"), "pbe": ("GGA", "PBE"), "pbesol": ("GGA", "PBEsol")}
_CONSTRAINTS = "Geometry.Constraints"
_RELAXATION = {"MD.TypeOfRun": "Broyden", "MD.Steps": "40", "MD.MaxForceTol": f"{RELAXED_EV_PER_ANGSTROM} eV/Ang"}


def settings(dft: Dft, site: Site) -> dict[str, Any]:
    """What a job needs to know of them, with the files."""
    if dft.fdf:
        return {"main": dft.fdf.name, "files": SiestaInput.gather(dft.fdf, {}, site)}
    return dft.model_dump(exclude={"fdf"})


def for_cell(given: dict[str, Any], atoms: Atoms, known: Sequence[Atoms] = ()) -> dict[str, Any]:
    """With the k-points of this cell, or of a `known` one like it, since another grid would shift the energy."""
    if "files" in given:
        return given
    atoms = next((each for each in known if is_alike(each, atoms)), atoms)
    counts = np.ceil(given["kpoint_length"] * atoms.cell.reciprocal().lengths() - 1e-6).clip(1)
    return given | {"kpoints": np.where(periodic_axes(atoms), counts, 1).astype(int).tolist()}


def check(given: dict[str, Any], atoms: Atoms, source: str) -> None:
    """Raises InputError if the structure cannot be labelled with these settings."""
    if "files" not in given:
        if atoms.has("initial_magmoms") and not given["spin"]:
            raise InputError(f"{source} has magnetic moments; set `dft.spin`, or remove them")
        return
    deck, own = _as_written(main := given["main"], tuple(given["files"].items()))
    if deck.number("NetCharge"):
        raise InputError(f"{main}: it has a NetCharge, and the potential has no charges")
    if deck.find(_CONSTRAINTS):
        raise InputError(f"{main}: it has Geometry.Constraints, and exploring moves all atoms. Remove them")
    if own is None:
        return
    bound = {}
    if not np.array_equal(own.numbers, atoms.numbers):
        bound = {"DM.InitSpin": "Give the structure initial moments instead", "Spin.Total": "Leave the moment free"}
    if own.cell.rank == 3 and periodic_axes(atoms).any() and not is_alike(own, atoms):
        bound |= {"kgrid.MonkhorstPack": "Use kgrid.Cutoff", "Mesh.Sizes": "Use MeshCutoff"}
    for option in filter(deck.find, bound):
        raise InputError(
            f"{main}: its {option} is for its own {len(own)} atoms and their cell, and {source} has {len(atoms)} in "
            f"another. {bound[option]}. A structure with fewer atoms than `min_atoms` is repeated"
        )


@lru_cache(1)
def _as_written(main: str, files: tuple[tuple[str, Path], ...]) -> tuple[Deck, Atoms | None]:
    """The user's input, and its structure if it has one."""
    deck = SiestaInput(main, dict(files), {}).deck
    with contextlib.suppress(InputError):
        return deck, read_structures(dict(files)[main])[0]
    return deck, None


def is_alike(first: Atoms, second: Atoms) -> bool:
    """Whether two cells differ by no more than a strain, where they are periodic."""
    periodic = periodic_axes(second)
    ratios = (first.cell.lengths() / second.cell.lengths())[periodic]
    return bool((periodic_axes(first) == periodic).all() and np.allclose(ratios, 1, atol=0.15))


def _motion(relax: str, atoms: Atoms) -> dict[str, Any]:
    """As with the potential, a cell changes only its periodic lengths. The grid's noise would keep a vacuum moving."""
    motion: dict[str, Any] = _RELAXATION | {"MD.VariableCell": str(relax == "cell").lower()}
    if relax == "cell":
        held = [*(1 + np.flatnonzero(~periodic_axes(atoms))), 4, 5, 6]  # In Voigt's order.
        motion |= {"MD.MaxStressTol": "0.1 GPa", _CONSTRAINTS: [f"stress {' '.join(map(str, held))}"]}
    return motion


def calculation(inputs: dict[str, Any]) -> Siesta | SiestaInput:
    """`relax` is "atoms" or "cell". A frame may be `tight`, or a test frame."""
    atoms, given, relax = unpacked(inputs["_atoms"]), inputs["_dft"], inputs.get("relax")
    motion = _motion(relax, atoms) if relax else {}
    if "files" in given:
        if not relax and physics.motion(SiestaInput(given["main"], given["files"], {}).deck) != "none":
            motion = {"MD.TypeOfRun": "CG", "MD.Steps": "0"}
        values = {key: value[0] if key == _CONSTRAINTS else value for key, value in motion.items()}
        return SiestaInput(given["main"], given["files"], values, atoms)
    is_tight = inputs.get("tight", False)
    tolerance = TIGHT_TOLERANCE_EV if relax or is_tight else TEST_TOLERANCE_EV if inputs.get("test") else 1
    # An even grid that is shifted by half a step has half as many points that differ.
    rows = np.diag(given["kpoints"]).tolist()
    grid = [[*row, 0.0 if sum(row) % 2 else 0.5] for row in rows]
    return Siesta(
        atoms,
        given["pseudopotentials"] or PSEUDOPOTENTIALS,
        given["basis"].upper(),
        given["energy_shift_ry"],
        given["mesh_cutoff_ry"] * (2 if is_tight else 1),
        _FUNCTIONALS[given["functional"]],
        given["electronic_temperature_k"],
        min(tolerance, given["tolerance_ev"], TEST_TOLERANCE_EV if given["spin"] else 1),
        # The change of the density matrix tells only how far the step before was from the end.
        {"kgrid.MonkhorstPack": grid, "SCF.DM.Converge": "false", **motion},
        spin=given["spin"],
        cache_states=not given["spin"] and np.prod(given["kpoints"]) * len(atoms) ** 2 < 1e5,
    )


def stamps(given: dict[str, Any]) -> Callable[[Atoms], str]:
    """Gives a frame's stamp, which stands for all that decides the labels of its elements, bar the SCF's tolerance."""
    of_elements = cache(partial(_stamp, given))
    return lambda atoms: of_elements(frozenset(atoms.numbers.tolist()))


def _stamp(given: dict[str, Any], elements: frozenset[int]) -> str:
    if "files" in given:
        return "fdf-" + digest(sorted(map(file_hash, given["files"].values())))[:16]
    own = calculation({"_atoms": {"numbers": sorted(elements)}, "_dft": given | {"kpoints": [1, 1, 1]}})
    left_out = ("pseudopotentials", "tolerance_ev", "kpoints")
    chosen = {key: value for key, value in given.items() if key not in left_out}
    return "dft-" + digest([chosen, own.potential_hash(Site.model_construct())])[:16]


@dataclass(frozen=True)
class Loaded(Calculation):
    """A frame that was labelled elsewhere. No engine runs."""

    engine = "loaded"
    atoms: dict[str, Any]
    label: dict[str, Any]

    @classmethod
    def version(cls, site: Site) -> str:
        """There is only one."""
        return "1"

    def identity(self) -> dict[str, Any]:
        """The frame and its label."""
        return vars(self)

    def estimate(self) -> Estimate:
        """It takes no time."""
        return Estimate(0.001, 0.001, 0)

    def run(self, attempt: Attempt) -> dict[str, Any]:
        """The label, under the names that SIESTA's has."""
        return self.label
