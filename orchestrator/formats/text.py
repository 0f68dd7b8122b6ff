"""Text files as people save them."""

import re
import unicodedata
from pathlib import Path

lazy from ftfy import guess_bytes

from orchestrator.errors import InputError
from orchestrator.formats.compressed import DAMAGED, open_bytes
from orchestrator.validation import check_file

_SIGNS = str.maketrans({"\u2212": "-", "\u2013": "-", "D": "e", "d": "e", "\u00a0": "", "\u202f": "", " ": "", "'": ""})
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?:([.,])\d{3})+(?!\1)[.,]\d+")


def read_lines(path: Path, max_bytes: int) -> list[str]:
    """The lines of a file in UTF-8, UTF-16 or Windows' Western code page, whatever its compression and line endings."""
    check_file(path, max_bytes)
    with open_bytes(path) as file:
        try:
            content = file.read(max_bytes + 1)
        except (*DAMAGED, EOFError) as error:
            raise InputError(f"{path}: it is damaged or cut off ({error})") from None
    if len(content) > max_bytes:
        raise InputError(f"{path}: it unpacks to more than the limit of {max_bytes / 2**20:g} MiB for such a file")
    if "\0" in (text := guess_bytes(content)[0]):
        raise InputError(f"{path}: not a text file, since it holds NUL bytes. From a spreadsheet, save it as CSV")
    return re.split(r"\r\n|\r|\n", text.lstrip("\ufeff"))


def number(text: str) -> float:
    """A number with a decimal point or comma, a Fortran exponent or a typeset minus. Raises ValueError."""
    try:
        return float(text)
    except ValueError:
        plain = unicodedata.normalize("NFKC", text).translate(_SIGNS)
        grouped = _GROUPED.fullmatch(plain)
        return float((plain.replace(grouped[1], "") if grouped else plain).replace(",", "."))
