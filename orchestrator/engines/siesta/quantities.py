"""One reader for each quantity that SIESTA, of versions 2.6 to 5, prints or saves. Each gives None if it is absent."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from ase import Atoms

from orchestrator.engines.siesta import pseudopotentials
from orchestrator.engines.siesta.physics import grid_counts
from orchestrator.errors import InputError
from orchestrator.formats.compressed import DAMAGED, open_bytes
from orchestrator.formats.fdf.deck import KELVIN_PER_RY, packed

MAX_BYTES = 2**30
_SCF_ROW = re.compile(
    r"^ *(?:scf|siesta): +(?:iscf = *)?(\d+)((?: *(?:-?\d++\.\d++|\*++)){5,} *|\nEharris.*)$",
    re.MULTILINE,
)
_NUMBER = r"-?\d+\.\d+"
_FUNCTIONALS = {"Ceperley-Alder": "LDA-CA", "GGA Perdew, Burke & Ernzerhof 1996": "GGA-PBE"}
_STOPPED = "Stopping Program|ERROR STOP|runtime error|Error allocating|received signal"


def read_text(path: Path, limit: int | None = None) -> str:
    """A file, compressed or not, or its first `limit` bytes. SIESTA prints uninitialised memory at times."""
    with open_bytes(path) as file:
        try:
            content = file.read(limit or MAX_BYTES + 1)
        except (*DAMAGED, EOFError) as error:
            raise InputError(f"{path}: it is damaged or cut off ({error})") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: it is larger than the limit of {MAX_BYTES // 2**20} MB")
    return content.decode("ascii", "replace").replace("\r\n", "\n")


def last(pattern: str, text: str) -> str | None:
    """The pattern's group, where it last matches."""
    found = re.findall(pattern, text, re.MULTILINE)
    return found[-1].strip() if found else None


def stated(name: str, output: str) -> float | None:
    """The number in the last `name = number`."""
    return None if (found := last(name + r" *[=:] *(-?\d[\d.]*)", output)) is None else float(found)


def label(output: str) -> str | None:
    """The stem of the run's files."""
    return last(r"System Label: *(\S+)", output)


def scf_rows(output: str) -> list[list[float]]:
    """The last SCF cycle. Each row has three energies, dDmax, the Fermi level and, from 4.1, dHmax.

    A solver that finds no levels gives only two energies and dDmax.
    """
    rows: list[list[float]] = []
    for step, numbers in _SCF_ROW.findall(output):
        if step == "1":
            rows = []
        # Fortran prints stars for a number that is too wide for its column.
        rows.append([float(each or "inf") for each in re.findall(rf"({_NUMBER})|\*+", numbers)])
    return rows


def after_scf(output: str) -> str:
    """All that follows the last SCF step."""
    return output[max((row.end() for row in _SCF_ROW.finditer(output)), default=0) :]


def why_unfinished(output: str) -> str | None:
    """Why the last SCF cycle is no result, or None if it is one."""
    after, rows = after_scf(output), scf_rows(output)
    if re.search("SCF_NOT_CONV|SCF did not converge", after):
        return "the SCF did not converge"
    if "End of run" not in after or not (rows or is_harris(output)):
        return "the run was cut off or stopped with an error"
    if rows and "SCF cycle converged" not in after:
        # Before version 4 nothing is said either way, so the last change must meet the tolerance.
        tolerance = stated("redata: DM [Tt]olerance for SCF", output)
        limit = stated(r"redata: Max\. number of SCF Iter", output)
        if len(rows) >= (limit or 0) and rows[-1][:4][-1] > (tolerance or 0):
            return "the SCF did not converge"
    return None


def is_harris(output: str) -> bool:
    """Whether the run uses the Harris functional, which has no SCF."""
    return "siesta: Eharris(eV) =" in output and not _SCF_ROW.search(output)


def error_lines(output: str) -> str | None:
    """SIESTA's own words before it stopped."""
    lines = [line.strip() for line in output[-20_000:].splitlines() if line.strip(" *")]
    for index, line in enumerate(lines):
        if re.search(_STOPPED, line):
            # The fdf library's message follows a line of its own, and may come before or after the stop.
            start = lines.index("ERROR") if "ERROR" in lines else max(0, index - 3)
            told = lines[start : start + 4] if "ERROR" in lines else lines[start : index + 1]
            return "\n".join(dict.fromkeys(told))
    return None


def is_relaxed(output: str) -> bool | None:
    """Whether a relaxation met its tolerances. None for a run that is no relaxation."""
    if not stated("redata: Maximum number of (?:optimization|CG|Broyden|FIRE) moves", output):
        return None
    return "outcoor: Relaxed" in output


def energy_ev(output: str) -> float | None:
    """The final "Total"."""
    return stated(r"^siesta: +Total", output)


def free_energy_ev(output: str) -> float | None:
    """The energy less the electrons' TS, of which the forces are the gradient."""
    return stated(r"^siesta: +FreeEng", output)


def fermi_ev(output: str) -> float | None:
    """The final Fermi level, which is printed from version 4.1."""
    return stated(r"^siesta: +Fermi", output)


def max_force_ev_per_angstrom(output: str) -> float | None:
    """The largest component of a force that no constraint holds, which is what a relaxation brings down."""
    return None if (found := last(rf"^ +Max +({_NUMBER})", output)) is None else float(found)


def stress(output: str) -> NDArray[np.float64] | None:
    """In eV/Å³, with ASE's sign and order: xx, yy, zz, yz, xz, xy."""
    rows = last(r"Stress tensor \(static\) \(eV/Ang\*\*3\):\n((?:.*\n){3})", output) or ""
    numbers = re.findall(_NUMBER, rows)
    return np.array(numbers, float)[[0, 4, 8, 5, 2, 1]] if len(numbers) == 9 else None


def spin_is_fixed(output: str) -> bool:
    """Whether each spin has its own number of electrons, and its own Fermi level."""
    return last(r"redata: Fix the spin of the system *= *(\w)", output) == "T"


def moment_bohr(output: str) -> float | None:
    """Up less down electrons or, for non-collinear spin, the size of the moment."""
    if line := last(r"spin moment: (.*=.*)", output):
        numbers = re.findall(_NUMBER, line)
        return float(numbers[-1 if line.startswith("{") else 0]) + 0.0
    if (older := stated(r"Total spin polarization \(Qup-Qdown\)", output)) is not None:
        return older
    return 0.0 if stated("redata: Number of spin components", output) == 1 else None


def settings(output: str) -> dict[str, Any]:
    """The physics of a run. The last few keys are there only where they apply."""
    functional = last(r"xc_check: Exchange-correlation functional:\s*xc_check: *(.+)", output)
    temperature = stated("redata: Electronic Temperature", output)
    if temperature and last(r"redata: Electronic Temperature *= *\S+ *(\w+)", output) == "Ry":
        temperature *= KELVIN_PER_RY
    # SIESTA prints the basis that it built, whether the input gave a size or a block.
    block = last(r"^%block PAO\.Basis +# Define([\s\S]*?)%endblock", output) or ""
    zetas = sorted(set(re.findall(r"^ *n=\d+ +\d+ +([1-4])", block, re.MULTILINE)))
    basis = "/".join("SDTQ"[int(count) - 1] + "Z" for count in zetas) + "P" * (" P " in block)
    found: dict[str, Any] = {
        "functional": _FUNCTIONALS.get(functional or "", functional),
        "basis": basis or None,
        "energy_shift_ry": stated("SPLIT: energy shift", output),
        "mesh_cutoff_ry": stated("redata: Mesh Cutoff", output),
        "temperature_k": temperature and float(round(temperature)),
        "spin_components": int(stated("redata: Number of spin components", output) or 1),
        "net_charge": stated("redata: Net charge of the system", output),
    }
    grid = re.findall(r"^siesta: k-grid: +(-?\d+) +(-?\d+) +(-?\d+) ", output, re.MULTILINE)[:3]
    if (counts := grid_counts([list(map(int, row)) for row in grid])) not in ([], [1, 1, 1]):
        found["kpoints"] = counts
    # Both are on by default from SIESTA 5, and either moves a gap by several meV.
    if stated("vcte", output) == 0:
        found["soft_confinement"] = False
    if "<basis_specs>" in output and not re.search("SplitTailNorm *$|based on tail norm", output, re.MULTILINE):
        found["split_tail_norm"] = False
    if spin_is_fixed(output):
        found["total_spin"] = round(moment_bohr(output) or 0.0, 3)
    if is_relaxed(output) is not None:
        found["relaxed"] = "cell" if last(r"redata: Variable cell *= *(\w)", output) == "T" else "atoms"
    if is_harris(output):
        found["self_consistent"] = False
    if used := pseudopotentials.of_output(output):
        found["pseudopotentials"] = used
    return found


def fdf_log(folder: Path) -> str:
    """What SIESTA's fdf library has been asked."""
    return "".join(map(read_text, folder.glob("fdf*.log")))


def options_read(folder: Path) -> dict[str, str]:
    """Every option and block that SIESTA has asked for, by packed name."""
    text = fdf_log(folder)
    return {
        packed(name): name for name in re.findall(r"^(?:%block |#:[\w-]+\? )?([A-Za-z][\w.-]*)", text, re.MULTILINE)
    }


def structure(path: Path) -> tuple[Atoms, NDArray[np.bool_]] | None:
    """From a .STRUCT_OUT file: the atoms at the last forces, and which of the file's rows are not ghosts."""
    try:
        lines = read_text(path).splitlines()
        cell, rows = np.loadtxt(lines[:3]), np.array([line.split() for line in lines[4:]], float)
        rows = rows.reshape(int(lines[3]), 5)
    except FileNotFoundError, ValueError, IndexError:
        return None
    real = rows[:, 1] > 0
    numbers = np.where(rows[real, 1] > 200, 0, rows[real, 1]).astype(int)  # A synthetic atom is no element.
    return Atoms(numbers, scaled_positions=rows[real, 2:], cell=cell), real


def forces(path: Path) -> NDArray[np.float64] | None:
    """From a .FA file: in eV/Å, before any constraint."""
    return np.loadtxt(path, skiprows=1, ndmin=2)[:, 1:] if path.is_file() else None
