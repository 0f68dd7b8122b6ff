"""The thermo tables in what LAMMPS prints, to the screen or to a log.

LAMMPS's own reader needs `Step` as the first column, and loses `nan`, `inf` and names with brackets.
"""

import io
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from orchestrator.formats.compressed import open_bytes

Table = dict[str, NDArray[np.float64]]
_Rows = tuple[list[str], list[list[float]]]
_STARTS = ("Per MPI rank memory allocation", "Memory usage per processor")
_HEADER = re.compile(r"\s*([A-Za-z]\S*\s+)*[A-Za-z]\S* *$")
_FULL_WIDTH = 10
_BANNER = re.compile(r"-+ Step +(\d+) -+ CPU = *(\S+) \(sec\)")
_PAIR = re.compile(r"(\S+) *= *(\S+)")
_WHOLE_NUMBERS = {"Step", "Atoms", "Elapsed", "Elaplong", "Part", "Bonds", "Angles", "Diheds", "Impros"}


def _numbers(words: Iterable[str]) -> list[float] | None:
    try:
        return [float(word) for word in words]
    except ValueError:
        return None


def _is_padded(line: str) -> bool:
    """LAMMPS pads its columns, unless a number fills one. That tells its rows from those of `print` and `fix print`."""
    return line != " ".join(words := line.split()) or min(map(len, words)) >= _FULL_WIDTH


def _one_line(lines: list[str]) -> _Rows:
    names: list[str] = []
    rows: list[list[float]] = []
    padded = False
    for at, line in enumerate(lines):
        values = _numbers(line.split())
        if values is None and not rows and _HEADER.match(line) and (at == 0 or _is_padded(line)):
            names = line.split()
        elif values and len(values) == len(names) and (not padded or _is_padded(line)):
            padded = padded or (not rows and _is_padded(line))
            rows.append(values)
    return names, rows


def _multi(lines: list[str]) -> _Rows:
    records: list[dict[str, float]] = []
    more = False
    for line in lines:
        if banner := _BANNER.match(line):
            records.append({"Step": float(banner[1]), "CPU": float(banner[2])})
            more = True
        elif more and (pairs := dict(_PAIR.findall(line))) and (values := _numbers(pairs.values())):
            records[-1].update(zip(pairs, values, strict=True))
            more = line.endswith(" ")
        else:
            more = False
    names = list(records[0])
    return names, [[record[name] for name in names] for record in records if record.keys() >= set(names)]


def _yaml(lines: list[str]) -> _Rows:
    names = re.findall(r"'([^']*)'", next(line for line in lines if line.startswith("keywords: [")))
    rows = (_numbers(line[5:].strip("], ").split(",")) for line in lines if line.startswith("  - ["))
    return names, [row for row in rows if row and len(row) == len(names)]


def _runs(path: Path) -> Iterator[list[str]]:
    """The lines of each run, and of a last one that was cut off."""
    lines: list[str] = []
    started = False
    with io.TextIOWrapper(open_bytes(path), errors="replace") as file:
        for line in file:
            if line.startswith(_STARTS):
                lines, started = [], True
            elif line.startswith("Loop time of"):
                yield lines
                lines, started = [], False
            elif line.endswith("\n"):
                lines.append(line[:-1])
    if started:
        yield lines


def read_log(path: Path) -> list[Table]:
    """One table for each `run` or `minimize`, from column name to values, in any thermo style."""
    tables = []
    for lines in _runs(path):
        if any(map(_BANNER.match, lines)):
            names, rows = _multi(lines)
        elif any(line.startswith("keywords: [") for line in lines):
            names, rows = _yaml(lines)
        else:
            names, rows = _one_line(lines)
        if rows:
            tables.append(dict(zip(names, np.array(rows).T, strict=True)))
    return tables


def join(earlier: list[Table], later: list[Table]) -> list[Table]:
    """The tables of a script that was stopped and then resumed. Steps that it ran twice come once."""
    if not (earlier and later and "Step" in later[0]):
        return [*earlier, *later]
    kept, step = list(earlier), later[0]["Step"][0]
    while kept and "Step" in kept[-1] and kept[-1]["Step"][0] >= step:
        kept.pop()
    if not kept or kept[-1].keys() != later[0].keys():
        return [*kept, *later]
    before = kept[-1]["Step"] < step
    joined = {name: np.concatenate([values[before], later[0][name]]) for name, values in kept[-1].items()}
    return [*kept[:-1], joined, *later[1:]]


def last_values(tables: Iterable[Table]) -> dict[str, float | None]:
    """The last value of each column, or None if that is not a finite number."""
    last = {name: float(values[-1]) for table in tables for name, values in table.items()}
    return {
        name: None if not math.isfinite(value) else int(value) if name in _WHOLE_NUMBERS else value
        for name, value in last.items()
    }
