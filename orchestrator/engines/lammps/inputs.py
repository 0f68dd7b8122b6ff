"""The input files that run or resume a `Lammps` calculation."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from orchestrator.engines.lammps import datafile, dynamics
from orchestrator.engines.lammps.dynamics import Dynamics

_HOLD = "fix hold_fixed fixed setforce 0 0 0"


def _kinds(calculation: Dynamics) -> list[tuple[str, float]]:
    """The element and mass of each atom. Each isotope is an atom type."""
    return list(zip(calculation.atoms.get_chemical_symbols(), calculation.atoms.get_masses().tolist(), strict=True))


def data_file(calculation: Dynamics) -> str:
    """The structure. An atom's ID is its index plus one."""
    kinds = _kinds(calculation)
    types = {kind: number for number, kind in enumerate(sorted(set(kinds)), 1)}
    atoms, masses = calculation.atoms, [mass for _, mass in types]
    return datafile.data_file(
        atoms, [types[kind] for kind in kinds], masses, atoms.pbc, calculation.potential.atom_style
    )


def stage_ends(calculation: Dynamics, timestep_fs: float) -> list[int]:
    """The step at which each stage ends."""
    return np.cumsum([round(stage.duration_ps * 1e3 / timestep_fs) for stage in calculation.stages]).tolist()


def unbroken_steps(calculation: Dynamics, timestep_fs: float) -> range:
    """The steps from which a run cannot resume, since its own files are open."""
    stages, edges = calculation.unbroken_stages(), [0, *stage_ends(calculation, timestep_fs)]
    return range(edges[stages.start] + 1, edges[stages.stop])


def neighbour_limit(controls: Mapping[str, Any]) -> list[str]:
    """The command that raises the limit, once a correction has asked for it."""
    limit = controls.get("max_neighbours")
    return [f"neigh_modify one {limit} page {50 * limit}"] if limit else []


def _group(name: str, members: NDArray[np.bool_]) -> list[str]:
    edges = np.flatnonzero(np.diff(members, prepend=False, append=False)).reshape(-1, 2)
    return [f"group {name} id {first + 1}:{last}" for first, last in edges]


def script(calculation: Dynamics, controls: Mapping[str, Any], from_step: int, own_potential: bool) -> str:
    """The input script, from the start or from the checkpoint at `from_step`."""
    potential, types, held = calculation.potential, sorted(set(_kinds(calculation))), calculation.fixed.any()
    species = [symbol for symbol, _ in types]
    lines = ["units metal" if own_potential else f"kim init {potential.kim_model} metal"]
    if from_step:
        lines.append(f"read_restart checkpoint.{from_step}")
    else:
        if potential.atom_style != "atomic":
            lines.append(f"atom_style {potential.atom_style}")
        # A shrink-wrapped edge follows an atom that flies off, so that it is found, not lost.
        lines.append("boundary " + " ".join("p" if periodic else "m" for periodic in calculation.atoms.pbc))
        lines.append("read_data structure.data")
        lines += [*_group("mobile", calculation.mobile), *_group("fixed", calculation.fixed)]
    lines += potential.commands(species) if own_potential else [f"kim interactions {' '.join(species)}"]
    if datafile.own_masses(calculation.atoms):  # Some potentials, such as eam, have just set their own.
        lines += [f"mass {number} {mass}" for number, (_, mass) in enumerate(types, 1)]
    lines += [*calculation.setup, f"timestep {controls['timestep_fs'] / 1e3}", "thermo 100", *neighbour_limit(controls)]
    lines += ["thermo_style custom step temp pe pxx pyy", "thermo_modify flush yes"]
    if not from_step:
        if held:
            lines += [_HOLD, *calculation.prepare, "unfix hold_fixed", "velocity fixed set 0 0 0"]
        else:
            lines += calculation.prepare
        lines.append("reset_timestep 0")
        # Only now, because `velocity create` refuses IDs with a hole in them.
        if removed := " ".join(str(index + 1) for index in controls.get("removed_atoms", ())):
            lines += [f"group removed id {removed}", "delete_atoms group removed compress no"]
    lines += _stages(calculation, controls["timestep_fs"], from_step)
    return "\n".join([*lines, 'print "Finished"', ""])


def _stages(calculation: Dynamics, timestep_fs: float, step: int) -> Iterator[str]:
    ends, unbroken = stage_ends(calculation, timestep_fs), unbroken_steps(calculation, timestep_fs)
    chunk, saved = max(50, dynamics.ATOM_STEPS_PER_CHECKPOINT // len(calculation.atoms)), step
    for number, (stage, start, end) in enumerate(zip(calculation.stages, [0, *ends], ends, strict=False)):
        if end <= step:
            continue
        names = [f"stage{number}_{index}" for index in range(len(stage.fixes))]
        yield from (f"fix {name} {fix}" for name, fix in zip(names, stage.fixes, strict=True))
        if calculation.fixed.any():
            yield _HOLD  # Last, so that it also cancels the forces that the stage's fixes add.
            names.append("hold_fixed")
        if stage.sample_fs:
            yield f"dump frames mobile custom {round(stage.sample_fs / timestep_fs)} frames.{step}.bin xu yu zu"
            yield f"dump_modify frames sort id delay {start + 1}"
        while step < end:
            step = min(end, step + chunk)
            yield f"run {step} upto start {start} stop {end}"
            if step == end:
                yield from (f'print "{key} $({formula})" append values.txt' for key, formula in stage.report.items())
                # This closes the stage's files, before a checkpoint says that they are complete.
                yield from (f"unfix {name}" for name in names)
            # Renaming makes each file appear whole or not at all.
            yield "write_dump all custom partial id x y z modify sort id"
            yield "shell mv partial snapshot.dump"
            if step < ends[-1] and step not in unbroken:
                yield from ("write_restart partial", f"shell mv partial checkpoint.{step}")
                if saved:
                    yield f"shell rm checkpoint.{saved}"
                saved = step
        if stage.sample_fs:
            yield "undump frames"
