"""What a `Lammps` calculation is to simulate: ASE atoms, a potential and stages."""

import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from ase import Atoms

from orchestrator.engines.calculation import Estimate, structure_hash
from orchestrator.engines.lammps import datafile
from orchestrator.engines.lammps.language import words
from orchestrator.engines.lammps.mentions import Use, mentions
from orchestrator.engines.lammps.outputs import TRAJECTORY
from orchestrator.engines.lammps.potentials import Potential
from orchestrator.engines.lammps.program import START_SECONDS, LammpsProgram, seconds_per_atom_step
from orchestrator.errors import InputError
from orchestrator.formats.frames import MAX_ATOMS
from orchestrator.host.files import file_hash
from orchestrator.host.site import Site

ATOM_STEPS_PER_CHECKPOINT = 1_000_000


def _named(commands: Iterable[str], written: bool) -> list[str]:
    """The files that the commands write, or else those that they may read."""
    found = (each for command in commands if (split := words(command)) for each in mentions(split))
    return [name for use, name in found if (use is Use.WRITE) == written]


@dataclass(frozen=True)
class Stage:
    """A stretch of dynamics, in metal units. The group `mobile` holds the atoms that may move."""

    fixes: Sequence[str]
    """Each is a `fix` command without `fix` and its ID, such as "mobile nve". Files that they write are kept."""
    duration_ps: float
    sample_fs: float | None = None
    """Record the mobile atoms' positions, and the box, this often. One stage at most may do so."""
    report: Mapping[str, str] = field(default_factory=dict)
    """Fields for the result, each a LAMMPS formula that is evaluated at the end of the stage."""

    @property
    def commands(self) -> list[str]:
        """Its fixes as commands."""
        return [f"fix ID {fix}" for fix in self.fixes]

    @property
    def writes(self) -> list[str]:
        """The files that its fixes write."""
        return _named(self.commands, written=True)


@dataclass(frozen=True)
class Dynamics(LammpsProgram):
    """Dynamics of `atoms`, with their masses, velocities and FixAtoms. Their boolean array `mobile` is optional."""

    bulk_files = (TRAJECTORY,)

    atoms: Atoms
    potential: Potential
    timestep_fs: float
    stages: Sequence[Stage]
    prepare: Sequence[str] = ()
    """Commands that run once, before the first stage: velocities, or a minimisation."""
    setup: Sequence[str] = ()
    """Commands that run at every start and restart: neighbour lists, computes, variables."""
    bond_cutoff: float | None = None
    """Atoms further than this (Å) from the main body have come off it, and are taken out."""
    max_temperature_k: float = 5000
    """Anything hotter has blown up."""
    physics: Mapping[str, Any] = field(default_factory=dict)
    """What runs must share, besides the potential, to train one model."""

    def __post_init__(self) -> None:
        datafile.refuse_dropped(self.atoms, self.potential.atom_style)
        for kind in {type(each).__name__ for each in self.atoms.constraints} - {"FixAtoms"}:
            raise InputError(f"of ASE's constraints only FixAtoms is run, not {kind}. Use a fix in its place")
        if (sampling := sum(bool(stage.sample_fs) for stage in self.stages)) > 1:
            raise InputError("only one stage may have sample_fs")
        if sampling and not 0 < self.mobile.sum() <= MAX_ATOMS:
            raise InputError(f"a stage with sample_fs needs from 1 to {MAX_ATOMS:,} mobile atoms")
        for name in self.writes:
            if os.path.dirname(name) and name != os.devnull:
                raise InputError(f"{name}: a job writes its files in its own folder. Give only the file's name")

    @property
    def fixed(self) -> NDArray[np.bool_]:
        """Which atoms FixAtoms holds, whatever the fixes."""
        fixed = np.zeros(len(self.atoms), dtype=bool)
        for constraint in self.atoms.constraints:
            fixed[constraint.index] = True
        return fixed

    @property
    def mobile(self) -> NDArray[np.bool_]:
        """Which atoms may move."""
        return np.asarray(self.atoms.arrays.get("mobile", np.ones(len(self.atoms))), dtype=bool) & ~self.fixed

    @property
    def writes(self) -> list[str]:
        """The files that its own commands write."""
        return _named(self._commands(), written=True)

    def _commands(self) -> list[str]:
        return [*self.prepare, *self.setup, *(command for stage in self.stages for command in stage.commands)]

    def unbroken_stages(self) -> range:
        """The stages from the first that writes a file to the last. A restart among them would lose part of a file."""
        if _named(self.setup, written=True):
            return range(len(self.stages))
        writing = [number for number, stage in enumerate(self.stages) if stage.writes]
        return range(writing[0], writing[-1] + 1) if writing else range(0)

    def identity(self) -> dict[str, Any]:
        """Every command that LAMMPS is given. What a calculation does not use is left out, so that old ids hold."""
        potential = self.potential
        commands = [*self._commands(), *(f"pair_coeff {line}" for line in potential.pair_coeff)]
        elsewhere = _named((command for command in commands if " /" in command), written=False)
        optional = {
            **datafile.digests(self.atoms),
            "fixed": np.flatnonzero(self.fixed).tolist(),
            "pair_coeff": list(potential.pair_coeff),
            "atom_style": potential.atom_style != "atomic" and potential.atom_style,
            "files": {path.name: _hash(path) for path in potential.files},
            "files_elsewhere": {name: _hash(Path(name)) for name in elsewhere if os.path.isabs(name)},
            "writes": self.writes,
        }
        return {
            "structure": structure_hash(self.atoms),
            "mobile": hashlib.sha256(self.mobile.tobytes()).hexdigest(),
            "pair_style": potential.pair_style,
            "timestep_fs": self.timestep_fs,
            "stages": [vars(stage) for stage in self.stages],
            "commands": [self.prepare, self.setup],
            "bond_cutoff": self.bond_cutoff,
            **{key: value for key, value in optional.items() if value},
        }

    def uses_kim(self, site: Site) -> bool:
        """Whether the potential is OpenKIM's copy. Raises InputError if it must be, and this LAMMPS cannot load it."""
        potential = self.potential
        if not potential.kim_model or (potential.file_name and self.site_settings(site).potentials):
            return False
        if "KIM" not in self.describe(site).split():
            raise InputError(
                "this LAMMPS has no KIM package. Set env.lammps.potentials in "
                f"fw_config/my_fworker.yaml to a folder that holds {potential.file_name or 'the potential'}"
            )
        return True

    def potential_file(self, site: Site) -> Path | None:
        """The site's own copy of the potential, if that is what runs."""
        if self.uses_kim(site) or not self.potential.file_name:
            return None
        return self.potential.site_file(self.site_settings(site).potentials)

    def potential_hash(self, site: Site) -> str:
        """An OpenKIM identifier stands for fixed content. The potential's own files are in the identity."""
        path = self.potential_file(site)
        return file_hash(path) if path else hashlib.sha256(self.potential.kim_model.encode()).hexdigest()

    def settings(self) -> dict[str, Any]:
        """The potential, and what the campaign declares."""
        identity = self.identity() if self.potential.pair_coeff or self.potential.files else {}
        own: dict[str, Any] = {key: identity[key] for key in ("pair_coeff", "files") if key in identity}
        return {"pair_style": self.potential.pair_style, **own, **self.physics}

    def structure(self) -> Atoms:
        """The atoms that the job starts from."""
        return self.atoms

    def estimate(self) -> Estimate:
        """Time goes with atoms times steps."""
        atom_steps = [len(self.atoms) * stage.duration_ps * 1e3 / self.timestep_fs for stage in self.stages]
        unbroken = sum(atom_steps[number] for number in self.unbroken_stages())
        frames = sum(stage.duration_ps * 1e3 / stage.sample_fs for stage in self.stages if stage.sample_fs)
        price = seconds_per_atom_step(self.potential.pair_style or self.potential.kim_model.lower())
        return Estimate(
            START_SECONDS + sum(atom_steps) * price,
            START_SECONDS + max(unbroken, min(sum(atom_steps), ATOM_STEPS_PER_CHECKPOINT)) * price,
            30_000 + 70 * len(self.atoms),
            12 * frames * int(self.mobile.sum()),
        )


def _hash(path: Path) -> str:
    if not path.is_file():
        raise InputError(f"{path}: a LAMMPS calculation reads this file, but it is missing")
    return file_hash(path)
