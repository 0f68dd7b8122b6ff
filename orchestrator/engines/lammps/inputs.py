"""A LAMMPS calculation, and the input files that run or resume it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from orchestrator.engines.calculation import Attempt, Estimate, ExternalCalculation, structure_hash
from orchestrator.engines.lammps.outputs import TRAJECTORY
from orchestrator.errors import InputError
from orchestrator.host.files import file_hash
from orchestrator.host.site import Site

if TYPE_CHECKING:
    from ase import Atoms

ATOM_STEPS_PER_CHECKPOINT = 1_000_000
_SECONDS_PER_ATOM_STEP = 4.5e-6
_START_SECONDS = 0.15


@dataclass(frozen=True)
class Potential:
    """A potential, as an OpenKIM model and as the file that LAMMPS distributes."""

    kim_model: str
    pair_style: str
    file_name: str


AIREBO = Potential(
    "Sim_LAMMPS_AIREBO_LJ_StuartTuteinHarrison_2000_CH__SM_069621990420_000", "airebo 3.0 1 1", "CH.airebo"
)


@dataclass(frozen=True)
class Stage:
    """A stretch of dynamics, in metal units. The group `mobile` holds the atoms that may move."""

    fixes: Sequence[str]
    """Each is a `fix` command without `fix` and its ID, such as "mobile nve"."""
    duration_ps: float
    sample_fs: float | None = None
    """Record the mobile atoms' positions this often. One stage at most may do so."""
    report: Mapping[str, str] = field(default_factory=dict)
    """Fields for the result, each a LAMMPS formula that is evaluated at the end of the stage."""


@dataclass(frozen=True)
class Lammps(ExternalCalculation):
    """Dynamics of `atoms`, whose cell is rectangular. Its boolean array `mobile` is optional."""

    engine = "lammps"
    bulk_files = (TRAJECTORY,)
    default_command = "lmp"
    version_option = "-h"
    version_pattern = r"Massively Parallel Simulator - (.+)"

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

    @property
    def mobile(self) -> NDArray[np.bool_]:
        """Which atoms may move."""
        return np.asarray(self.atoms.arrays.get("mobile", np.ones(len(self.atoms))), dtype=bool)

    def identity(self) -> dict[str, Any]:
        """Every command that LAMMPS is given."""
        return {
            "structure": structure_hash(self.atoms),
            "mobile": hashlib.sha256(self.mobile.tobytes()).hexdigest(),
            "pair_style": self.potential.pair_style,
            "timestep_fs": self.timestep_fs,
            "stages": [vars(stage) for stage in self.stages],
            "commands": [self.prepare, self.setup],
            "bond_cutoff": self.bond_cutoff,
        }

    def potential_file(self, site: Site) -> Path | None:
        """The site's own copy of the potential, or None for OpenKIM's."""
        if (folder := self.site_settings(site).potentials) is None:
            if "KIM" not in self.describe(site).split():
                raise InputError(
                    "this LAMMPS has no KIM package. Set env.lammps.potentials in "
                    f"fw_config/my_fworker.yaml to a folder that holds {self.potential.file_name}"
                )
            return None
        if not (path := folder / self.potential.file_name).is_file():
            raise InputError(f"{path} is missing. Check env.lammps.potentials in fw_config/my_fworker.yaml")
        return path

    def potential_hash(self, site: Site) -> str:
        """An OpenKIM identifier stands for fixed content."""
        path = self.potential_file(site)
        return file_hash(path) if path else hashlib.sha256(self.potential.kim_model.encode()).hexdigest()

    def settings(self) -> dict[str, Any]:
        """The pair style, and what the campaign declares."""
        return {"pair_style": self.potential.pair_style, **self.physics}

    def structure(self) -> Atoms:
        """The atoms that the job starts from."""
        return self.atoms

    def estimate(self) -> Estimate:
        """Time goes with atoms times steps."""
        atom_steps = len(self.atoms) * sum(stage.duration_ps for stage in self.stages) * 1e3 / self.timestep_fs
        frames = sum(stage.duration_ps * 1e3 / stage.sample_fs for stage in self.stages if stage.sample_fs)
        return Estimate(
            _START_SECONDS + atom_steps * _SECONDS_PER_ATOM_STEP,
            _START_SECONDS + min(atom_steps, ATOM_STEPS_PER_CHECKPOINT) * _SECONDS_PER_ATOM_STEP,
            30_000 + 70 * len(self.atoms),
            12 * frames * int(self.mobile.sum()),
        )

    def run(self, attempt: Attempt) -> dict[str, Any]:
        """Run under custodian."""
        from orchestrator.engines.lammps.job import run

        return run(self, attempt)


def _species(calculation: Lammps) -> list[str]:
    return sorted(set(calculation.atoms.get_chemical_symbols()))


def data_file(calculation: Lammps) -> str:
    """The structure. An atom's ID is its index plus one."""
    atoms, species = calculation.atoms, _species(calculation)
    if not atoms.cell.orthorhombic:
        raise InputError("LAMMPS calculations need a rectangular cell")
    symbols = atoms.get_chemical_symbols()
    masses = dict(zip(symbols, atoms.get_masses(), strict=True))
    lines = ["hexworks", "", f"{len(atoms)} atoms", f"{len(species)} atom types"]
    for axis, periodic, length, values in zip("xyz", atoms.pbc, atoms.cell.lengths(), atoms.positions.T, strict=True):
        low, high = (0, length) if periodic else (values.min() - 10, values.max() + 10)
        lines.append(f"{low:.8f} {high:.8f} {axis}lo {axis}hi")
    lines += ["", "Masses", "", *(f"{n} {masses[symbol]}" for n, symbol in enumerate(species, 1)), "", "Atoms", ""]
    for index, (symbol, (x, y, z)) in enumerate(zip(symbols, atoms.positions.tolist(), strict=True)):
        lines.append(f"{index + 1} {species.index(symbol) + 1} {x:.8f} {y:.8f} {z:.8f}")
    return "\n".join(lines) + "\n"


def stage_ends(calculation: Lammps, timestep_fs: float) -> list[int]:
    """The step at which each stage ends."""
    return np.cumsum([round(stage.duration_ps * 1e3 / timestep_fs) for stage in calculation.stages]).tolist()


def script(calculation: Lammps, controls: Mapping[str, Any], from_step: int, own_potential: bool) -> str:
    """The input script, from the start or from the checkpoint at `from_step`."""
    potential, species = calculation.potential, " ".join(_species(calculation))
    lines = ["units metal" if own_potential else f"kim init {potential.kim_model} metal"]
    if from_step:
        lines.append(f"read_restart checkpoint.{from_step}")
    else:
        # A shrink-wrapped edge follows an atom that flies off, so that it is found, not lost.
        lines.append("boundary " + " ".join("p" if periodic else "m" for periodic in calculation.atoms.pbc))
        lines.append("read_data structure.data")
        edges = np.flatnonzero(np.diff(calculation.mobile, prepend=False, append=False)).reshape(-1, 2)
        lines += [f"group mobile id {first + 1}:{last}" for first, last in edges]
    if own_potential:
        lines += [f"pair_style {potential.pair_style}", f"pair_coeff * * {potential.file_name} {species}"]
    else:
        lines.append(f"kim interactions {species}")
    lines += [*calculation.setup, f"timestep {controls['timestep_fs'] / 1e3}", "thermo 100"]
    if neighbours := controls.get("max_neighbours"):
        lines.append(f"neigh_modify one {neighbours} page {50 * neighbours}")
    lines += ["thermo_style custom step temp pe pxx pyy", "thermo_modify flush yes"]
    if not from_step:
        lines += [*calculation.prepare, "reset_timestep 0"]
        # Only now, because `velocity create` refuses IDs with a hole in them.
        if removed := " ".join(str(index + 1) for index in controls.get("removed_atoms", ())):
            lines += [f"group removed id {removed}", "delete_atoms group removed compress no"]
    lines += _stages(calculation, controls["timestep_fs"], from_step)
    return "\n".join([*lines, 'print "Finished"', ""])


def _stages(calculation: Lammps, timestep_fs: float, step: int) -> Iterator[str]:
    ends = stage_ends(calculation, timestep_fs)
    chunk = max(50, ATOM_STEPS_PER_CHECKPOINT // len(calculation.atoms))
    for number, (stage, start, end) in enumerate(zip(calculation.stages, [0, *ends], ends, strict=False)):
        if end <= step:
            continue
        names = [f"stage{number}_{index}" for index in range(len(stage.fixes))]
        yield from (f"fix {name} {fix}" for name, fix in zip(names, stage.fixes, strict=True))
        if stage.sample_fs:
            yield f"dump frames mobile custom {round(stage.sample_fs / timestep_fs)} frames.{step}.bin xu yu zu"
            yield f"dump_modify frames sort id delay {start + 1}"
        while step < end:
            previous, step = step, min(end, step + chunk)
            yield f"run {step} upto start {start} stop {end}"
            if step == end:
                yield from (f'print "{key} $({formula})" append values.txt' for key, formula in stage.report.items())
            # Renaming makes each file appear whole or not at all.
            yield "write_dump all custom partial id x y z modify sort id"
            yield "shell mv partial snapshot.dump"
            if step < ends[-1]:
                yield from ("write_restart partial", f"shell mv partial checkpoint.{step}")
                yield from [f"shell rm checkpoint.{previous}"] * bool(previous)
        yield from ["undump frames"] * bool(stage.sample_fs)
        yield from (f"unfix {name}" for name in names)
