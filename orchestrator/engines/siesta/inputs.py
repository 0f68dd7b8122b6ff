"""A SIESTA calculation of a molecule's levels, and its input files."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from orchestrator.engines.calculation import Attempt, Estimate, ExternalCalculation, structure_hash
from orchestrator.errors import InputError
from orchestrator.host.files import file_hash
from orchestrator.host.site import Site

if TYPE_CHECKING:
    from ase import Atoms

LABEL = "siesta"
BOHR = 0.529177
EMPTY_LEVELS = 12
_MESH_SIZES = sorted(2**i * 3**j * 5**k for i in range(1, 13) for j in range(8) for k in range(6))


@dataclass(frozen=True)
class Start:
    """A better first guess than neutral atoms. It changes the path of the SCF, not where it ends."""

    occupations: NDArray[np.float64]
    """The diagonal of a density matrix, in SIESTA's order of orbitals."""
    first_weight: float
    """The mixing weight of the first step, before Pulay's method has a history."""


@dataclass(frozen=True)
class Siesta(ExternalCalculation):
    """The levels of `atoms` at the Gamma point, without spin. Forces are not computed."""

    engine = "siesta"
    default_command = "siesta"
    version_option = "--version"
    version_pattern = r"(?:Siesta )?Version *: *(\S+)"

    atoms: Atoms
    pseudopotentials: Path
    """A folder with a .psf or .psml file for each element."""
    basis: str = "DZP"
    energy_shift_ry: float = 0.02
    mesh_cutoff_ry: float = 100.0
    functional: tuple[str, str] = ("LDA", "CA")
    temperature_k: float = 300.0
    tolerance_ev: float = 0.003
    """The largest change of a Hamiltonian element at which the SCF stops."""
    options: Mapping[str, object] = field(default_factory=dict)
    """Further fdf options, which take the place of ours."""
    start: Callable[[], Start] | None = None
    overlapping_only: bool = False
    """Drop the terms between orbitals that meet only through a projector. Set it only where that moves no level."""

    def identity(self) -> dict[str, Any]:
        """The start, the mixer and `overlapping_only` are left out: within the tolerance, they decide nothing."""
        return {
            "structure": structure_hash(self.atoms),
            "tolerance_ev": self.tolerance_ev,
            "options": dict(self.options),
            **self.settings(),
        }

    def settings(self) -> dict[str, Any]:
        """In the form that `read_run` gives for a run made elsewhere."""
        return {
            "functional": "-".join(self.functional),
            "basis": self.basis,
            "energy_shift_ry": self.energy_shift_ry,
            "mesh_cutoff_ry": self.mesh_cutoff_ry,
            "temperature_k": self.temperature_k,
            "spin_components": 1,
            "net_charge": 0.0,
        }

    def pseudopotential_files(self) -> list[Path]:
        """One for each element, in order of atomic number."""
        files = []
        for symbol in _species(self.atoms).values():
            choices = [self.pseudopotentials / f"{symbol}.{suffix}" for suffix in ("psf", "psml")]
            if not (found := [path for path in choices if path.is_file()]):
                raise InputError(f"{self.pseudopotentials} has no {symbol}.psf or {symbol}.psml; add one")
            files.append(found[0])
        return files

    def potential_hash(self, site: Site) -> str:
        """Of the pseudopotentials that this structure uses."""
        return hashlib.sha256("".join(map(file_hash, self.pseudopotential_files())).encode()).hexdigest()

    def structure(self) -> Atoms:
        """The atoms in their box."""
        return self.atoms

    def estimate(self) -> Estimate:
        """Set-up grows with the species, grid work with the orbitals, and diagonalising as their cube."""
        orbitals = int(np.where(self.atoms.numbers > 2, 13, 5).sum())
        setup = 0.22 * len(_species(self.atoms)) ** 2 + 2.2e-3 * orbitals
        step = 1.1e-3 * orbitals + 1.9e-10 * orbitals**3
        return Estimate(setup + (5.5 + orbitals / 600) * step, setup + 2 * step, 40_000 + 25 * orbitals)

    def run(self, attempt: Attempt) -> dict[str, Any]:
        """Run under custodian."""
        from orchestrator.engines.siesta.job import run

        return run(self, attempt)


def _species(atoms: Atoms) -> dict[int, str]:
    return dict(sorted(zip(atoms.numbers.tolist(), atoms.get_chemical_symbols(), strict=True)))


def boxed(atoms: Atoms, vacuum: float, mesh_cutoff_ry: float) -> Atoms:
    """`atoms` centred in a box with at least `vacuum` Å between images.

    SIESTA rounds its mesh up to a size that its FFT takes, which overshoots the cutoff. Rounding
    the box up instead spends the same points on more vacuum.
    """
    spacing = 0.9999 * math.pi / math.sqrt(mesh_cutoff_ry) * BOHR
    needed = (np.ptp(atoms.positions, axis=0) + vacuum) / spacing
    box = spacing * np.array(_MESH_SIZES)[np.searchsorted(_MESH_SIZES, needed)]
    middle = (atoms.positions.min(axis=0) + atoms.positions.max(axis=0)) / 2
    return type(atoms)(numbers=atoms.numbers, positions=atoms.positions - middle + box / 2, cell=box)


def fdf(calculation: Siesta, controls: Mapping[str, Any]) -> str:
    """The input file. SIESTA takes the first value that it finds for an option."""
    atoms, species = calculation.atoms, _species(calculation.atoms)
    # At least as many as are filled, whatever the pseudopotentials count as core, up to argon.
    cores = np.select([atoms.numbers > 10, atoms.numbers > 2], [10, 2], 0)
    levels = int((atoms.numbers - cores).sum()) // 2 + EMPTY_LEVELS
    options = {
        **calculation.options,
        "SystemLabel": LABEL,
        "NumberOfAtoms": len(atoms),
        "NumberOfSpecies": len(species),
        "LatticeConstant": "1 Ang",
        "AtomicCoordinatesFormat": "Ang",
    }
    defaults = {
        "XC.Functional": calculation.functional[0],
        "XC.Authors": calculation.functional[1],
        "PAO.BasisSize": calculation.basis,
        "PAO.EnergyShift": f"{calculation.energy_shift_ry} Ry",
        "MeshCutoff": f"{calculation.mesh_cutoff_ry} Ry",
        "ElectronicTemperature": f"{calculation.temperature_k} K",
        "SCF.H.Tolerance": f"{calculation.tolerance_ev} eV",
        "SCF.DM.Tolerance": calculation.tolerance_ev / 4,
        "SCF.MustConverge": "true",
        "MaxSCFIterations": controls["max_steps"],
        "DM.UseSaveDM": "true",
        "Compute.Forces": "false",
        "Diag.Algorithm": "MRRR",
        "NumberOfEigenStates": levels,
        "NeglNonOverlapInt": str(calculation.overlapping_only).lower(),
    }
    options = {**defaults, **options, **controls["options"]}
    blocks = {
        "ChemicalSpeciesLabel": [f"{n} {number} {symbol}" for n, (number, symbol) in enumerate(species.items(), 1)],
        "LatticeVectors": [f"{x:.8f} {y:.8f} {z:.8f}" for x, y, z in atoms.cell.array],
        "AtomicCoordinatesAndAtomicSpecies": [
            f"{x:.8f} {y:.8f} {z:.8f} {list(species).index(number) + 1}"
            for (x, y, z), number in zip(atoms.positions, atoms.numbers, strict=True)
        ],
        "SCF.Mixers": ["main"],
        "SCF.Mixer.main": [
            "method pulay",
            f"history {controls['history']}",
            f"weight {controls['weight']:.5f}",
            f"weight.linear {min(controls['weight'], controls['first_weight']):.5f}",
        ],
    }
    lines = [f"{key} {value}" for key, value in options.items()]
    for name, rows in blocks.items():
        lines += [f"%block {name}", *rows, f"%endblock {name}"]
    return "\n".join(lines) + "\n"


def write_diagonal_density(path: Path, occupations: NDArray[np.float64]) -> None:
    """A .DM file: a header, the length of each row, each row's columns, then each row's values."""
    from scipy.io import FortranFile

    # SIESTA does not mix its first step if the charge is off by 1e-4, and so throws a good start away.
    occupations = occupations * occupations.sum().round() / occupations.sum()
    count = len(occupations)
    with FortranFile(path, "w") as file:
        file.write_record(np.array([count, 1, 1, 1, 1], dtype=np.int32))
        file.write_record(np.ones(count, dtype=np.int32))
        for record in [*np.arange(1, count + 1, dtype=np.int32), *occupations]:
            file.write_record(record)
