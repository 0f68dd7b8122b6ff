"""A user's own LAMMPS script as a calculation."""

import difflib
import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from orchestrator.engines.calculation import Attempt
from orchestrator.engines.lammps.script import folder, system
from orchestrator.engines.lammps.script.inputs import KEY, VALUE, ScriptInput, check_values
from orchestrator.engines.lammps.script.ledger import RESERVED
from orchestrator.engines.lammps.script.scan import Scan
from orchestrator.engines.lammps.script.sources import UsersFolder, clean
from orchestrator.errors import InputError
from orchestrator.host.site import Site
lazy from orchestrator.engines.lammps.script.job import refusal, run


class LammpsScript(ScriptInput):
    """A script that runs unchanged. `ScriptInput` describes the arguments."""

    @classmethod
    def _scan(
        cls, path: Path, values: Mapping[str, str], site: Site, provided: Collection[str], lenient: bool = False
    ) -> Scan:
        check_values(values)
        if not path.is_file():
            raise InputError(f"{path}: there is no such file")
        if re.search(r"[\"$*%\n]", path.name):
            raise InputError(f'{path}: LAMMPS gives " $ * and % a meaning in the name of a file. Rename it')
        potentials = [Path(each) for each in os.environ.get("LAMMPS_POTENTIALS", "").split(os.pathsep) if each]
        if own := cls.site_settings(site).potentials:
            potentials.append(own)
        here = path.absolute().parent
        return Scan(path.name, UsersFolder(here, [here / each for each in potentials]), values, provided, lenient)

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
        own = _usable(values)
        # Without a value that is no good here, files may seem to be missing.
        scan = cls._scan(path, own, site, provided, lenient=len(own) < len(values))
        used = scan.variables_used
        check_values({key: value for key, value in values.items() if key in used})
        return {key: key in scan.deciding for key in own if key in used}

    @classmethod
    def data_file(cls, path: Path, values: Mapping[str, str], site: Site) -> str | None:
        """The name of the data file whose place `atoms` would take. It need not exist."""
        return next(iter(system.data_files(cls._scan(path, _usable(values), site, (), lenient=True))), None)

    def check(self, site: Site) -> None:
        """Let LAMMPS read the script, with its runs skipped."""
        self.refuse_unusable(self.scan())
        if error := refusal(self, site):
            raise InputError(f"LAMMPS refuses {self.main}:\n{error}")

    def run(self, attempt: Attempt) -> dict[str, Any]:
        """Run under custodian."""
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


def _usable(values: Mapping[str, str]) -> dict[str, str]:
    """The other keys of a sweep may be meant for another engine."""
    return {key: value for key, value in values.items() if KEY.fullmatch(key) and VALUE.fullmatch(value)}
