"""A user's own LAMMPS script, with its files and values."""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

lazy from ase import Atoms

from orchestrator.engines.calculation import Estimate, structure_hash
from orchestrator.engines.lammps import datafile
from orchestrator.engines.lammps.language import as_glob
from orchestrator.engines.lammps.program import LammpsProgram
from orchestrator.engines.lammps.script import folder, system
from orchestrator.engines.lammps.script.finished import FINAL, ScriptRun
from orchestrator.engines.lammps.script.scan import Scan
from orchestrator.engines.lammps.script.sources import Stored
from orchestrator.errors import InputError
from orchestrator.host.files import file_hash

KEY = re.compile(r"[A-Za-z0-9_]+")
VALUE = re.compile(r"[\w.+\-/:@=,%^*]{1,1000}")
_estimates: dict[object, dict[tuple[str, ...], dict[tuple[str, ...], Estimate]]] = {}
"""For each script: for each set of keys that its cost has been found to depend on, the estimates by their values."""


def check_values(values: Mapping[str, str]) -> None:
    for key, value in values.items():
        if not KEY.fullmatch(key):
            raise InputError(f"{key!r} cannot be varied: a key has only letters, digits and _")
        if not VALUE.fullmatch(value):
            raise InputError(
                f"{key}={value!r}: a value is one word, of letters, digits and . + - / : @ = , % ^ * _, so that it "
                "cannot become a command. Put longer text into files, and vary the name that the script includes"
            )


class ScriptInput(LammpsProgram):
    """The script `main`, with `values` for its variables.

    `files` are all that it reads, as `LammpsScript.gather` finds them.
    `atoms` takes the place of the data file that it reads.
    """

    def __init__(
        self, main: str, files: Mapping[str, Path], values: Mapping[str, str], atoms: Atoms | None = None
    ) -> None:
        check_values(values)
        self.main, self.files, self.values, self.atoms = main, files, values, atoms

    def scan(self) -> Scan:
        """What the script will do."""
        return Scan(self.main, Stored(self.files), self.values, lenient=self.atoms is not None)

    def refuse_unusable(self, scan: Scan) -> None:
        """Raise InputError if the values or the atoms cannot take effect."""
        folder.renamed(scan)
        if self.atoms is not None:
            names = system.data_files(scan)
            if not names or os.path.isabs(names[0]) or names[0].endswith((".gz", ".bz2", ".xz", ".zst")):
                raise InputError(
                    f"{self.main}: to be given a structure, it must `read_data` a file with a relative name, "
                    "which is not compressed"
                )
            system.data_for(scan, self.atoms)

    @property
    def bulk_files(self) -> Sequence[str]:  # type: ignore[override]
        """Its dumps, the restart files that it writes as it goes, and the final atoms."""
        scan = self.scan()
        commands = [step for step in scan.steps if step.words[0] in ("dump", "restart")]
        return [FINAL, *dict.fromkeys(as_glob(folder.finished_name(name)) for step in commands for name in step.writes)]

    def identity(self) -> dict[str, Any]:
        """The content of every file, the values, and the atoms."""
        identity: dict[str, Any] = {
            "main": self.main,
            "files": {name: file_hash(path) for name, path in self.files.items()},
            "values": dict(self.values),
        }
        if (atoms := self.atoms) is not None:
            types = (
                hashlib.sha256(atoms.arrays["type"].astype("<i8").tobytes()).hexdigest() if atoms.has("type") else ""
            )
            identity["atoms"] = {"structure": structure_hash(atoms), "types": types, **datafile.digests(atoms)}
        return identity

    def structure(self) -> Atoms | None:
        """The atoms that it was given, if any."""
        return self.atoms

    def final_structure(self, result: dict[str, Any]) -> Atoms | None:
        """A result holds no atoms, and those that the script was given have moved."""
        return None

    def structure_in(self, folder: Path) -> Atoms:
        """As the script leaves them. Raises InputError if they are gone, or are not atoms in Å."""
        return ScriptRun(folder).final_structure()

    def estimate(self) -> Estimate:
        """The script is followed again only for values that can change its cost."""
        atoms = None if self.atoms is None else len(self.atoms)
        script = (self.main, atoms, *self.values, *((name, file_hash(path)) for name, path in self.files.items()))
        known = _estimates.setdefault(script, {})
        for keys, by_values in known.items():
            if found := by_values.get(tuple(self.values[key] for key in keys)):
                return found
        scan = self.scan()
        sizing = (step.keys for step in scan.steps if step.words[0] in system.SIZING)
        keys = tuple(sorted(scan.deciding.union(*sizing)))
        known.setdefault(keys, {})[tuple(self.values[key] for key in keys)] = found = system.estimate(scan, atoms)
        return found
