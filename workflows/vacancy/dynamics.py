"""The two molecular dynamics protocols: the paper's, and a fast one with the same forces."""

import math
from pathlib import Path
from typing import Any

import numpy as np

import workflows
from orchestrator.engines.lammps import AIREBO, Lammps, Potential, Stage
from workflows.vacancy.sheets import Sheet, sheet

FRAME_FS = 50.0
STRAIN = 0.01
"""The paper's."""
FITTED = Path(workflows.__file__).with_name("potential") / "shipped" / "potential.yace"
RELAXED_SCALE = np.array([0.9988, 0.9976])
"""What the paper's NPT stage does to the 1.40 Å lattice with AIREBO, to within the 0.2% by which its runs differ."""
_RELAXATION = ["fix box all box/relax x 0 y 0 couple xy vmax 0.002", "minimize 0 0.3 80 160", "unfix box"]
"""Finds the lattice of any other potential."""
_WAVE_SPEED = 23.0
"""Of long ripples at 1% strain, in Å per ps."""
_CLAMPED_PLATE = 1660.0
"""A slack sheet's lowest frequency times its area, in radians per ps times Å², for a bending stiffness of 1 eV."""
_SLOWEST_FOLLOWED = 0.8
"""In radians per ps. Waiting for slower modes would cost more than a quarter of the paper's protocol."""
_RMS_FREQUENCY = 2 * math.pi * 33
"""Over all of graphene's phonons, in radians per ps."""


def sheet_of(inputs: dict[str, Any]) -> Sheet:
    """The fast protocol's frame is the thinnest that keeps three frozen atoms on every side."""
    frame = (10, 3) if inputs["protocol"] == "paper" else (6, 2)
    return sheet(inputs["rows"], inputs["columns"], inputs["outline"], *frame)


def _whole(picoseconds: float) -> float:
    return math.ceil(1e3 * picoseconds / FRAME_FS) * FRAME_FS / 1e3


def _warm_up(slowest: float, kelvin: float, seed: int) -> Stage:
    """Near critical damping of the slowest mode, every mode reaches its share of energy soonest."""
    damping_ps = 1 / (1.5 * slowest)
    return Stage(["mobile nve", f"mobile langevin {kelvin} {kelvin} {damping_ps:.3f} {seed}"], _whole(3 * damping_ps))


def _stretch(bath: str, strain: float, picoseconds: float) -> Stage:
    rate = strain / picoseconds
    return Stage([bath, f"all deform 1 x erate {rate} y erate {rate}"], picoseconds)


def calculation(inputs: dict[str, Any]) -> Lammps:
    """The run of one sheet."""
    geometry, paper = sheet_of(inputs), inputs["protocol"] == "paper"
    atoms = geometry.atoms(inputs["defect"], inputs["sites"])
    kelvin, seed = inputs["temperature_k"], inputs["seed"]
    own, strain = inputs.get("potential"), inputs.get("strain", STRAIN)
    prepare = list(_RELAXATION if own else ())
    if inputs["defect"] in ("stone-wales", "mixed") and not own:
        # A bond that is only rotated holds several eV, which would heat its surroundings.
        prepare = [
            "group frame subtract all mobile",
            "fix hold frame setforce 0 0 0",
            "minimize 0 0 30 60",
            "unfix hold",
        ]
    if paper:
        bath = f"mobile nvt temp {kelvin} {kelvin} 0.1"
        # Unlike nvt, npt takes the temperature of all atoms, and the frozen ones count as 0 K.
        mean = f"$({kelvin}*(count(mobile)-1)/(count(all)-1))"
        stages = [Stage([f"mobile npt temp {mean} {mean} 0.1 x 0 0 1 y 0 0 1"], 25), _stretch(bath, strain, 10)]
    else:
        # With a long step, Verlet's velocities read too cold. Uncorrected, the bath would overheat the sheet.
        target = f"$({kelvin}*(1-({_RMS_FREQUENCY:.0f}*dt)^2/6))"
        bath = f"mobile nvt temp {target} {target} 0.1"
        if inputs.get("stretch"):
            # Stretching raises the slowest modes' frequency, and their energy with it, for over 30 ps.
            slowest = max(_SLOWEST_FOLLOWED, _CLAMPED_PLATE / geometry.extent.prod())
            taut, stages = 1.0, [_warm_up(slowest, kelvin, seed), _stretch(bath, strain, _whole(math.pi / slowest))]
        else:
            slowest = math.pi * _WAVE_SPEED * (strain / STRAIN) ** 0.5 * math.hypot(*(1 / geometry.extent))
            taut, stages = 1 + strain, [_warm_up(slowest, kelvin, seed)]
        if own:
            prepare.append(f"change_box all x scale {taut} y scale {taut} remap")
        else:
            atoms.positions *= [*RELAXED_SCALE * taut, 1]
            atoms.cell.array *= [*RELAXED_SCALE * taut, 1]
    # A flat start has no potential energy, so twice the kinetic energy is the right total.
    prepare.append(f"velocity mobile create {kelvin if paper else 2 * kelvin} {seed} dist gaussian")
    return Lammps(
        atoms,
        Potential(pair_style=inputs["pair_style"], files=[own]) if own else AIREBO,
        timestep_fs=1.0 if paper else inputs["timestep_fs"],
        stages=[*stages, Stage([bath], inputs["sample_ps"], sample_fs=FRAME_FS)],
        prepare=prepare,
        setup=[] if paper else ["neighbor 0.5 bin", "neigh_modify every 25 delay 0"],
        bond_cutoff=2.0,
        max_temperature_k=10 * kelvin + 2000,
        physics={"temperature_k": kelvin, "strain": strain, "frame_fs": FRAME_FS},
    )
