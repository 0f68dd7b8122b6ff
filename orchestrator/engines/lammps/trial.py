"""Finds out, in a moment, whether LAMMPS refuses an input."""

import contextlib
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from orchestrator.engines.calculation import Attempt
from orchestrator.engines.lammps.program import LammpsProgram
from orchestrator.engines.supervision import OUTPUT, EngineJob
from orchestrator.host.process import Guarded
from orchestrator.host.site import Site

MakeJob = Callable[[Attempt], EngineJob[Any]]
_SECONDS = 1.0
_FIRST_STEPS_SECONDS = 0.1
_SPELLING = re.compile(r"ERROR: (Unknown command|Unrecognized \w+ style)")
_OF_THIS_MACHINE = re.compile(r"processor|partition|GPU|accelerator|CUDA|Kokkos|allocate", re.IGNORECASE)
"""The trial runs on one core of the machine on which the campaign is added, which may be a login node."""
_OF_THIS_POINT = re.compile(
    r"Lost atoms|[Aa]toms? missing|Non-numeric|Out of range|overflow|Too many neighbor|too large|unstable"
)
"""Dynamics that blow up may be corrected, and say nothing of the other jobs."""


def refusal(make_job: MakeJob, site: Site, has_one_way: bool) -> str | None:
    """LAMMPS's words, if the job is sure to fail. With `has_one_way`, no result decides which commands run."""
    started = time.monotonic()
    error = _error(make_job, site, LammpsProgram.options(site, "-skiprun"), _SECONDS)
    if error and has_one_way and _SPELLING.match(error):
        return error
    # With its runs skipped, a good script may miss a value or a file that they would have made, and a bad one
    # does not reach its first step.
    seconds = _SECONDS if error else min(_SECONDS, time.monotonic() - started + _FIRST_STEPS_SECONDS)
    return _error(make_job, site, [], seconds)


def _error(make_job: MakeJob, site: Site, options: list[str], seconds: float) -> str | None:
    with tempfile.TemporaryDirectory(prefix="hexworks-") as temporary:
        job = make_job(Attempt(Path(temporary) / "trial", site))
        job.setup()
        command = [*job.command(1), *job.write_inputs(), *options]
        with (job.folder / OUTPUT).open("wb") as output:
            process = Guarded(command, job.work, output)
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(seconds)
            status = process.returncode
        finally:
            process.close()
        error = job.error() if status else None
    excused = (_OF_THIS_MACHINE, _OF_THIS_POINT)
    return error if error and not any(each.search(error.splitlines()[0]) for each in excused) else None
