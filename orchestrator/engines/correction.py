"""custodian's handlers and validators: the parts that do not depend on the engine."""

import time
from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar

import custodian.custodian as custodian

from orchestrator.engines.supervision import EngineJob, Logged
from orchestrator.errors import CalculationError


class Handler[J: EngineJob[Any]](Logged, custodian.ErrorHandler):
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
        state = (process, self.job.progress())
        if state != getattr(self, "_state", None):
            self._state, self._since = state, time.monotonic()
        silent = time.monotonic() - self._since
        if process and process.returncode is None and silent > self.job.attempt.site.stall_seconds:
            return f"no output for {silent:.0f} s"
        return None

    def fix(self) -> str:
        """Nothing in the input is at fault."""
        return "restarted from the last checkpoint"


class Check(Logged, custodian.Validator):
    """A reason why a run that has ended is not a result. It only looks, and needs only the run's folder."""

    cause: ClassVar[str]

    @abstractmethod
    def applies(self, folder: Path) -> bool:
        """Whether the run in `folder` is no result, for this reason."""

    def check(self, directory: str = "./") -> bool:
        """What custodian calls."""
        return self.applies(Path(directory))


def was_killed(job: EngineJob[Any]) -> bool:
    """Whether the engine, or a rank under its launcher, got SIGKILL."""
    return job.process is not None and job.process.returncode in (-9, 137)
