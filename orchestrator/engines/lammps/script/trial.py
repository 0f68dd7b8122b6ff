"""Finds out, in a moment, whether LAMMPS refuses a script."""

from __future__ import annotations

import contextlib
import re
import subprocess
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.engines.calculation import Attempt
from orchestrator.engines.lammps.script.job import ScriptJob
from orchestrator.host.process import Guarded
from orchestrator.host.site import Site

if TYPE_CHECKING:
    from orchestrator.engines.lammps.script.calculation import LammpsScript

_SECONDS = 1.0
_MAX_BYTES = 200 * 2**20
_SPELLING = re.compile(r"ERROR: (Unknown command|Unrecognized \w+ style)")
_OF_THIS_MACHINE = re.compile(r"processor|partition|GPU|accelerator|CUDA|Kokkos|allocate", re.IGNORECASE)
"""The trial runs on one core of the machine on which the campaign is added, which may be a login node."""


def refusal(calculation: LammpsScript, site: Site) -> str | None:
    """LAMMPS's words, if the script is sure to fail."""
    scan = calculation.scan()
    # Other programs that it starts could do harm if they ran twice.
    if scan.ledger.doubts or sum(path.stat().st_size for path in calculation.files.values()) > _MAX_BYTES:
        return None
    error = _error(calculation, site, calculation.options(site, "-skiprun"))
    if error is None or (scan.has_one_way and _SPELLING.match(error)):
        return error
    # With its runs skipped, a good script may miss a value or a file that they would have made.
    return _error(calculation, site, [])


def _error(calculation: LammpsScript, site: Site, options: list[str]) -> str | None:
    with tempfile.TemporaryDirectory(prefix="hexworks-") as temporary:
        job = ScriptJob(calculation, Attempt(Path(temporary) / "trial", site))
        job.setup()
        command = [*job.command(1), *job.write_inputs(), *options]
        with (job.folder / "engine.out").open("wb") as output:
            process = Guarded(command, job.work, output)
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS)
            status = process.returncode
        finally:
            process.close()
        error = job.error() if status else None
    return error if error and not _OF_THIS_MACHINE.search(error.splitlines()[0]) else None
