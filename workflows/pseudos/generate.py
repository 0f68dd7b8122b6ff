"""Make the Troullier-Martins LDA pseudopotentials in this folder.

Run ``python generate.py FOLDER`` with Quantum ESPRESSO's ``ld1.x`` on PATH. Users never need to:
the four ``.psf`` files are shipped.
"""

import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline

Array = NDArray[np.float64]
GRID_STEP = 0.0125
GRID_END_BOHR = 120.0
UNBOUND_ENERGY_RY = 0.05
TAIL_RY_BOHR = 1e-4


@dataclass(frozen=True)
class Element:
    """An atom's core, and the shell, occupation and radius (bohr) of its s, p and d channels."""

    symbol: str
    number: int
    core: str
    channels: tuple[tuple[str, float, float], ...]


ELEMENTS = (
    Element("H", 1, "", (("1s", 1, 1.25), ("2p", 0, 1.25), ("3d", 0, 1.25))),
    Element("B", 5, "1s2", (("2s", 2, 1.60), ("2p", 1, 1.60), ("3d", 0, 1.60))),
    Element("C", 6, "1s2", (("2s", 2, 1.49), ("2p", 2, 1.52), ("3d", 0, 1.58))),
    Element("N", 7, "1s2", (("2s", 2, 1.40), ("2p", 3, 1.40), ("3d", 0, 1.40))),
)


def ld1_input(element: Element) -> str:
    """ld1.x takes occupation -1 to mean an unbound channel, pseudised at a given energy."""
    config = " ".join(f"{shell}{filled or -1}" for shell, filled, _ in element.channels)
    rows = [
        f"{shell.upper()} {ell + 1} {ell} {filled or -1:.2f} {0 if filled else UNBOUND_ENERGY_RY:.2f} {radius} {radius}"
        for ell, (shell, filled, radius) in enumerate(element.channels)
    ]
    return "\n".join(
        [
            f"&input title='{element.symbol}', zed={element.number}., rel=0, iswitch=3, dft='PZ',",
            f" config='{element.core} {config}' /",
            # A name that does not end in .UPF selects the semilocal form that a .psf holds.
            "&inputp pseudotype=1, file_pseudopw='semilocal.pp', lloc=2, tm=.true. /",
            str(len(rows)),
            *rows,
            "",
        ]
    )


def run_ld1(element: Element) -> tuple[Array, list[Array], Array]:
    """Return ld1.x's grid (bohr), V_l(r) (Ry) and the valence 4 pi r^2 rho."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["ld1.x"], input=ld1_input(element), text=True, cwd=folder, check=True, capture_output=True)
        text = Path(folder, "semilocal.pp").read_text()
    head, *blocks = re.split(r"^ ?(?:Pseudopot\.|Wavefunction).*\n", text, flags=re.MULTILINE)
    charge, start, step, points, _ = map(float, head.splitlines()[2].split())
    radius = np.exp(start + step * np.arange(points)) / charge
    tables = [np.array(block.split(), dtype=float) for block in blocks]
    density = np.sum([table[1] * table[2:] ** 2 for table in tables[3:]], axis=0)
    return radius, tables[:3], density


def with_coulomb_tail(grid: Array, r_times_v: Array, valence: float) -> Array:
    """Fade r V(r) into exactly -2Z from where it has come within TAIL_RY_BOHR of it.

    ld1.x leaves a residue of 1e-6 out to 8 bohr. SIESTA would take it for part of the projectors,
    give them three times the range, and spend its time on matrix elements that are zero.
    """
    excess = r_times_v + 2 * valence
    start = grid[(np.abs(excess) > TAIL_RY_BOHR) & (grid < 5)].max()
    return np.asarray(excess * np.exp(-20 * np.clip(grid - start, 0, None) ** 2) - 2 * valence)


def psf_text(element: Element) -> str:
    """Resample onto SIESTA's grid r = b (exp(a i) - 1) and write r V(r) and the density."""
    radius, potentials, density = run_ld1(element)
    scale = np.exp(-6.0) / element.number
    count = int(np.log(GRID_END_BOHR / scale + 1) / GRID_STEP)
    grid = scale * np.expm1(GRID_STEP * np.arange(1, count + 1))
    valence = sum(filled for _, filled, _ in element.channels)
    inside = grid <= radius[-1]

    def resample(values: Array) -> Array:
        return np.asarray(CubicSpline(radius, values)(np.clip(grid, radius[0], radius[-1])))

    def table(title: str, values: Array) -> list[str]:
        rows = (values[i : i + 4] for i in range(0, count, 4))
        return [f" {title}", *("".join(f"{value:20.11E}" for value in row) for row in rows)]

    shells = "".join(f"{shell}{filled:5.2f}  r={rc:5.2f}/" for shell, filled, rc in element.channels)
    lines = [
        f" {element.symbol:<2} ca nrl nc  ",
        f" {'ld1.x':<10}{'hexworks':<10}{'Troullier-Martins':<40}",
        f" {shells:<70}",
        f" {3:3d}{0:3d}{count:5d}{scale:20.11E}{GRID_STEP:20.11E}{valence:20.11E}",
        *table("Radial grid follows", grid),
    ]
    for ell, potential in enumerate(potentials):
        title = f"Down Pseudopotential follows (l on next line)\n{ell:3d}"
        lines += table(title, with_coulomb_tail(grid, grid * resample(potential), valence))
    lines += table("Core charge follows", np.zeros(count))
    charge = grid**2 * resample(density / radius**2)
    lines += table("Valence charge follows", np.where(inside & (charge > 1e-90), charge, 0.0))
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    for each in ELEMENTS:
        Path(sys.argv[1], f"{each.symbol}.psf").write_text(psf_text(each))
