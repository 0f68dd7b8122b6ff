"""A plain command as a calculation."""

import os
import shlex
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

lazy from ase import Atoms
lazy from ase.io.jsonio import encode

from orchestrator.engines.calculation import Attempt, Estimate, ExternalCalculation
from orchestrator.engines.command import inputs, outputs
from orchestrator.errors import CalculationError
from orchestrator.host.files import file_hash
from orchestrator.host.programs import program, search_path
from orchestrator.host.site import Site
lazy from orchestrator.engines.command.job import CommandJob


@lru_cache(maxsize=100)
def _installed(name: str, _search_path: str) -> Path:
    return Path(program(shlex.quote(name), f"Install it, or write ./{name} for a file of your own")[0])


class Command(ExternalCalculation):
    """Runs `words` in a folder that holds only `files`, and `atoms` if given. Its result is the numbers it prints.

    `{key}` in a word stands for one of `values`.
    """

    engine = "command"

    def __init__(
        self, words: Sequence[str], files: Mapping[str, Path], values: Mapping[str, str], atoms: Atoms | None = None
    ) -> None:
        self.words, self.files, self.atoms = inputs.as_run(words, values, files), inputs.staged(files), atoms

    @classmethod
    def command(cls, site: Site, ranks: int) -> list[str]:
        """The site has no say in it. A parallel program's own words start its ranks."""
        return []

    @classmethod
    def version(cls, site: Site) -> str:
        """Of how commands are run. The program itself is in `potential_hash`."""
        return "1"

    def installed_program(self) -> Path | None:
        """Where the program is on this machine, or None if it is one of `files`."""
        name = self.words[0]
        return None if "/" in name and os.path.normpath(name) in self.files else _installed(name, search_path())

    def potential_hash(self, site: Site) -> str:
        """A digest of the installed program, though not of the libraries that it loads."""
        return file_hash(path) if (path := self.installed_program()) else ""

    def identity(self) -> dict[str, Any]:
        """Its words, files and atoms."""
        identity = {"words": self.words, "files": {name: file_hash(path) for name, path in self.files.items()}}
        if self.atoms is None:
            return identity
        return {**identity, "atoms": encode(self.atoms)}

    def structure(self) -> Atoms | None:
        """The atoms that it is given."""
        return self.atoms

    def estimate(self) -> Estimate:
        """Nothing is known of it."""
        return Estimate(1, 1, 10_000)

    def run(self, attempt: Attempt) -> dict[str, Any]:
        """Any exit status but 0 is a failure."""
        job = CommandJob(self, attempt, {})
        job.supervise([], [])
        try:
            return outputs.numbers(job.output())
        except ValueError as error:
            raise CalculationError("too many numbers", str(error)) from None
