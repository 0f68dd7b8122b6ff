"""What a user's script leaves in its job's folder."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import cached_property, reduce
from pathlib import Path

import numpy as np
lazy from ase import Atoms
lazy from ase.calculators.lammps import convert

from orchestrator.engines.lammps import thermo
from orchestrator.engines.lammps.script.sources import UsersFolder
from orchestrator.engines.lammps.script.system import element_of_mass
from orchestrator.errors import InputError
from orchestrator.formats.dumps import Dump
lazy from orchestrator.formats.frames import Frame

RECORD = "hexworks.json"
FINAL = "hexworks.final.bin"
FINAL_COLUMNS = "id type mass x y z vx vy vz"


def printed_tables(folder: Path) -> list[thermo.Table]:
    """The thermo tables of a job, also those from before it was resumed."""
    outputs = [*sorted(folder.glob("engine.*.out"), key=lambda path: int(path.suffixes[0][1:])), folder / "engine.out"]
    return reduce(thermo.join, map(thermo.read_log, outputs))


class ScriptRun:
    """The folder of a finished `LammpsScript`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        record = json.loads((folder / RECORD).read_text())
        self.units: str = record["units"]
        self.dimension: int = record["dimension"]
        self.timestep: float | None = record["timestep"]
        """In the script's units. None if the script changes it, or works it out as it runs."""
        self._dumps: list[str] = record["dumps"]
        self._named = {int(kind): name for kind, name in record["elements"].items()}

    @cached_property
    def thermo(self) -> list[thermo.Table]:
        """For each `run` or `minimize`, its columns by name."""
        return printed_tables(self.folder)

    @property
    def dumps(self) -> dict[str, list[Path]]:
        """The files of each dump of atoms, by the name that the script gives them, in the script's order."""
        found = {name: list(UsersFolder(self.folder, []).find(name).values()) for name in self._dumps}
        return {name: sorted(paths, key=_numbers) for name, paths in found.items() if paths}

    def dump(self, name: str | None = None) -> Dump:
        """The dump of that name, by default the last one that the script starts."""
        dumps = self.dumps
        if not dumps or (name is not None and name not in dumps):
            has = f"has only {', '.join(dumps)}" if dumps else "has none. Add a `dump` command to the script"
            raise InputError(f"{self.folder}: {f'the dump {name}' if name else 'a dump'} is needed, but the run {has}")
        if "%" in (name := name or list(dumps)[-1]) and len({_numbers(path)[-1] for path in dumps[name]}) > 1:
            raise InputError(f"{self.folder}: the dump {name} is split among processors. Leave the % out of its name")
        return Dump(dumps[name], self.units)

    @cached_property
    def _final(self) -> Frame | None:
        return next(iter(Dump(self.folder / FINAL))) if (self.folder / FINAL).exists() else None

    @cached_property
    def elements(self) -> dict[int, str]:
        """The element of each atom type, as far as the script names it or its mass shows it."""
        if self._final is None or self.units == "lj":
            return self._named
        masses = np.unique(self._final.column("type", "mass"), axis=0)
        found = {int(kind): element_of_mass(convert(mass, "mass", self.units, "ASE")) for kind, mass in masses}
        return {kind: name for kind, name in found.items() if name} | self._named

    def final_structure(self, elements: Mapping[int, str] | None = None) -> Atoms:
        """The atoms as the script leaves them, with their masses, velocities, any charges, and the array `type`."""
        if self._final is None:
            raise InputError(
                f"{self.folder}: it holds no final structure, since the script ends with `quit` or `clear`, runs "
                "nothing, has over a million atoms, or the file was cleaned away. "
                "Pass on a file from `write_data` instead"
            )
        frame = self._final
        positions, cell = (
            convert(each, "distance", self._real_units(), "ASE")
            for each in (frame.column(*"xyz") - frame.origin, frame.cell)
        )
        atoms = self._atoms(frame.column("type", dtype=str)[:, 0], positions, cell, frame.periodic, elements)
        atoms.set_masses(convert(frame.column("mass")[:, 0], "mass", self.units, "ASE"))
        atoms.set_velocities(convert(frame.column("vx", "vy", "vz"), "velocity", self.units, "ASE"))
        if "q" in frame.columns:
            atoms.set_initial_charges(convert(frame.column("q")[:, 0], "charge", self.units, "ASE"))
        return atoms

    def frames(self, name: str | None = None, elements: Mapping[int, str] | None = None) -> Iterator[Atoms]:
        """Each frame of a dump, in Å, with its step in `info`."""
        self._real_units()
        for each in self.dump(name).snapshots():
            types = each.types
            if not types[0] and self._final is not None:
                ids, final_types = self._final.column("id", "type", dtype=str).T
                types = final_types[np.isin(ids.astype(int), each.ids)]
            if len(types) != len(each.ids) or not types[0]:
                raise InputError(f"{self.folder}: the dump does not say what its atoms are. Add the column `type`")
            atoms = self._atoms(types, each.positions - each.origin, each.cell, each.periodic, elements)
            atoms.info["step"] = each.step
            yield atoms

    def _real_units(self) -> str:
        if self.units == "lj" or self.dimension == 2:
            kind = "is two-dimensional" if self.dimension == 2 else "uses reduced units (lj)"
            raise InputError(f"{self.folder}: the script {kind}, so its particles are not atoms at places in Å")
        return self.units

    def _atoms(
        self,
        types: np.ndarray,
        positions: np.ndarray,
        cell: np.ndarray,
        pbc: np.ndarray,
        given: Mapping[int, str] | None,
    ) -> Atoms:
        known = {str(kind): name for kind, name in {**self.elements, **(given or {})}.items()}
        if unknown := sorted({kind for kind in types.tolist() if kind.isdigit()} - set(known)):
            raise InputError(
                f"{self.folder}: we cannot tell which element atom type {', '.join(unknown)} is. Give it that "
                "element's mass, or name the elements with `dump_modify ID element ...`"
            )
        atoms = Atoms([known.get(kind, kind) for kind in types.tolist()], positions, cell=cell, pbc=pbc)
        if types[0].isdigit():
            atoms.arrays["type"] = types.astype(int)
        return atoms


def _numbers(path: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", path.name)]
