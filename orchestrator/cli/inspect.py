import shutil
import tempfile
from pathlib import Path
from typing import Any

lazy import numpy as np

from orchestrator.cli.common import Json, print_json
from orchestrator.errors import InputError
lazy from orchestrator.engines.lammps.outputs import error_line
lazy from orchestrator.engines.lammps.thermo import last_values, read_log
lazy from orchestrator.engines.siesta import outputs
lazy from orchestrator.formats.compressed import beginning, open_bytes
lazy from orchestrator.formats.dumps import Dump, is_dump
lazy from orchestrator.formats.structures import read_structures


def _describe(path: Path) -> dict[str, Any]:
    if not path.exists():
        raise InputError(f"{path}: there is no such file or folder")
    if outputs.is_run(path):
        run = vars(outputs.read_run(path))
        return {"kind": "siesta", **{key: value for key, value in run.items() if key != "eigenvalue_file"}}
    if is_dump(path):
        return _trajectory(path)
    if path.is_dir():
        raise InputError(f"{path}: this folder holds neither a SIESTA run, with its .EIG file, nor LAMMPS dumps")
    start = beginning(path)
    if start.startswith(b"LAMMPS (") or b"\nPer MPI rank memory allocation" in start:
        return _log(path)
    return _structure(path)


def _log(path: Path) -> dict[str, Any]:
    with open_bytes(path) as file, tempfile.NamedTemporaryFile() as unpacked:
        shutil.copyfileobj(file, unpacked)
        unpacked.seek(max(0, unpacked.tell() - 4096))
        tables, ending = read_log(Path(unpacked.name)), unpacked.read().decode(errors="replace")
    runs = [{"rows": len(next(iter(table.values()))), "columns": list(table)} for table in tables]
    described = {"kind": "log", "runs": runs, "last": last_values(tables)}
    return described | {"finished": "Total wall time" in ending, "error": error_line(ending)}


def _trajectory(path: Path) -> dict[str, Any]:
    frames = iter(dump := Dump(path))
    last = first = next(frames)
    for frame in frames:
        last = frame
    described = {"kind": "trajectory", "frames": dump.frames_read, "atoms": first.count}
    described |= {"steps": [first.step, last.step], "columns": first.columns, "cell": first.cell.tolist()}
    described |= {"times": None if first.time is None else [first.time, last.time], "units": first.units}
    return described | {"last_frame_cut_off": dump.cut_off}


def _structure(path: Path) -> dict[str, Any]:
    first, *others = read_structures(path)
    described = {"kind": "structure", "formula": first.get_chemical_formula(), "atoms": len(first)}
    described |= {key: np.asarray(first.info[key]).tolist() for key in ("charge", "multiplicity") if key in first.info}
    return described | {"periodic": first.pbc.tolist(), "structures": 1 + len(others)}


def inspect(path: Path, as_json: Json = False) -> None:
    """Show what hexworks reads in a LAMMPS dump or log, a SIESTA run (folder or .EIG) or a structure file."""
    found = _describe(path)
    if as_json:
        print_json(found)
    else:
        print(*(f"{key}: {value}" for key, value in found.items() if value not in (None, [])), sep="\n")
