"""A table of points as people save it, from a script or a spreadsheet."""

import csv
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.formats.text import number, read_lines
from workflows.sweep.values import KEY, as_text, check_key, shown

MAX_BYTES = 64 * 2**20
_LINES_ABOVE_HEADER = 50
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+(?:[eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([., '\u2019\u00a0\u202f])\d{3}(?:\1\d{3})*((?!\1)[.,]\d+)?")
_NEGATIVE_IN_ACCOUNTS = re.compile(r"\([\d.,]+\)|[\d.,]+-")
_MISSING = {"", "inf", "na", "n/a", "#n/a", "nan", "null", "-", "#value!", "#div/0!", "#ref!"}
Lines = Sequence[tuple[int, str]]


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = line.replace("\t", " ").strip()
    row = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    cells = [cell.strip().replace("\u2212", "-") for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _is_key(cell: str) -> bool:
    return bool(KEY.fullmatch(cell)) and isinstance(shown(cell), str)


def _header(path: Path, lines: Lines) -> tuple[int, str, list[str]]:
    """Its place among `lines`, the separator and the cells. A header is as wide as the row below it."""
    top = [(index, line.lstrip("# ")) for index, (_, line) in enumerate(lines[:-1][:_LINES_ABOVE_HEADER])]
    for separators in (",;\t|", " ", "\0"):
        for index, line, separator in ((index, line, each) for index, line in top for each in separators):
            cells, below = _cells(line, separator), _cells(lines[index + 1][1], separator)
            keys = [cell for cell in cells if cell]
            if not keys or not all(map(_is_key, keys)) or (len(cells) == 1) != (separator == "\0"):
                continue
            if separator == " " and (len(below) != len(cells) or all(map(_is_key, below))):
                continue  # A title of a few words.
            if separator in " \0" or separator in lines[index + 1][1]:
                return index, separator, cells
    raise InputError(
        f"{path}: found no header with rows below it. Its first line should name the keys, as in `T,seed`, "
        "with any unit beside each value"
    )


def _plain(cell: str, decimal_mark: str | None) -> str:
    """A number as an engine reads it. `decimal_mark` is the one that other cells show the file to have."""
    if cell.lstrip("-").replace(".", "").isdecimal():
        cell = unicodedata.normalize("NFKC", cell)
    if _NEGATIVE_IN_ACCOUNTS.fullmatch(cell):
        raise ValueError(f"{cell} is no number to an engine. If it is negative, write the minus sign first")
    if grouped := _THOUSANDS.fullmatch(cell):
        mark, fraction = grouped.groups()
        if fraction or mark not in ".," or cell.count(mark) > 1:
            if mark == " " and not fraction:
                raise ValueError(
                    f"{cell} could be one number or several. Write it without spaces, or list it in `vary`"
                )
            return cell.replace(mark, "").replace(",", ".")
        if mark == "." and decimal_mark != ",":
            return cell
        if mark != decimal_mark:
            raise ValueError(f"{cell} could be {cell.replace(mark, '')} or {number(cell):g}; write it so")
    return cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell


def _rows(path: Path, lines: Lines, separator: str, header: list[str]) -> Iterator[tuple[int, list[str]]]:
    for place, line in lines:
        if line.lstrip(' "').startswith("# ") or (cells := _cells(line, separator)) == header:
            continue
        if len(cells) > len(header):
            raise InputError(
                f"{path}, line {place}: more values than keys. With decimal commas, separate the columns by `;`"
            )
        cells += [""] * (len(header) - len(cells))
        if missing := [key for key, cell in zip(header, cells, strict=True) if key and cell.lower() in _MISSING]:
            raise InputError(f"{path}, line {place}: {missing[0]} has no value. Every row needs one for every key")
        # A column without a name is the row numbers that pandas and R write.
        if any(cell and not key for key, cell in zip(header[1:], cells[1:], strict=True)):
            raise InputError(f"{path}, line {place}: a value stands in a column that has no key")
        yield place, [cell for key, cell in zip(header, cells, strict=True) if key]


def read_points(path: Path) -> tuple[list[str], list[tuple[str, ...]]]:
    """The keys, and their values in each row."""
    lines = [each for each in enumerate(read_lines(path, MAX_BYTES), 1) if each[1].strip(' \t,;|"\x1a\u00a0-')]
    try:
        start, separator, header = _header(path, lines)
        rows = list(_rows(path, lines[start + 1 :], separator, header))
    except csv.Error as error:
        raise InputError(f"{path}: not a table ({error})") from None
    keys, place = [key for key in header if key], lines[start][0]
    commas = any(_DECIMAL_COMMA.fullmatch(cell) and not _THOUSANDS.fullmatch(cell) for _, row in rows for cell in row)
    points: dict[tuple[str, ...], int] = {}
    try:
        if len(set(map(check_key, keys))) < len(keys):
            raise ValueError("two columns have the same key")
        for place, row in rows:
            point = tuple(as_text(_plain(cell, "," if commas else None)) for cell in row)
            if points.setdefault(point, place) != place:
                raise ValueError(f"the same point as line {points[point]}. For replicas, add a column of seeds")
        if not points:
            raise ValueError("there is no row below the header")
    except ValueError as error:
        raise InputError(f"{path}, line {place}: {error}") from None
    return keys, list(points)
