"""What a job or step takes of the machine."""

from dataclasses import dataclass
from typing import Any

from pydantic import Field

from orchestrator.validation import Strict


class Resources(Strict):
    """What a campaign asks for. The site's section for the engine supplies the rest. None of it is in a job's id."""

    cores: int | None = Field(None, ge=1, le=1_000_000)
    """In all. An engine runs one MPI rank on each."""
    nodes: int | None = Field(None, ge=1, le=10_000)
    """The nodes over which the cores are spread evenly. Where `cores` is given, one by default."""
    gpus: int | None = Field(None, ge=0, le=1000)
    """On each node."""
    memory_gb: float | None = Field(None, ge=0)
    """On each node. A pilot keeps it free for the job, but does not hold the job to it."""

    def asked(self) -> dict[str, Any]:
        """The keys that were given, as a job's document has them."""
        return self.model_dump(exclude_none=True)


@dataclass(frozen=True)
class Share:
    """An amount of one node."""

    cores: int = 0
    gpus: int = 0
    memory_gb: float = 0

    def __add__(self, other: Share) -> Share:
        # Rounded, so that what is taken and given back leaves no trace.
        return Share(self.cores + other.cores, self.gpus + other.gpus, round(self.memory_gb + other.memory_gb, 6))

    def __sub__(self, other: Share) -> Share:
        return self + Share(-other.cores, -other.gpus, -other.memory_gb)

    def holds(self, other: Share) -> bool:
        """Whether it has at least as much of everything."""
        return self.cores >= other.cores and self.gpus >= other.gpus and self.memory_gb >= other.memory_gb

    def __str__(self) -> str:
        amounts = [counted(self.cores, "core")]
        if self.gpus:
            amounts.append(counted(self.gpus, "GPU"))
        if 0 < self.memory_gb < float("inf"):
            amounts.append(f"{self.memory_gb:.3g} GB")
        return " and ".join(filter(None, [", ".join(amounts[:-1]), amounts[-1]]))


@dataclass(frozen=True)
class Needs:
    """The same share of each of some nodes."""

    share: Share
    nodes: int = 1

    @property
    def cores(self) -> int:
        """In all."""
        return self.share.cores * self.nodes

    def __str__(self) -> str:
        return f"{self.share} on each of {self.nodes} nodes" if self.nodes > 1 else str(self.share)


def counted(count: int, noun: str) -> str:
    """Such as "1 core" or "2 cores"."""
    return f"{count} {noun}{'' if count == 1 else 's'}"
