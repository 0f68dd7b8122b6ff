"""A user's own LAMMPS script as a calculation."""

from __future__ import annotations

import difflib
import hashlib
import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.engines.calculation import Attempt, Estimate, structure_hash
from orchestrator.engines.lammps import datafile
from orchestrator.engines.lammps.program import LammpsProgram
from orchestrator.engines.lammps.script import folder, system
from orchestrator.engines.lammps.script.finished import FINAL
from orchestrator.engines.lammps.script.ledger import RESERVED
from orchestrator.engines.lammps.script.scan import Scan
from orchestrator.engines.lammps.script.sources import Stored, UsersFolder, as_glob, clean
from orchestrator.errors import InputError
from orchestrator.host.files import file_hash
from orchestrator.host.site import Site

if TYPE_CHECKING:
    from ase import Atoms

_KEY = re.compile(r"[A-Za-z0-9_]+")
_VALUE = re.compile(r"[\w.+\-/:@=,%^*]{1,1000}")
_estimates: dict[object, dict[tuple[str, ...], dict[tuple[str, ...], Estimate]]] = {}
"""For each script: for each set of keys that its cost has been found to depend on, the estimates by their values."""


def _check_values(values: Mapping[str, str]) -> None:
    for key, value in values.items():
        if not _KEY.fullmatch(key):
            raise InputError(f"{key!r} cannot be varied: a key has only letters, digits and _")
        if not _VALUE.fullmatch(value):
            raise InputError(
                f"{key}={value!r}: a value is one word, of letters, digits and . + - / : @ = , % ^ * _, so that it "
                "cannot become a command. Put longer text into files, and vary the name that the script includes"
            )


class LammpsScript(LammpsProgram):
    """The script `main`, with `values` for its variables.

    `files` are all that it reads, as `gather` finds them. `atoms` takes the place of the data file that it reads.
    """

    def __init__(
        self, main: str, files: Mapping[str, Path], values: Mapping[str, str], atoms: Atoms | None = None
    ) -> None:
        _check_values(values)
        self.main, self.files, self.values, self.atoms = main, files, values, atoms

    @classmethod
    def _scan(
        cls, path: Path, values: Mapping[str, str], site: Site, provided: Collection[str], any_data: bool = False
    ) -> Scan:
        _check_values(values)
        if not path.is_file():
            raise InputError(f"{path}: there is no such file")
        if re.search(r"[\"$*%\n]", path.name):
            raise InputError(f'{path}: LAMMPS gives " $ * and % a meaning in the name of a file. Rename it')
        potentials = [Path(each) for each in os.environ.get("LAMMPS_POTENTIALS", "").split(os.pathsep) if each]
        if own := cls.site_settings(site).potentials:
            potentials.append(own)
        here = path.absolute().parent
        return Scan(path.name, UsersFolder(here, [here / each for each in potentials]), values, provided, any_data)

    @classmethod
    def gather(
        cls,
        path: Path,
        values: Mapping[str, str],
        site: Site,
        extra: Sequence[Path] = (),
        provided: Collection[str] = (),
    ) -> dict[str, Path]:
        """Every file that the script reads with these values, itself included: the name in the run -> where it is.

        `extra` lists the files and folders that cannot be found out. `provided` are names that others will supply.
        """
        scan = cls._scan(path, values, site, provided)
        for key in values.keys() - scan.variables_used:
            close = difflib.get_close_matches(key, scan.variables_used, n=1)
            close = close or [name for name in scan.variables_used if name.lower() == key.lower()]
            hint = f"Did you mean {close[0]}?" if close else f"Write ${{{key}}} where its value belongs"
            raise InputError(f"{path} never uses a variable {key}. {hint}")
        if scan.ledger.doubts and not extra:
            raise InputError(
                f"{scan.ledger.doubts[0]}, so we cannot tell which files {path} reads. "
                "List them under `files`. If there are no others, list the script itself"
            )
        folder.renamed(scan)
        files = dict(scan.ledger.reads)
        sources = UsersFolder(here := path.absolute().parent, [])
        for each in extra:
            name = clean(os.path.relpath(here / each, here))
            if not (found := sources.find(name) or sources.inside(name)):
                raise InputError(f"{each} is listed among the files of {path}, but is missing")
            files |= found
        _check_names(files)
        return files

    @classmethod
    def keys(
        cls,
        path: Path,
        values: Mapping[str, str],
        site: Site,
        extra: Sequence[Path] = (),
        provided: Collection[str] = (),
    ) -> dict[str, bool]:
        """Each key that the script uses, and whether its value can change which files are read."""
        own = {key: value for key, value in values.items() if _KEY.fullmatch(key)}
        scan = cls._scan(path, own, site, provided)
        return {key: key in scan.deciding for key in own if key in scan.variables_used}

    @classmethod
    def data_file(cls, path: Path, values: Mapping[str, str], site: Site) -> str | None:
        """The name of the data file whose place `atoms` would take. It need not exist."""
        own = {key: value for key, value in values.items() if _KEY.fullmatch(key)}
        return next(iter(system.data_files(cls._scan(path, own, site, (), any_data=True))), None)

    def scan(self) -> Scan:
        """What the script will do."""
        return Scan(self.main, Stored(self.files), self.values, any_data=self.atoms is not None)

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

    def check(self, site: Site) -> None:
        """Let LAMMPS read the script, with its runs skipped."""
        from orchestrator.engines.lammps.script.job import refusal

        self.refuse_unusable(self.scan())
        if error := refusal(self, site):
            raise InputError(f"LAMMPS refuses {self.main}:\n{error}")

    def structure(self) -> Atoms | None:
        """The atoms that it was given, if any."""
        return self.atoms

    def final_structure(self, result: dict[str, Any]) -> Atoms | None:
        """A result holds no atoms. `ScriptRun` reads them from the job's folder."""
        return None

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

    def run(self, attempt: Attempt) -> dict[str, Any]:
        """Run under custodian."""
        from orchestrator.engines.lammps.script.job import run

        return run(self, attempt)


def _check_names(files: Mapping[str, Path]) -> None:
    places: dict[str, str] = {}
    for name, path in files.items():
        if RESERVED.fullmatch(name):
            raise InputError(f"{path}: hexworks keeps a file of that name beside each run. Rename it")
        other = places.setdefault(os.path.normpath(name), name)
        if not path.samefile(files[other]):
            raise InputError(
                f"{name} and {other} are different files only because of a link. Name one by its real path"
            )
