"""LAMMPS's own examples, by hand and through hexworks: each must end on the same thermo line, or be refused.

    apt-get download lammps-examples lammps-data && for deb in lammps-*.deb; do dpkg -x $deb debian; done
    python -m benchmarks.lammps_examples debian/usr/share/lammps CACHE

Outcomes are kept in CACHE. A second pass repeats only the scripts that did not agree.
"""

import argparse
import json
import math
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.common import HEXWORKS, scratch, timed
from orchestrator.engines.calculation import Attempt
from orchestrator.engines.lammps import LammpsScript
from orchestrator.errors import CalculationError, InputError
from orchestrator.host.environment import ONE_THREAD
from orchestrator.host.programs import search_path
from orchestrator.host.site import Site

CPU_SECONDS = 20
CLOCKS = {"CPU", "T/CPU", "S/CPU", "CPULeft", "TimeoutLeft"}
"""Columns that differ between two runs by hand."""
_ROW = re.compile(r"[-+.\de naif]+")
_NETWORK = re.compile(
    r"^\s*(kim[ _]+query|geturl|message|server|mdi|fix\s+\S+\s+\S+\s+(ipi|imd|client/md|mdi\S*))\s", re.M
)


def is_script(path: Path) -> bool:
    """By its name."""
    named = path.name.startswith(("in.", "in_", "in-")) or path.name.endswith((".in", ".lmp", ".lammps"))
    return named and path.is_file() and not path.name.startswith(("data", "log"))


def by_hand(share: Path, name: str, output: Path) -> dict[str, Any]:
    """Run `lmp -in` on a fresh copy of the script's top folder. Its neighbours are links."""
    if _NETWORK.search((share / "examples" / name).read_text(errors="replace")):
        return {"script": name, "status": "network", "cpu": 0}
    top = Path(name).parts[0]
    with scratch() as copy, output.open("wb") as file:
        (copy / "examples").mkdir()
        for path in (share / "potentials", *(share / "examples").iterdir()):
            if path.name == top:
                shutil.copytree(path, copy / "examples" / top, symlinks=True)
            else:
                (copy / path.relative_to(share)).symlink_to(path)
        command = ["prlimit", f"--cpu={CPU_SECONDS + 1}", "lmp", "-in", Path(name).name]
        folder = (copy / "examples" / name).parent
        with timed() as cost:
            done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=file, stderr=file, check=False)
    return {"script": name, "status": done.returncode, "cpu": cost.cpu}


def last_line(output: str) -> dict[str, float]:
    """The last thermo line, read without hexworks' own reader."""
    before = output.rpartition("\nLoop time of")[0]
    run = before.rpartition("\nPer MPI rank memory")[2]
    if "----- CPU =" in run:
        block = run.rpartition("- Step")[2]
        pairs = re.findall(r"(\S+) += *(\S+)", block.partition("\n")[2])
        return {"Step": float(block.split()[0]), **{key: float(value) for key, value in pairs}}
    if run == before:
        return {}
    header, *lines = run.splitlines()[1:]
    rows = [line for line in lines if len(line.split()) == len(header.split()) and _ROW.fullmatch(line)]
    return dict(zip(header.split(), map(float, rows[-1].split()), strict=True))


def through_the_class(path: Path, _workspace: Path) -> dict[str, Any]:
    """The result, or what was said instead."""
    try:
        calculation = LammpsScript(path.name, LammpsScript.gather(path, {}, Site()), {})
        calculation.check(Site())
        with scratch() as folder:
            return {"row": calculation.run(Attempt(folder / "1", Site()))}
    except InputError as error:
        return {"refused": str(error)}
    except CalculationError as error:
        return {"failed": str(error)}


def through_the_command(path: Path, workspace: Path) -> dict[str, Any]:
    """The row of `hexworks results`, or what `hexworks sweep` said instead."""
    name = re.sub(r"[^a-z0-9]+", "-", "-".join(path.parts[-3:]).lower())[-50:].strip("-")
    done = _hexworks(workspace, "sweep", path, "--name", name, "--workers", 1)
    if done.returncode:
        return {"refused" if done.returncode == 2 else "failed": (done.stdout + done.stderr)[-600:]}
    return {"row": json.loads(_hexworks(workspace, "results", name, "--format", "json").stdout)[0]}


def _hexworks(folder: Path, *arguments: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run([HEXWORKS, *map(str, arguments)], cwd=folder, capture_output=True, text=True, check=False)


def verdict(expected: dict[str, float], outcome: dict[str, Any]) -> tuple[str, str]:
    """A word, and the details."""
    if "row" not in outcome:
        return next(iter(outcome.items()))
    finite = {key: value if math.isfinite(value) else None for key, value in expected.items()}
    differing = {key for key, value in finite.items() if outcome["row"].get(key, "absent") != value}
    if differing - CLOCKS:
        return "different", ", ".join(f"{key} {finite[key]} != {outcome['row'].get(key)}" for key in sorted(differing))
    return "same", "it prints no thermo line" if not expected else "but for the clock's columns" if differing else ""


def cached(path: Path, make: Callable[[], dict[str, Any]], again: bool = False) -> dict[str, Any]:
    """What `make` gave, now or earlier."""
    if again or not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(make()))
    return json.loads(path.read_text())


def compare(share: Path, name: str, options: argparse.Namespace, workspace: Path) -> tuple[str, str] | None:
    """The verdict on one script, or None if it does not finish by hand."""
    key, ours = name.replace("/", "__"), through_the_class if options.without_command else through_the_command
    hand, mine = (options.cache / folder / f"{key}.json" for folder in ("hand", ours.__name__))
    if options.known_only and not hand.exists():
        return None
    outcome = cached(hand, lambda: by_hand(share, name, hand.with_suffix(".out")))
    if outcome["status"] != 0 or outcome["cpu"] > options.seconds:
        return None
    expected = last_line(hand.with_suffix(".out").read_text(errors="replace"))
    again = mine.exists() and verdict(expected, json.loads(mine.read_text()))[0] != "same"
    return verdict(expected, cached(mine, lambda: ours(share / "examples" / name, workspace), again))


def main() -> int:
    """Print each script that is not plainly the same, and the counts."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("share", type=Path, help="the folder that holds examples/ and potentials/")
    parser.add_argument("cache", type=Path)
    parser.add_argument("--seconds", type=float, default=CPU_SECONDS, help="leave out scripts that take longer by hand")
    parser.add_argument("--without-command", action="store_true", help="use LammpsScript, not `hexworks sweep`")
    parser.add_argument("--known-only", action="store_true", help="run nothing more by hand")
    options = parser.parse_args()
    share, counts = options.share.resolve(), Counter[str]()
    os.environ.update(ONE_THREAD, LAMMPS_POTENTIALS=str(share / "potentials"), PATH=search_path())
    with scratch() as workspace:
        _hexworks(workspace, "init", ".").check_returncode()
        try:
            for path in sorted(filter(is_script, (share / "examples").rglob("*"))):
                if found := compare(share, name := str(path.relative_to(share / "examples")), options, workspace):
                    counts[found[0]] += 1
                    if found[1]:
                        print(f"{name}: {found[0]}, {found[1].strip()}", flush=True)
        finally:
            _hexworks(workspace, "db", "stop")
    print(f"Of {counts.total()} scripts that finish by hand: {dict(counts)}")
    return int(bool(counts["different"] or counts["failed"] or counts["same"] < 0.95 * counts.total()))


if __name__ == "__main__":
    sys.exit(main())
