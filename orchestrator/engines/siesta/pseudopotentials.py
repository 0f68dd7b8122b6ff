"""Telling pseudopotentials apart, from their files or from the output of a run that used them.

A PSML file has a uuid. Any other goes by its recipe: the scheme, the radii of the occupied shells, relativity and a
core correction. Two programs that follow one recipe give the same gaps.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

lazy from ase.data import chemical_symbols

from orchestrator.host.files import stamp

_ABOUT = re.compile(
    r"(?:Processing specs for species:|Pseudopotential check for|atom: Called for) +(\S+)"
    r"|formatted form from +(?:\S*/)?(\S+)\.(?:psf|vps)"
)
"""What follows in the output is about the species with this label."""


def _recipe(scheme: str, shells: Iterable[tuple[str, str, str]], is_relativistic: bool, has_core: bool) -> str:
    radii = {shell: radius for shell, occupation, radius in shells if re.search("[1-9]", occupation)}
    words = [scheme.strip(), *(f"{shell} {radius}" for shell, radius in radii.items())]
    if is_relativistic:
        words.append("relativistic")
    if has_core:
        words.append("core correction")
    return ", ".join(words)


def of_file(path: Path) -> str:
    """What `of_output` would say of a .psf or .psml file."""
    return _of_file(path, stamp(path))


@lru_cache(maxsize=200)
def _of_file(path: Path, _stamp: object) -> str:
    with path.open(errors="replace") as file:
        head = file.read(4000)
    if path.suffix == ".psml":
        return "PSML " + "".join(re.findall(r"""uuid\s*=\s*["']([^"']+)""", head)[:1])
    kind, method, shells, *_ = [*head.splitlines(), "", "", ""]
    found = re.findall(r"(\d[spdf])([\d., ]+?) *(?:r=| ) *(\d\.\d\d)/", shells)
    return _recipe(method[21:61], found, "rel" in kind.split(), kind.split()[-1:] != ["nc"])


def of_output(output: str) -> dict[str, str]:
    """By element, as far as SIESTA has printed them."""
    parts, said = _ABOUT.split(output.partition("prinput:")[0]), defaultdict[str, str](str)
    for label, stem, text in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        said[label or stem] += text
    found = {}
    for text in said.values():
        number = re.search(r"\(Z = *(\d+)\)", text)
        scheme = re.search(r"generation method:\s*read_vps: .{10}(.*)", text)
        if not number or not scheme or int(number[1]) >= len(chemical_symbols):
            continue
        shells = re.findall(r"^(\d[spdf])\(([^)]*)\) +rc: *(\S+)", text, re.MULTILINE)
        recipe = _recipe(scheme[1], shells, "relativistic atomic calc" in text, "includes a core correction" in text)
        uuid = re.search(r"PSML uuid: *(\S+)", text)
        found[chemical_symbols[int(number[1])]] = f"PSML {uuid[1]}" if uuid else recipe
    return dict(sorted(found.items()))
