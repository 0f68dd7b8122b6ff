"""How an engine runs under custodian: the parts that do not depend on the engine."""

from __future__ import annotations

import contextlib
import errno
import json
import logging
import os
import re
import shutil
import time
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import custodian.custodian as custodian

from orchestrator.engines.calculation import Attempt, ExternalCalculation
from orchestrator.errors import CalculationError
from orchestrator.host.files import write_atomically
from orchestrator.host.process import Guarded, last_lines

C = TypeVar("C", bound=ExternalCalculation)
J = TypeVar("J", bound="EngineJob[Any]")
OUTPUT = "engine.out"
_STATE = "corrections.json"
_POLL_SECONDS = 0.02
_POLLS_PER_CHECK = 50

# Corrections go to the database. Without a handler, logging would also print each one.
logging.getLogger("custodian").addHandler(logging.NullHandler())


class _Logged:
    """custodian writes its objects to custodian.json, where the name is enough."""

    def as_dict(self) -> dict[str, str]:
        """The object's entry in the log."""
        return {"name": type(self).__name__}


class EngineJob(_Logged, custodian.Job, Generic[C]):
    """Runs one calculation in its attempt's folder, from the last checkpoint of any attempt.

    `controls` holds the numerical choices that handlers may change. None of them is physics.
    """

    carried: ClassVar[Sequence[str]]
    """Patterns of the files that let a new attempt go on from an earlier one."""
    kept: ClassVar[Sequence[str]]
    """Patterns of the files that a finished job keeps."""
    environment: ClassVar[Mapping[str, str]] = {}

    def __init__(self, calculation: C, attempt: Attempt, controls: dict[str, Any]) -> None:
        self.calculation, self.attempt, self.controls = calculation, attempt, controls
        self.folder = attempt.folder
        self.process: Guarded | None = None

    @abstractmethod
    def write_inputs(self) -> list[str]:
        """Write the engine's input for the present controls and checkpoint; return its arguments."""

    @abstractmethod
    def checkpoint(self) -> object:
        """A value that changes with each complete checkpoint, or None if there is none."""

    @abstractmethod
    def error(self) -> str | None:
        """The engine's own words about why it stopped."""

    def output(self) -> str:
        """What the engine has printed in this run."""
        return (self.folder / OUTPUT).read_text(errors="replace")

    def message(self) -> str:
        """The engine's error, or else its last lines and exit status."""
        status = self.process.returncode if self.process else None
        return self.error() or f"{last_lines(self.folder / OUTPUT)}\n(exit status {status})".strip()

    def files(self, patterns: Sequence[str]) -> list[Path]:
        """The files of this attempt that match."""
        return [path for pattern in patterns for path in self.folder.glob(pattern)]

    def start_over(self) -> None:
        """Forget the checkpoint."""
        for path in self.files(self.carried):
            path.unlink()

    def setup(self, directory: str = "./") -> None:
        """Take over the checkpoint and the corrections of the latest earlier attempt."""
        earlier = sorted(self.folder.parent.glob(f"*/{_STATE}"), key=lambda path: path.stat().st_mtime)
        self.folder.mkdir(parents=True)
        if earlier:
            state = json.loads(earlier[-1].read_text())
            self.controls.update(state["controls"])
            self.attempt.corrections[:] = state["corrections"]
            for pattern in self.carried:
                for path in earlier[-1].parent.glob(pattern):
                    with contextlib.suppress(FileNotFoundError):  # The earlier attempt may still be running.
                        shutil.copy(path, self.folder)
        self.save_state()

    def save_state(self) -> None:
        """Record the controls and corrections, for any later attempt."""
        state = {"controls": self.controls, "corrections": self.attempt.corrections}
        write_atomically(self.folder / _STATE, json.dumps(state).encode())

    def run(self, directory: str = "./") -> Guarded:
        """Start the engine."""
        self.terminate()
        ranks = min(self.attempt.ranks, self.controls.get("ranks", self.attempt.ranks))
        command = [*self.calculation.command(self.attempt.site, ranks), *self.write_inputs()]
        self.attempt.check_inputs()
        with (self.folder / OUTPUT).open("wb") as output:
            self.process = Guarded(command, self.folder, output, self.environment, self.checkpoint)
        return self.process

    def terminate(self, directory: str = "./") -> None:
        """End the engine's own process group, and no other."""
        if self.process:
            self.process.close()

    def postprocess(self, directory: str = "./") -> None:
        """Delete the scratch files, and put the rest safely on disk."""
        kept = self.files([*self.kept, OUTPUT, _STATE])
        for path in set(self.folder.iterdir()) - set(kept):
            path.unlink()
        for path in [*kept, self.folder, self.folder.parent]:
            descriptor = os.open(path, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)

    def supervise(self, handlers: Sequence[type[Handler[Any]]], validators: Sequence[type[Check[Any]]]) -> None:
        """Run to a valid end, or raise CalculationError or InterruptionError."""
        keeper = custodian.Custodian(
            [handler(self) for handler in handlers],
            [self],
            [validator(self) for validator in validators],
            # Handler.correct enforces the cap, across attempts and with the engine's message.
            max_errors=self.attempt.site.max_corrections + 2,
            polling_time_step=_POLL_SECONDS,
            monitor_freq=_POLLS_PER_CHECK,
            directory=str(self.folder),
        )
        try:
            keeper.run()
        except custodian.CustodianError as error:
            if re.search("No space left|Disk quota exceeded", self.output()):
                raise OSError(errno.ENOSPC, "the disk is full") from None
            cause = error.validator.cause if isinstance(error, custodian.ValidationError) else "engine error"
            raise CalculationError("engine error" if self.error() else cause, self.message()) from None
        finally:
            self.terminate()


class Handler(_Logged, custodian.ErrorHandler, Generic[J]):
    """Finds one named failure and corrects it. The first handler to find its failure acts alone."""

    cause: ClassVar[str]

    def __init__(self, job: J) -> None:
        self.job = job

    @abstractmethod
    def found(self) -> str | None:
        """What shows the failure, or None."""

    @abstractmethod
    def fix(self) -> str | None:
        """Change the job's controls and say how, or return None if nothing is left to try."""

    def check(self, directory: str = "./") -> bool:
        """Whether the run in hand has this failure. A run that was corrected is no longer in hand."""
        self.evidence = self.found() if self.job.process else None
        return self.evidence is not None

    def correct(self, directory: str = "./") -> dict[str, Any]:
        """Correct and record it, or raise CalculationError."""
        job, evidence = self.job, self.evidence or ""
        job.terminate()
        job.process = None
        if len(job.attempt.corrections) >= job.attempt.site.max_corrections or not (action := self.fix()):
            raise CalculationError(self.cause, evidence)
        job.attempt.corrections.append({"cause": self.cause, "evidence": evidence, "action": action})
        job.save_state()
        return {"errors": [self.cause], "actions": [action]}


class Stalled(Handler[EngineJob[Any]]):
    """The engine is alive but has stopped writing: a hung file system or MPI rank."""

    cause = "stalled"
    is_monitor = True

    def found(self) -> str | None:
        """Silence is timed on this node's clock, since the file server's may differ."""
        process = self.job.process
        state = (process, (self.job.folder / OUTPUT).stat().st_size)
        if state != getattr(self, "_state", None):
            self._state, self._since = state, time.monotonic()
        silent = time.monotonic() - self._since
        if process and process.returncode is None and silent > self.job.attempt.site.stall_seconds:
            return f"no output for {silent:.0f} s"
        return None

    def fix(self) -> str:
        """Nothing in the input is at fault."""
        return "restarted from the last checkpoint"


class Check(_Logged, custodian.Validator, Generic[J]):
    """A reason why a run that has ended is not a result. `check` returns True when it applies."""

    cause: ClassVar[str]

    def __init__(self, job: J) -> None:
        self.job = job


def was_killed(job: EngineJob[Any]) -> bool:
    """Whether the engine, or a rank under its launcher, got SIGKILL."""
    return job.process is not None and job.process.returncode in (-9, 137)
