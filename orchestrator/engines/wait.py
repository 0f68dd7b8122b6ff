"""An engine that only waits, for trying out a cluster."""

from dataclasses import dataclass
from typing import Any

from orchestrator.engines.calculation import Attempt, Calculation, Estimate
from orchestrator.errors import CalculationError, InterruptionError
from orchestrator.host.process import stop_now
from orchestrator.host.site import Site


@dataclass(frozen=True)
class Wait(Calculation):
    """Waits `seconds`, then returns `result`, or fails if there is none."""

    engine = "wait"
    seconds: float
    result: dict[str, Any] | None
    tag: object = None
    """Tells apart jobs that are otherwise the same."""

    @classmethod
    def version(cls, site: Site) -> str:
        """There is only one."""
        return "1"

    def identity(self) -> dict[str, Any]:
        """All of its fields."""
        return vars(self)

    def estimate(self) -> Estimate:
        """It cannot checkpoint."""
        return Estimate(self.seconds, self.seconds, 0)

    def run(self, attempt: Attempt) -> dict[str, Any]:
        """Leaves no files."""
        if stop_now.wait(self.seconds):
            raise InterruptionError("told to stop", planned=True)
        if self.result is None:
            raise CalculationError("asked to fail", "this job was set to fail")
        return self.result
