"""The custodian job that runs a user's script. No correction here touches its physics."""

import contextlib
import json
import os
import shutil
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import psutil

from orchestrator.engines.calculation import Attempt
from orchestrator.engines.correction import Check, Handler, Stalled
from orchestrator.engines.lammps import handlers, inputs, outputs, thermo, trial
from orchestrator.engines.lammps.script import finished, folder, system
from orchestrator.engines.lammps.script.inputs import ScriptInput
from orchestrator.engines.lammps.script.sources import UsersFolder
from orchestrator.engines.supervision import OUTPUT, EngineJob, output_in
from orchestrator.errors import CalculationError, InputError
from orchestrator.host.files import file_hash, stamp
from orchestrator.host.site import Site

_END_OF_RESTART = b"LammpS RestartT\0"
_MAX_TRIAL_BYTES = 200 * 2**20
_OURS = ("corrections.json", "custodian.json")


def _is_whole(restart_file: Path) -> bool:
    with restart_file.open("rb") as file:
        file.seek(max(0, restart_file.stat().st_size - len(_END_OF_RESTART)))
        return file.read() == _END_OF_RESTART


class ScriptJob(EngineJob[ScriptInput]):
    """Controls: `max_neighbours`, once it has been raised."""

    def __init__(self, calculation: ScriptInput, attempt: Attempt) -> None:
        super().__init__(calculation, attempt, {})
        self.scan = calculation.scan()
        self.work = folder.working_folder(self.folder, self.scan, calculation.files)
        self.scratch = [str((self.work / folder.DRIVER).relative_to(self.folder))]
        # A script that resumes goes on in its folder as it left it.
        self.carried = ["**/*"] if self.scan.resumes else []
        self.resumed = False
        self._searched, self._ranks = time.monotonic(), list[psutil.Process]()

    def command(self, ranks: int) -> list[str]:
        """The potentials were copied in. One from the user's $LAMMPS_POTENTIALS would not be in the job's id."""
        # What a stopped run had not yet flushed would be missing from the thermo table of the one that resumes it.
        by_line = ["stdbuf", "-oL"] if self.scan.resumes else []
        return ["env", "LAMMPS_POTENTIALS=.", *by_line, *super().command(ranks)]

    def _find(self, patterns: Iterable[str]) -> list[Path]:
        return [path for pattern in patterns for path in UsersFolder(self.work, []).find(pattern).values()]

    def _is_written(self, path: Path) -> bool:
        """Whether the script has written this restart file, and to its end."""
        source = self.calculation.files.get(os.path.relpath(path, self.work))
        return _is_whole(path) and not (source and file_hash(source) == file_hash(path))

    def checkpoint(self) -> object:
        """The stamp of the latest whole restart file, if the script would resume now."""
        with contextlib.suppress(FileNotFoundError):
            if any(map(self._is_written, self._find(self.scan.resumes))):
                whole = [stamp(path) for path in self._find(self.scan.restart_files) if _is_whole(path)]
                return max(whole, key=lambda each: each[2], default=None)
        return None

    def start_over(self) -> None:
        """Empty the folder, since a script may append to its files or look for them."""
        for path in self.folder.iterdir():
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            elif path.name not in _OURS:
                path.unlink()

    def write_inputs(self) -> list[str]:
        """Lay the folder out, or go on in it from the latest restart file."""
        calculation, values = self.calculation, self.calculation.values
        self.check_absolute_files()
        self.resumed = self.checkpoint() is not None
        if self.resumed:
            for path in set(self._find(self.scan.restart_files)):
                if not _is_whole(path):
                    path.unlink()
            if (self.folder / OUTPUT).exists():
                (self.folder / OUTPUT).rename(self.folder / f"engine.{len(self.files(['engine.*.out'])) + 1}.out")
        else:
            self.start_over()
        folder.lay_out(self.work, self.scan, calculation.files, self._stage)
        if calculation.atoms is not None:
            data = self.work / system.data_files(self.scan)[0]
            data.parent.mkdir(parents=True, exist_ok=True)
            data.write_text(system.data_for(self.scan, calculation.atoms))
        before = inputs.neighbour_limit(self.controls)
        (self.work / folder.DRIVER).write_text(folder.driver(self.work, calculation.main, self.scan, values, before))
        return ["-in", folder.DRIVER]

    def _stage(self, source: Path, target: Path) -> None:
        if self.resumed and target.exists() and file_hash(target) != file_hash(source):
            return  # The script has written to it.
        self.stage(source, str(target.relative_to(self.folder)), executable=bool(self.scan.ledger.doubts))

    def check_absolute_files(self) -> None:
        """LAMMPS reads a file that the script names by its full path where it is, and not our copy."""
        for name, stored in self.calculation.files.items():
            if os.path.isabs(name) and not (os.path.isfile(name) and file_hash(Path(name)) == file_hash(stored)):
                raise CalculationError(
                    "input changed",
                    f"{name} is missing here, or has changed since the job was planned. Run the sweep again. "
                    "A file that the script names by a relative path is copied, and may then change freely",
                )

    def progress(self) -> object:
        """A script may print nothing for hours, so using the processor counts as progress too."""
        ticks = []
        if self.process:
            with contextlib.suppress(psutil.Error):
                engine = psutil.Process(self.process.pid)
                ranks = {engine, *engine.children(recursive=True), *self._ranks_of_slurm()}
                ticks = sorted(each.cpu_times()[:2] for each in ranks)
        return super().progress(), ticks

    def _ranks_of_slurm(self) -> list[psutil.Process]:
        """Those that srun has started on this node are no children of ours. Finding them takes a while."""
        if self.attempt.ranks > 1 and time.monotonic() - self._searched > self.attempt.site.stall_seconds / 4:
            self._searched, here = time.monotonic(), os.path.realpath(self.work)
            self._ranks = [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == here]
        return [each for each in self._ranks if each.is_running()]

    def error(self) -> str | None:
        """The ERROR line, and the command that it is about."""
        return outputs.error_with_command(self.output())

    def postprocess(self, directory: str = "./") -> None:
        """Record what readers need to know of the script."""
        self.check_absolute_files()
        (self.folder / finished.RECORD).write_text(json.dumps(folder.record(self.scan)))
        super().postprocess(directory)

    def tidy(self) -> None:
        """What the script wrote beside itself ends up at the top of the job's folder."""
        super().tidy()
        folder.bring_up(self.work, self.folder)


class BadRestart(Handler[ScriptJob]):
    """A resumed script fails before its first step."""

    cause = "bad checkpoint"

    def found(self) -> str | None:
        """It has printed no thermo row."""
        job = self.job
        failed = job.resumed and job.process and job.process.returncode and not thermo.read_log(job.folder / OUTPUT)
        return job.message() if failed else None

    def fix(self) -> str:
        """Its restart files may all be of the same kind."""
        self.job.start_over()
        return "started again from the beginning"


class Ended(Check):
    """LAMMPS did not print its last line. On a full disk it loses its output, and still reports success."""

    cause = "cut off"

    def applies(self, folder: Path) -> bool:
        """True if it did not."""
        return "\nTotal wall time:" not in output_in(folder)


def refusal(calculation: ScriptInput, site: Site) -> str | None:
    """LAMMPS's words, if the script is sure to fail."""
    scan = calculation.scan()
    # Other programs that it starts could do harm if they ran twice.
    if scan.ledger.doubts or sum(path.stat().st_size for path in calculation.files.values()) > _MAX_TRIAL_BYTES:
        return None
    error = trial.refusal(lambda attempt: ScriptJob(calculation, attempt), site, scan.has_one_way)
    return None if error and handlers.OVERFLOW in error else error


def run(calculation: ScriptInput, attempt: Attempt) -> dict[str, Any]:
    """The result holds the last value of each thermo column."""
    try:
        job = ScriptJob(calculation, attempt)
        calculation.refuse_unusable(job.scan)
    except InputError as error:  # About this point of the sweep, and not about the site.
        raise CalculationError("bad input", str(error)) from None
    # After `quit`, LAMMPS ends without its last line.
    validators = [] if job.scan.may_quit else [Ended]
    job.supervise([handlers.Killed, handlers.NeighbourOverflow, BadRestart, Stalled], validators)
    return thermo.last_values(finished.printed_tables(job.folder))
