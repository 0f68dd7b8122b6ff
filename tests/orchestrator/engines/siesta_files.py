"""Tiny fdf inputs, and SIESTA run on them by hand."""

import re
import shutil
import subprocess

from orchestrator.engines.calculation import Attempt
from orchestrator.engines.siesta import SiestaInput
from orchestrator.host.site import Site
from workflows import PSEUDOPOTENTIALS


def block(name, *rows):
    return "\n".join([f"%block {name}", *rows, f"%endblock {name}\n"])


def species(*rows):
    return block("ChemicalSpeciesLabel", *(f"{index} {row}" for index, row in enumerate(rows, 1)))


def atoms(*rows):
    return block("AtomicCoordinatesAndAtomicSpecies", *rows)


def kgrid(a, b, c):
    return block("kgrid_Monkhorst_Pack", f"{a} 0 0 0.0", f"0 {b} 0 0.0", f"0 0 {c} 0.0")


CHEAP = "PAO.BasisSize SZ\nMeshCutoff 50 Ry\nPAO.EnergyShift 0.03 Ry\n"
BOX = "LatticeConstant 7 Ang\n" + block("LatticeParameters", "1. 1. 1. 90. 90. 90.") + "AtomicCoordinatesFormat Ang\n"
H2 = CHEAP + BOX + species("1 H") + atoms("0. 0. 0. 1", "0. 0. 0.9 1")
NH = CHEAP + BOX + species("7 N", "1 H") + atoms("0. 0. 0. 1", "0. 0. 1.05 2")
HEXAGONAL = (
    block("LatticeVectors", "1. 0. 0.", "-0.5 0.8660254 0.", "0. 0. 4.") + "AtomicCoordinatesFormat Fractional\n"
)
BN_AT_GAMMA = CHEAP + "SystemLabel bn\nLatticeConstant 2.5 Ang\n" + HEXAGONAL + species("5 B", "7 N")
BN_AT_GAMMA += atoms("0. 0. 0. 1", "0.333333 0.666667 0. 2")
BN = BN_AT_GAMMA + kgrid(3, 3, 1)


def write(folder, text, **others):
    """The path of in.fdf, in a folder that has the pseudopotentials. `others` are further fdf files."""
    folder.mkdir(parents=True, exist_ok=True)
    for path in PSEUDOPOTENTIALS.glob("*.psf"):
        shutil.copy(path, folder)
    for name, content in {"in": text, **others}.items():
        (folder / f"{name}.fdf").write_bytes(content.encode())
    return folder / "in.fdf"


def by_hand(path):
    """SIESTA's output, from a run in the input's own folder."""
    command = [*SiestaInput.command(Site(), 1), path.name]
    return subprocess.run(command, cwd=path.parent, capture_output=True, check=True, text=True, errors="replace").stdout


def total(output):
    return float(re.search(r"siesta: +Total = +(\S+)", output)[1])


def point(path, values=None, atoms=None, **arguments):
    values = values or {}
    return SiestaInput(path.name, SiestaInput.gather(path, values, Site(), **arguments), values, atoms)


def run(calculation, folder, shared=None, **site):
    """The result, and the causes of any corrections."""
    attempt = Attempt(folder, Site(**site), shared=shared)
    return calculation.run(attempt), [each["cause"] for each in attempt.corrections]
