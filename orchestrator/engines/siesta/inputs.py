"""A SIESTA calculation of ASE's atoms."""

import hashlib
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
lazy from ase import Atoms
lazy from ase.data import chemical_symbols

from orchestrator.engines.calculation import Attempt, Estimate, structure_hash
from orchestrator.engines.siesta import needs, physics, structure
from orchestrator.engines.siesta.base import SiestaCalculation
from orchestrator.engines.siesta.density import Start
from orchestrator.engines.siesta.pseudopotentials import of_file
from orchestrator.errors import InputError
from orchestrator.formats.fdf.deck import Deck, Entry, refuse_repeats
from orchestrator.host.files import file_hash
from orchestrator.host.site import Site
lazy from orchestrator.engines.siesta.generated_job import GeneratedJob

EMPTY_LEVELS, RELAXATION_STEPS = 12, 200
_FROM_ATOMS = (*structure.CELL, *structure.ATOMS, "NumberOfSpecies", "ChemicalSpeciesLabel")


@dataclass(frozen=True)
class Siesta(SiestaCalculation):
    """The energy, forces and levels of `atoms`, with their initial moments, constraints, masses and velocities."""

    patience = 12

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
    """Further fdf options, in any spelling, which take the place of ours. A list of rows is a block."""
    start: Callable[[], Start] | None = None
    overlapping_only: bool = False
    """As `levels_only`, and drop the terms between orbitals that meet only through a projector. Set it only where
    that moves no level."""
    levels_only: bool = False
    """Skip the forces, unless the atoms move. The result then has only the gap and the levels."""
    kpoints: Sequence[int] | None = None
    """A grid through Γ. By default Γ alone for a molecule, and one that suits the cell for anything else."""
    spin: bool = False
    """Collinear spin. Initial moments or a `total_spin` turn it on too."""
    total_spin: float | None = None
    """Fixes the moment, in Bohr magnetons."""
    charge: float = 0.0
    relax: Literal["atoms", "cell"] | None = None
    """`cell` relaxes both."""
    force_tolerance_ev_per_angstrom: float = 0.02
    cache_states: bool = False
    """Keep each k-point's states in a file, and so diagonalise once a step. It needs one rank and NetCDF."""

    def identity(self) -> dict[str, Any]:
        """The start, the mixer and the skipping of work are left out: within the tolerance, they change no number."""
        plain = {
            "structure": structure_hash(self.atoms),
            "tolerance_ev": self.tolerance_ev,
            "options": dict(self.options),
            "functional": "-".join(self.functional),
            "basis": self.basis,
            "energy_shift_ry": self.energy_shift_ry,
            "mesh_cutoff_ry": self.mesh_cutoff_ry,
            "temperature_k": self.temperature_k,
            "spin_components": 1,
            "net_charge": 0.0,
        }
        further = {label: Entry.of(label, value).text() for label, value in self._physics.items()}
        further |= self._written
        # Stored results under the plain id had none of these options in force, and no forces to move atoms by.
        ours = self._accuracy(levels=0)
        if any(label not in ours and Deck().overridden(ours).find(label) for label in self.options):
            further["respelt"] = "heeded"
        if physics.motion(self._asked) != "none":
            further["motion"] = "with forces"
        return plain | {"further": further} if further else plain

    @cached_property
    def _species(self) -> tuple[list[int], dict[str, tuple[int, float | None]]]:
        """Each atom's species, and each species' element and mass by its label. An isotope is a species."""
        masses: Sequence[float | None] = structure.own_masses(self.atoms) or [None] * len(self.atoms)
        kinds = list(zip(self.atoms.numbers.tolist(), masses, strict=True))
        labelled: dict[str, tuple[int, float | None]] = {}
        for index, kind in enumerate(distinct := sorted(set(kinds)), 1):
            symbol = chemical_symbols[kind[0]]
            labelled[f"{symbol}_{index}" if symbol in labelled else symbol] = kind
        return [distinct.index(kind) + 1 for kind in kinds], labelled

    @cached_property
    def _given(self) -> Deck:
        given = Deck().overridden(self.options)
        refuse_repeats(self.options)
        for entry in given.entries:
            lines = [entry.value, *(entry.rows or ())]
            if not re.fullmatch(r"[A-Za-z][\w.-]*", entry.label) or any(re.search("[\n\r<%]", each) for each in lines):
                raise InputError(f"options: {entry.label!r} must be one fdf option; give a block as a list of rows")
        if fixed := [label for label in _FROM_ATOMS if given.find(label)]:
            raise InputError(f"options: {fixed[0]} follows from the atoms; change them instead")
        return given

    @cached_property
    def _physics(self) -> dict[str, object]:
        """What the atoms and the fields ask for beyond a neutral molecule at rest, unless `options` say otherwise."""
        atoms, given = self.atoms, self._given
        asked = structure.properties(atoms, self.relax == "cell" and not given.find("Geometry.Constraints"))
        if masses := [(n, mass) for n, (_, mass) in enumerate(self._species[1].values(), 1) if mass]:
            asked["AtomicMass"] = masses
        if both := [label for label in asked if given.find(label)]:
            raise InputError(f"options: the atoms give {both[0]} too; keep one of the two")
        if self.spin or self.total_spin is not None or "DM.InitSpin" in asked:
            asked["Spin"] = "non-colinear" if atoms.get_initial_magnetic_moments().ndim == 2 else "polarized"
        if self.total_spin is not None:
            asked |= {"Spin.Fix": "true", "Spin.Total": float(self.total_spin)}
        if self.charge:
            asked["NetCharge"] = float(self.charge)
        if not physics.names_kpoints(given):
            grid = list(structure.default_kpoints(atoms) if self.kpoints is None else self.kpoints)
            if len(grid) != 3 or any(count < 1 or count % 1 for count in grid):
                raise InputError(f"kpoints: {self.kpoints} is no grid; give three counts, such as (6, 6, 1)")
            if grid != [1, 1, 1]:
                asked["kgrid.MonkhorstPack"] = [[*row, 0.0] for row in np.diag(grid).astype(int).tolist()]
        if self.relax not in (None, "atoms", "cell"):
            raise InputError(f"relax: {self.relax!r} is neither 'atoms' nor 'cell'")
        if self.relax or given.word("MD.TypeOfRun").lower() in physics.OPTIMISERS:
            asked["MD.Steps"] = RELAXATION_STEPS
        if self.relax:
            asked |= {"MD.TypeOfRun": "CG", "MD.MaxForceTol": f"{self.force_tolerance_ev_per_angstrom} eV/Ang"}
        if self.relax == "cell":
            asked |= {"MD.VariableCell": "true", "MD.MaxStressTol": "0.1 GPa"}
        return {label: value for label, value in asked.items() if not given.find(label)}

    @cached_property
    def _asked(self) -> Deck:
        asked = Deck().overridden(self._physics).overridden(self.options)
        structure.refuse_dropped(self.atoms, asked)
        return asked

    @cached_property
    def _written(self) -> dict[str, str]:
        moving = physics.motion(self._asked) == "dynamics" and structure.with_velocities(self.atoms, self._species[0])
        return {f"{physics.label(self._asked)}.XV": moving} if moving else {}

    @property
    def _skips_forces(self) -> bool:
        """Whether only the levels are computed."""
        wanted = physics.motion(self._asked) != "none" or self._given.flag("Compute.Forces")
        return (self.levels_only or self.overlapping_only) and not wanted

    def _accuracy(self, levels: int) -> dict[str, object]:
        return {
            "XC.Functional": self.functional[0],
            "XC.Authors": self.functional[1],
            "PAO.BasisSize": self.basis,
            "PAO.EnergyShift": f"{self.energy_shift_ry} Ry",
            "MeshCutoff": f"{self.mesh_cutoff_ry} Ry",
            "ElectronicTemperature": f"{self.temperature_k} K",
            "SCF.H.Tolerance": f"{self.tolerance_ev} eV",
            "SCF.DM.Tolerance": self.tolerance_ev / 4,
            "SCF.MustConverge": "true",
            "MaxSCFIterations": 100,
            "DM.UseSaveDM": "true",
            "Compute.Forces": str(not self._skips_forces).lower(),
            "Diag.Algorithm": "MRRR",
            "NumberOfEigenStates": levels,
            "NeglNonOverlapInt": str(self.overlapping_only and self._skips_forces).lower(),
        }

    @cached_property
    def deck(self) -> Deck:
        """Our options, then those that the atoms and fields ask for, then the user's."""
        numbers, asked, (indices, labelled) = self.atoms.numbers, self._asked, self._species
        # At least as many as are filled, whatever the pseudopotentials count as core, up to argon.
        levels = int((numbers - np.select([numbers > 10, numbers > 2], [10, 2], 0)).sum()) // 2 + EMPTY_LEVELS
        ours = {
            "SystemLabel": "siesta",
            **self._accuracy(levels),
            "SaveHS": "false",
            "NumberOfSpecies": len(labelled),
            "ChemicalSpeciesLabel": [(n, kind[0], label) for n, (label, kind) in enumerate(labelled.items(), 1)],
            **structure.geometry(self.atoms, indices),
        }
        spectra = asked.starting("Band", "Projected", "LocalDensity", "Optical", "COOP", "WaveFunc", "kgrid")
        if spectra or physics.spin_components(asked) > 1 or asked.number("NetCharge") < 0:
            del ours["NumberOfEigenStates"]
        if self._written:
            ours["MD.UseSaveXV"] = "true"
        if physics.motion(asked) != "none" and not asked.flag("Compute.Forces", default=True):
            raise InputError("options: the atoms cannot move with Compute.Forces off; remove it")
        deck = Deck().overridden(ours).overridden(self._physics).overridden(self.options)
        if (reading := needs.opaque(deck)) or any(each.required and not each.species for each in needs.needs(deck)):
            raise InputError(f"options: {reading or 'one'} reads a file of its own; use SiestaInput with an fdf file")
        return deck

    def chosen(self) -> Collection[str]:
        """Those of `options`."""
        return self.options.keys()

    def pseudopotential_files(self) -> list[Path]:
        """One for each element, in order of atomic number."""
        return [self._pseudopotential(label) for label in self._species[1] if "_" not in label]

    def _pseudopotential(self, label: str) -> Path:
        symbol = label.partition("_")[0]
        for suffix in ("psf", "psml"):
            if (path := self.pseudopotentials / f"{symbol}.{suffix}").is_file():
                return path
        raise InputError(f"{self.pseudopotentials} has no {symbol}.psf or {symbol}.psml; add one")

    def staged(self) -> Mapping[str, Path | str]:
        """The pseudopotentials, and any velocities."""
        files = {label: self._pseudopotential(label) for label in self._species[1]}
        return {label + path.suffix: path for label, path in files.items()} | self._written

    def settings(self) -> dict[str, Any]:
        """With each element's pseudopotential."""
        used = {path.stem: of_file(path) for path in sorted(self.pseudopotential_files())}
        return {**super().settings(), "pseudopotentials": used}

    def potential_hash(self, site: Site) -> str:
        """Of the pseudopotentials that this structure uses."""
        return hashlib.sha256("".join(map(file_hash, self.pseudopotential_files())).encode()).hexdigest()

    def structure(self) -> Atoms:
        """The atoms in their box."""
        return self.atoms

    def estimate(self) -> Estimate:
        """See physics.estimate."""
        light = int((self.atoms.numbers <= 2).sum())
        return physics.estimate(self.deck, light, len(self.atoms) - light, len(self._species[1]))

    def run(self, attempt: Attempt) -> dict[str, Any]:
        """Run under custodian."""
        job = GeneratedJob(self, attempt, self.start, self._skips_forces)
        if self.cache_states and attempt.ranks == 1 and "NetCDF support" in self.describe(attempt.site):
            job.controls["options"]["Diag.WFS.Cache"] = "cdf"
        return job.finish()
