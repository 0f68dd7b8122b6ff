"""A strain sweep of a 48-atom graphene sheet: `hexworks sweep` beside `xargs -P2` over the same inputs."""

import json
import shlex
import shutil
import subprocess
from collections.abc import Iterator

import numpy as np
from ase.build import graphene

from benchmarks.common import HEXWORKS, Row, hexworks, measured, scratch, workspace
from orchestrator.engines.siesta import Siesta, read_run
from orchestrator.host.environment import ONE_THREAD
from orchestrator.host.site import Site
from workflows import PSEUDOPOTENTIALS


def sheet(basis: str, constant: str) -> str:
    """An fdf file as a user would write it, with SIESTA's own mixer and tolerances."""
    atoms = graphene(a=1, size=(6, 4, 1), vacuum=2.5)
    blocks = {
        "ChemicalSpeciesLabel": ["1 6 C"],
        "LatticeVectors": [f"{x:.8f} {y:.8f} {z:.8f}" for x, y, z in atoms.cell],
        "AtomicCoordinatesAndAtomicSpecies": [f"{x:.8f} {y:.8f} {z:.8f} 1" for x, y, z in atoms.positions],
        "kgrid.MonkhorstPack": ["1 0 0 0.0", "0 1 0 0.0", "0 0 1 0.0"],
    }
    lines = [f"PAO.BasisSize {basis}", "PAO.EnergyShift 0.02 Ry", "MeshCutoff 150 Ry"]
    lines += [f"LatticeConstant {constant} Ang", "AtomicCoordinatesFormat ScaledCartesian"]
    for name, rows in blocks.items():
        lines += [f"%block {name}", *rows, f"%endblock {name}"]
    return "\n".join(lines) + "\n"


def run(quick: bool) -> Iterator[Row]:
    """Twelve strains from -2.5 to 3%, in a DZP basis or, if quick, an SZ one. Ours includes starting the database."""
    basis, constants = "SZ" if quick else "DZP", [f"{2.46 * (1 + each):.4f}" for each in np.arange(-5, 7) / 200]
    with scratch() as folder:
        for constant in constants:
            (folder / constant).mkdir()
            (folder / constant / "sheet.fdf").write_text(sheet(basis, constant))
            shutil.copy(PSEUDOPOTENTIALS / "C.psf", folder / constant)
        with workspace() as (place, _):
            hexworks(place.root, "db", "stop")
            varied = f"LatticeConstant={','.join(constants)}"
            own = folder / constants[0] / "sheet.fdf"
            ours = hexworks(place.root, "sweep", own, "--vary", varied, "--name", "strain", "--workers", 2)
            printed = subprocess.check_output([HEXWORKS, "results", "strain", "--format", "json"], cwd=place.root)
        siesta = shlex.join(Siesta.command(Site(), 1))
        (folder / "points").write_text("\n".join(constants))
        each_point = f"cd {{}} && {siesta} sheet.fdf > out 2> err"
        peer = measured(folder, "xargs", "-a", "points", "-P2", "-I{}", "sh", "-c", each_point, **ONE_THREAD)
        by_hand = [read_run(folder / constant / "out") for constant in constants]
    rows = sorted(json.loads(printed), key=lambda row: float(row["LatticeConstant"]))
    worst = max(abs(row["energy_ev"] - each.energy_ev) for row, each in zip(rows, by_hand, strict=True))
    steps = f"{sum(each.scf_steps for each in by_hand)} and {sum(row['scf_steps'] for row in rows)} SCF steps"
    what, note = f"SIESTA strain sweep, 12 points of C48, {basis}", f"{steps}; energies within {1e3 * worst:.3f} meV"
    yield Row(what, "s", "xargs -P2", peer.wall, ours.wall, note)
    yield Row(what, "core-s", "xargs -P2", peer.cpu, ours.cpu, note)
