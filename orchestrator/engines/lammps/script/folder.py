"""Lays a job's folder out so that a script finds what it would by hand, and writes nowhere else."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from orchestrator.engines.lammps import language
from orchestrator.engines.lammps.script import system
from orchestrator.engines.lammps.script.finished import FINAL, FINAL_COLUMNS
from orchestrator.engines.lammps.script.scan import Scan
from orchestrator.errors import InputError
from orchestrator.formats.frames import MAX_ATOMS

DRIVER = "hexworks.in"
ABOVE = "hexworks.above"
"""Stands for the folders above the script's own, if the script reaches into them."""
_DUMPS_OF_ATOMS = re.compile(r"(atom|custom|xyz)(/gz|/zstd)?|dcd")
_TIMESTEPS = {
    "lj": 0.005,
    "real": 1,
    "metal": 0.001,
    "si": 1e-8,
    "cgs": 1e-8,
    "electron": 0.001,
    "micro": 2,
    "nano": 0.00045,
}


def working_folder(folder: Path, scan: Scan, files: Mapping[str, Path]) -> Path:
    """Where LAMMPS starts: so deep inside `folder` that no `..` leads out of it."""
    names = [*files, *scan.ledger.writes, *scan.ledger.folders]
    depth = max(os.path.normpath(name).split("/").count("..") for name in names)
    return folder.joinpath(ABOVE, *["_"] * depth) if depth else folder


def lay_out(work: Path, scan: Scan, files: Mapping[str, Path], stage: Callable[[Path, Path], None]) -> None:
    """Copy the inputs. A definition that would override a varied key is given another name in the copy."""
    work.mkdir(parents=True, exist_ok=True)
    for name in scan.ledger.folders:
        (work / name).mkdir(parents=True, exist_ok=True)
    for name, source in files.items():
        if not os.path.isabs(name):
            stage(source, work / name)
    for name, text in renamed(scan).items():
        (work / name).write_bytes(text.encode(errors="surrogateescape"))


def renamed(scan: Scan) -> dict[str, str]:
    """The text of each script that defines a varied key in a way that `-var` cannot override."""
    texts: dict[str, list[str]] = {}
    for key, (_, places) in scan.overridden.items():
        for name, line in places:
            lines = texts.setdefault(name, language.read_text(scan.scripts[name]).split("\n"))
            command = "\n".join(lines[line.first - 1 : line.last])
            command, count = re.subn(rf"(\bvariable[\s&]+){key}(?=[\s&])", rf"\1unused_{key}", command)
            if not count or os.path.isabs(name):
                raise InputError(f"{name}, line {line.first}: to be varied, {key} must have the style `index` here")
            lines[line.first - 1 : line.last] = command.split("\n")
    return {name: "\n".join(lines) for name, lines in texts.items()}


def driver(work: Path, main: str, scan: Scan, values: Mapping[str, str], before: list[str]) -> str:
    """The input that LAMMPS is started with. It sets the values, includes the script, and saves the final atoms."""
    styles = {key: style for key, (style, _) in scan.overridden.items()}
    lines = [f"variable {key} {styles.get(key, 'index')} {value}" for key, value in values.items()]
    lines += [*before, f'include "{main}"']
    if scan.ends_with_atoms:
        if any(step.words[:2] == ["shell", "cd"] for step in scan.steps):
            lines.append(f'shell cd """{work.absolute()}"""')
        charged = system.setting(scan, "atom_style", "atomic") in ("charge", "full")
        columns = f"{FINAL_COLUMNS} q" if charged else FINAL_COLUMNS
        lines.append(f'if "$(count(all)) <= {MAX_ATOMS}" then "write_dump all custom {FINAL} {columns}"')
    return "\n".join([*lines, ""])


def record(scan: Scan) -> dict[str, Any]:
    """What the readers of a finished folder need to know of its script."""
    units = system.setting(scan, "units", "lj")
    current, used = str(_TIMESTEPS.get(units)), set()
    for name, *words in (step.words for step in scan.steps):
        if name == "timestep" or (name == "fix" and "dt/reset" in words):
            current = "".join(words[:1]) if name == "timestep" else language.UNKNOWN
        elif name == "run" and words[:1] != ["0"]:
            used.add(float(current) if current != language.UNKNOWN and language.NUMBER.fullmatch(current) else None)
    dumps = [step for step in scan.steps if step.words[0] == "dump" and len(step.words) > 5]
    names = [os.path.join(step.folder, step.words[5]) for step in dumps if _DUMPS_OF_ATOMS.fullmatch(step.words[3])]
    return {
        "units": units,
        "dimension": 2 if system.setting(scan, "dimension", "3") == "2" else 3,
        "timestep": used.pop() if len(used) == 1 else None,
        "elements": system.named_elements(scan),
        "dumps": [finished_name(name) for name in dict.fromkeys(names)],
    }


def finished_name(name: str) -> str:
    """Where a file that the script calls `name` lies in a finished job's folder."""
    return re.sub(r"^(\.\./)+", f"{ABOVE}/", os.path.normpath(name))


def bring_up(work: Path, folder: Path) -> None:
    """Move what a script wrote in its own folder to the job's, and what it wrote further up to ABOVE."""
    if work == folder:
        return
    work.mkdir(parents=True, exist_ok=True)
    level, target = work, folder
    while level != folder / ABOVE:
        for path in list(level.iterdir()):
            if not (target / path.name).exists():
                path.rename(target / path.name)
        if not any(level.iterdir()):
            level.rmdir()
        level, target = level.parent, folder / ABOVE
    if not any(level.iterdir()):
        level.rmdir()
