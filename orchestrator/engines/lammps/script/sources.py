"""Where a script's files are: in the user's folder, or among the stored copies."""

import glob
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Protocol

from orchestrator.engines.lammps.language import UNKNOWN, as_glob

_WILDCARDS = {"*": r"\d+", "%": r"(\d+|base)", UNKNOWN: r"[-+.\de]+"}


def clean(name: str, folder: str = "") -> str:
    """A name as seen from the script's folder. `..` stays, since a link may stand before it."""
    return str(PurePosixPath(folder, name))


def is_pattern(name: str) -> bool:
    """Whether the name stands for several files."""
    return any(wildcard in name for wildcard in _WILDCARDS)


def matches(pattern: str, name: str) -> bool:
    """Whether LAMMPS could make `name` of `pattern`, with a step for `*` and a processor for `%`."""
    if not is_pattern(pattern):
        return os.path.normpath(pattern) == os.path.normpath(name)
    expression = "".join(_WILDCARDS.get(letter) or re.escape(letter) for letter in os.path.normpath(pattern))
    return bool(re.fullmatch(expression, re.sub(f"[*%{UNKNOWN}]", "0", os.path.normpath(name))))


class Sources(Protocol):
    def find(self, pattern: str) -> dict[str, Path]:
        """The files that match, by name."""

    def potential(self, name: str) -> Path | None:
        """A file of that name in a folder of potentials."""

    def inside(self, folder: str) -> dict[str, Path]:
        """The files of a folder."""


class UsersFolder:
    """The script's own folder, as LAMMPS would see it by hand."""

    def __init__(self, folder: Path, potentials: Sequence[Path]) -> None:
        self.folder, self.potentials = folder, potentials

    def find(self, pattern: str) -> dict[str, Path]:
        names = sorted(glob.glob(as_glob(pattern), root_dir=self.folder)) if is_pattern(pattern) else [pattern]
        paths = {name: self.folder / name for name in names if matches(pattern, name)}
        return {name: path for name, path in paths.items() if os.path.isfile(path)}

    def potential(self, name: str) -> Path | None:
        return next((path for folder in self.potentials if os.path.isfile(path := folder / name)), None)

    def inside(self, folder: str) -> dict[str, Path]:
        paths = sorted((self.folder / folder).rglob("*"))
        return {clean(str(path.relative_to(self.folder / folder)), folder): path for path in paths if path.is_file()}


class Stored:
    """The files that were gathered, under the names by which the run finds them."""

    def __init__(self, files: Mapping[str, Path]) -> None:
        self.files = files

    def find(self, pattern: str) -> dict[str, Path]:
        if not is_pattern(pattern):
            return {pattern: self.files[pattern]} if pattern in self.files else {}
        return {name: path for name, path in self.files.items() if matches(pattern, name)}

    def potential(self, name: str) -> Path | None:
        return self.files.get(name)

    def inside(self, folder: str) -> dict[str, Path]:
        return {name: path for name, path in self.files.items() if name.startswith(f"{folder}/")}
