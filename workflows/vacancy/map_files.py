"""Probe maps as people save them, from a script or a spreadsheet."""

import csv
import math
import re
import unicodedata
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from analysis.vibration.probe import Array, ProbeMap
from orchestrator.errors import InputError
from orchestrator.formats.text import number, read_lines

MAX_BYTES = 256 * 2**20
MAX_PIXELS_PER_SIDE = 2000
PIXEL_RANGE = (0.1, 2.0)
_COLUMNS = ("x", "y", "msd")
_ANGSTROMS = {
    "a|aa|ang|angs|angstroe?ms?": 1.0,
    "nm|nanomet(er|re)s?": 10.0,
    "pm|picomet(er|re)s?": 0.01,
    "[uμ]m|microns?|micromet(er|re)s?": 1e4,
    "mm": 1e7,
    "cm": 1e8,
    "m|met(er|re)s?": 1e10,
    "bohrs?|a0|au|atomic": 0.529177,
}
_NO_UNIT = {"in", "unit", "units", "pos", "position", "coord", "coordinate", "axis", "tip", "probe", "grid"}
_UNIT = r"(?:[\s_/(\[-].*)?"
_SMALLEST_SHEET = 15.0
"""In Å. The same numbers, taken for nm, would be an ordinary map."""
_COMMENT = re.compile(r'[ "]*#(?!N/A|[A-Z/0]+[!?])')
"""A spreadsheet's error, such as #REF!, is none."""
_BLANKS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}


def _split(line: str, separator: str) -> list[str]:
    if separator == " ":
        return re.findall(r"[^\s(\[]+(?:\s*[(\[][^)\]]*[)\]])?", line.replace('"', ""))
    return [
        cell.strip()
        for cell in (
            next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            if '"' in line
            else line.split(separator)
        )
    ]


def _unit(path: Path, name: str, text: str) -> float | None:
    """The Å in the unit that `text` names for a column, or None if it names none."""
    plain = "".join(each for each in unicodedata.normalize("NFKD", text.lower()) if not unicodedata.combining(each))
    words = [word for word in re.findall(r"[^\W_]+", plain.replace(".", "")) if word not in _NO_UNIT]
    if not words:
        return None
    if re.fullmatch(r"[^\x00-\x7f]", "".join(words)):
        return 1.0  # The one unit that is a single letter beyond ASCII is Å, here in a misjudged encoding.
    for spellings, angstroms in _ANGSTROMS.items():
        if re.fullmatch(spellings, " ".join(words)):
            return angstroms
    raise InputError(
        f"{path}: {text.strip()[:40]!r} is no unit of length that is known for {name}. "
        f"Write `{name} (A)`, `{name} (nm)`, `{name} (pm)` or `{name} (bohr)`"
    )


def _header(path: Path, lines: list[str]) -> tuple[int, str, list[int], list[str]]:
    """The header's line, the separator, the place of each column, and what follows the names x and y."""
    for index, line in enumerate(lines[:200]):
        for separator in ",;\t| ":
            cells = _split(line[:2000].lstrip("#% ").lower(), separator)
            places = [[i for i, cell in enumerate(cells) if re.fullmatch(name + _UNIT, cell)] for name in _COLUMNS]
            # A bare name wins over one with a suffix, such as msd over msd_error.
            places = [
                [i for i in found if cells[i] == name] or found for name, found in zip(_COLUMNS, places, strict=True)
            ]
            if all(places) and not (
                separator == " " and len(cells) > 3 and not _is_row(lines[index + 1 :], len(cells))
            ):
                if twice := [name for name, found in zip(_COLUMNS, places, strict=True) if len(found) > 1]:
                    raise InputError(f"{path}, line {index + 1}: two columns could be {twice[0]}; keep one")
                return index, separator, [found[0] for found in places], [cells[found[0]][1:] for found in places[:2]]
    raise InputError(f"{path}: no header line names the columns x, y and msd, and it is not a LAMMPS dump")


def _is_row(lines: list[str], cells: int) -> bool:
    """Tells a header from a title that happens to mention x, y and msd."""
    row = next((line.split() for line in lines[:20] if line.strip()), [])
    return len(row) == cells and any(re.fullmatch(r"[-+.,\deE]+", cell) for cell in row)


def _table(path: Path) -> tuple[Array, bool]:
    """Rows of x, y (Å) and msd, and whether the file names their unit."""
    lines = read_lines(path, MAX_BYTES)
    start, separator, places, units = _header(path, lines)
    width, rows = len(_split(lines[start].lstrip("#% "), separator)), []
    for place, line in enumerate(lines[start + 1 :], start + 2):
        if not line.strip(' \t,;|"\x1a-') or _COMMENT.match(line) or line == lines[start]:
            continue
        cells = line.replace('"', "").split() if separator == " " else _split(line, separator)
        if any(cells[width:]):
            raise InputError(
                f"{path}, line {place}: more values than columns. With decimal commas, separate columns by `;`"
            )
        x, y, msd = (cells[each] if each < len(cells) else "" for each in places)
        try:
            rows.append((number(x), number(y), math.nan if msd.lower() in _BLANKS else number(msd)))
        except ValueError:
            if rows or any(units) or re.search(r"\b\d", x + " " + y):
                raise InputError(f"{path}, line {place}: x, y and msd should be numbers, not {line[:60]!r}") from None
            units = [x, y]  # A row of units under the names, as Origin writes it.
    along_x, along_y = (_unit(path, name, text) for name, text in zip("xy", units, strict=True))
    # A unit that is named once stands for both axes.
    scales = [along_x or along_y or 1.0, along_y or along_x or 1.0, 1.0]
    return np.array(rows).reshape(-1, 3) * scales, bool(along_x or along_y)


def _axis(path: Path, name: str, values: Array) -> tuple[Array, NDArray[np.intp]]:
    """The grid along one axis, and each row's index on it. Coordinates may be rounded, and scan lines missing."""
    ordered = np.unique(values)
    steps = np.diff(ordered)
    # The smallest map has seven steps. Far smaller ones are rounding within a line, and larger ones skip lines.
    starts = ordered[1:][steps > np.sort(steps)[-7:].min(initial=np.inf) / 4]
    steps = np.diff(starts, prepend=ordered[:1])
    lines = 1 + int(np.rint(steps / np.median(steps)).sum()) if len(steps) >= 7 else len(ordered[:1]) + len(steps)
    if not 8 <= lines <= MAX_PIXELS_PER_SIDE:
        raise InputError(f"{path}: the map has {lines} values of {name}; it needs from 8 to {MAX_PIXELS_PER_SIDE}")
    grid, pixel = np.linspace(ordered[0], ordered[-1], lines, retstep=True)
    index = np.rint((values - grid[0]) / pixel).astype(int)
    if np.abs(values - grid[index]).max() > 0.15 * pixel:
        raise InputError(f"{path}: the values of {name} are not evenly spaced; a probe map is a regular grid")
    if not PIXEL_RANGE[0] <= round(pixel, 3) <= PIXEL_RANGE[1]:
        raise InputError(
            f"{path}: pixels are {pixel:.3g} Å along {name}, outside {PIXEL_RANGE[0]} to {PIXEL_RANGE[1]}. "
            f"Give lengths in Å, or name the unit, as in `{name} (nm)`"
        )
    return grid, index


def read_map(path: Path, width: float) -> ProbeMap:
    """A table of x, y and msd, in any row order. A pixel without a value counts as not measured."""
    table, has_unit = _table(path)
    if not np.isfinite(table[:, :2]).all() or np.isinf(table[:, 2]).any():
        raise InputError(f"{path}: a value is infinite, or a coordinate is missing")
    (x, i), (y, j) = _axis(path, "x", table[:, 0]), _axis(path, "y", table[:, 1])
    if not has_unit and all(10 * (a[1] - a[0]) < 1.01 * PIXEL_RANGE[1] and np.ptp(a) < _SMALLEST_SHEET for a in (x, y)):
        raise InputError(f"{path}: the map is only {np.ptp(x):.3g} wide. Name its unit, as in `x (nm)` or `x (A)`")
    msd = np.full((len(x), len(y)), np.nan)
    msd[i, j] = table[:, 2]
    if (clash := ~np.isclose(msd[i, j], table[:, 2], rtol=1e-9, atol=0, equal_nan=True)).any():
        raise InputError("{}: the point ({:g}, {:g}) has two different values".format(path, *table[clash.argmax(), :2]))
    if np.isnan(msd).mean() > 0.7:
        raise InputError(f"{path}: most points of the grid have no msd; a probe map is a regular grid along x and y")
    if np.nanquantile(msd, 0.02) < 0:
        raise InputError(f"{path}: msd is negative in places. It is a variance, not its logarithm or a difference")
    # Zero is how scripts mark the pixels beyond the sheet.
    return ProbeMap(x, y, np.where(msd > 0, msd, np.nan) if (msd > 0).any() else np.ones_like(msd), width)
