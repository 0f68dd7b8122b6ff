"""From a recipe to its calculation, and from a finished run to the recipes that follow it."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

lazy from ase import Atoms
lazy from ase.io.jsonio import decode, encode

from orchestrator.campaign import Run
from orchestrator.engines.calculation import Calculation
from orchestrator.engines.command import Command, split
from orchestrator.errors import InputError
from orchestrator.host.files import stamp
from workflows.sweep.recipes import Link, Recipe, engine_class
from workflows.sweep.step import FINAL
lazy from orchestrator.engines.lammps import ScriptRun
lazy from orchestrator.engines.lammps.script.finished import FINAL as FINAL_FILE
lazy from orchestrator.formats.structures import read_structures

_DATA_FILE = re.compile(rb"^\s*\d+\s+atom\s+types\b", re.MULTILINE)


def is_data_file(path: Path) -> bool:
    """Such a file goes to LAMMPS as it is, since ASE would drop its bonds, types and coefficients."""
    with path.open("rb") as file:
        return bool(_DATA_FILE.search(file.read(4096)))


def structures_in(path: Path) -> list[Atoms]:
    """The points of one file follow each other, so it is read once."""
    return _structures_in(path, stamp(path))


@lru_cache(maxsize=2)
def _structures_in(path: Path, _stamp: object) -> list[Atoms]:
    return read_structures(path)


def calculation(recipe: Recipe) -> Calculation:
    """It depends on nothing but the recipe."""
    atoms, options = None, {}
    if "atoms" in recipe:
        atoms = decode(recipe["atoms"])
        options = {"atoms_are_earlier": True} if recipe["engine"] == "siesta" else {}
    elif "structure_in" in recipe:
        file, index = recipe["structure_in"]
        atoms = structures_in(file)[index].copy()
    if recipe["engine"] == "command":
        return Command(split(recipe["main"]), recipe["files"], recipe["values"], atoms)
    made: Calculation = engine_class(recipe["engine"])(
        recipe["main"], recipe["files"], recipe["values"], atoms, **options
    )
    return made


def with_file(recipe: Recipe, name: str, path: Path) -> Recipe:
    """A copy that has one more file."""
    return {**recipe, "files": {**recipe["files"], name: path}}


def _written(run: Run, name: str) -> Path:
    if not (path := run.file(name)).is_file():
        there = sorted(each.name for each in run.file("engine.out").parent.iterdir())
        raise InputError(f"{run.role} wrote no {name}. Its files are: {', '.join(there[:30])}")
    return path


def _frames(run: Run, name: str, elements: list[str]) -> Iterable[Atoms]:
    earlier: Recipe = run.inputs["_recipe"]
    if earlier["engine"] == "lammps":
        by_type = dict(enumerate(elements, 1))
        if name == FINAL:
            return [ScriptRun(run.file(FINAL_FILE).parent).final_structure(by_type)]
        if run.folder and name in (finished := ScriptRun(run.folder)).dumps:
            return finished.frames(name, by_type)
    if name != FINAL:
        return structures_in(_written(run, name))
    if (atoms := calculation(earlier).final_structure(run.result)) is None:
        raise InputError(f"{run.role} has no final structure")
    return [atoms]


def _for_engine(atoms: Atoms, source: str, target: str) -> str:
    """Between LAMMPS and SIESTA only the geometry carries over: a force field's charges mean nothing in DFT."""
    if {source, target} == {"lammps", "siesta"}:
        atoms = Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=atoms.pbc)
    return str(encode(atoms.copy()))


def following(run: Run, link: Link) -> Iterator[tuple[int | None, Recipe]]:
    """The recipes of a later step, complete with what it takes from `run`, and the frame of each."""
    recipe, name = link["recipe"], link["structure"]
    for here, there in link["take"].items():
        recipe = with_file(recipe, here, _written(run, there))
    if not name:
        yield None, recipe
    elif "data_file" in recipe and name != FINAL and run.file(name).is_file() and is_data_file(run.file(name)):
        yield None, with_file(recipe, recipe["data_file"], run.file(name))
    else:
        frames: Any = enumerate(_frames(run, name, link["elements"]))
        for index, atoms in islice(frames, 0, None, link["every"]) if link["every"] else deque(frames, maxlen=1):
            given = _for_engine(atoms, run.inputs["_recipe"]["engine"], recipe["engine"])
            yield index if link["every"] else None, {**recipe, "atoms": given}
