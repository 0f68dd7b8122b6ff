"""The points of a sweep: every combination of its structures, its table's rows and its lists of values."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from orchestrator.campaign import MAX_JOBS
from orchestrator.errors import InputError
from workflows.sweep import values
from workflows.sweep.handover import is_data_file, structures_in
from workflows.sweep.parameters import SweepParameters
from workflows.sweep.rows import STRUCTURE
lazy from workflows.sweep.table import read_points

MAX_STRUCTURE_FILES = 100_000


@dataclass(frozen=True)
class Structure:
    """One of the structures in a file."""

    name: str
    file: Path
    index: int


class Points:
    """Can be gone through many times, and holds only the lists that it combines."""

    def __init__(self, parameters: SweepParameters) -> None:
        self._folder = parameters.structures
        columns: list[str] = []
        self._rows: list[tuple[str, ...]] = [()]
        if parameters.points:
            columns, self._rows = read_points(parameters.points)
        self.keys = [*columns, *parameters.vary]
        if twice := set(columns) & set(parameters.vary):
            raise InputError(f"{min(twice)} is both under `vary` and a column of {parameters.points}; keep one")
        if len(self.keys) > values.MAX_KEYS:
            raise InputError(f"{len(self.keys)} keys are varied, and the limit is {values.MAX_KEYS}")
        if self._folder and STRUCTURE in self.keys:
            raise InputError(f"with `structures`, a row has a field {STRUCTURE!r} already. Give the key another name")
        self._count = len(self._rows) * math.prod(map(values.count, parameters.vary.values()))
        self._refuse_too_many(1)
        self._lists = []
        for key, entries in parameters.vary.items():
            try:
                self._lists.append(values.expand(entries))
            except ValueError as error:
                raise InputError(f"vary.{key}: {error}") from None

    def _refuse_too_many(self, structures: int) -> None:
        if (total := structures * self._count) > MAX_JOBS:
            raise InputError(f"the sweep has {total} points or more, and the limit is {MAX_JOBS}")

    @cached_property
    def structures(self) -> list[Structure | None]:
        """In the order of their files' names. Without any, the input's own is None."""
        if not (folder := self._folder):
            return [None]
        files = sorted(each for each in folder.iterdir() if each.name[0] != ".") if folder.is_dir() else [folder]
        if not 0 < len(files) <= MAX_STRUCTURE_FILES:
            raise InputError(f"structures: {folder} should hold from 1 to {MAX_STRUCTURE_FILES} files")
        found: list[Structure | None] = []
        for file in files:
            count = 1 if file.is_file() and is_data_file(file) else len(structures_in(file))
            found += [Structure(f"{file.name}@{n}" if count > 1 else file.name, file, n) for n in range(count)]
            self._refuse_too_many(len(found))
        return found

    def __len__(self) -> int:
        return len(self.structures) * self._count

    def __iter__(self) -> Iterator[tuple[Structure | None, dict[str, str]]]:
        for structure, row in itertools.product(self.structures, self._rows):
            for rest in itertools.product(*self._lists):
                yield structure, dict(zip(self.keys, row + rest, strict=True))

    @property
    def fields(self) -> list[str]:
        """What tells the points apart in a row of results."""
        return [STRUCTURE, *self.keys] if self._folder else self.keys
