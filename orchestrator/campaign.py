"""The contract that a campaign implements. docs/own-campaign.md is its tutorial."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, TypeVar

from pydantic import AfterValidator, Field, field_validator

from orchestrator.engines.calculation import Calculation
from orchestrator.errors import InputError
from orchestrator.validation import InputPath, Strict

if TYPE_CHECKING:
    from ase import Atoms
    from matplotlib.figure import Figure

    from orchestrator.dataset import Dataset
    from orchestrator.models import Model

MAX_JOBS = 2_000_000
ENTRY_POINTS = "hexworks.campaigns"


class Parameters(Strict):
    """What every campaign takes."""

    name: str
    """Up to 64 letters, digits, `-` and `_`. Adding the same name with other parameters revises the campaign."""
    seed: int = Field(0, ge=0, lt=2**31)
    """Seeds every random choice."""
    bundle: int = Field(1, ge=1, le=1000)
    """Jobs per Firework. Raise it for jobs of under a second."""
    shard: int = Field(100, ge=1, le=5000)
    """How many jobs must be done before a Reduce starts while others still run."""
    max_failed_fraction: float = Field(0.05, ge=0, le=1)
    """Training goes ahead, without the failed jobs, if no more than this share failed."""
    keep_trajectories: bool = True
    """If false, each trajectory is deleted once its features are safely stored."""
    use_published: bool = False
    """Take the results that ship with hexworks for any job that is exactly the same."""
    load: InputPath | None = None
    """The same, from a file made by `hexworks archive`."""

    @field_validator("name")
    @classmethod
    def _plain_name(cls, name: str) -> str:
        """A name goes into paths, MongoDB keys and SLURM scripts."""
        if not re.fullmatch(r"\w[\w-]{0,63}", name, re.ASCII):
            raise ValueError("should be 1 to 64 letters, digits, `-` or `_`, and not start with `-`")
        return name


def _split_name(name: str) -> str:
    if not re.fullmatch(r"(train|test)\w{0,40}", name := name.strip().lower(), re.ASCII):
        raise ValueError("a set's name should start with `train` or `test`, and hold only letters, digits and `_`")
    return name


SetName = Annotated[str, AfterValidator(_split_name)]
"""The name of a set of jobs, which is their role. It starts with `train` or `test`."""
INGESTED = "ingested"
"""The role of runs made elsewhere."""


@dataclass(frozen=True)
class Job:
    """One simulation. `inputs` holds JSON values, and is all that `Campaign.calculation` gets."""

    inputs: dict[str, Any]
    role: str = "train"
    """The campaign's own label, such as "train" or "test"."""


@dataclass(frozen=True)
class Run:
    """A finished job, on its way to becoming features."""

    inputs: dict[str, Any]
    result: dict[str, Any]
    folder: Path | None
    """None if the job left no files."""


@dataclass(frozen=True)
class Ingested:
    """A run made elsewhere, in the campaign's own terms."""

    inputs: dict[str, Any]
    result: dict[str, Any]
    features: dict[str, Any]
    settings: dict[str, Any]
    """Only runs with the campaign's own settings are trained on."""
    files: Sequence[Path]
    """Their content identifies the run."""
    engine_version: str | None = None


P = TypeVar("P", bound=Parameters)


class Campaign(ABC, Generic[P]):
    """A study. Register the class under the `hexworks.campaigns` entry point."""

    parameter_type: type[P]
    engine: ClassVar[type[Calculation]]
    published: ClassVar[Path | None] = None
    """An archive of results that ships with the campaign."""
    parallel_training: ClassVar[bool] = False
    """Whether `train` calls `data.parallel_map`, and so can use more than one core."""
    earlier_defaults: ClassVar[Mapping[str, Any]] = {}
    """For each parameter added since a release, the value that describes the campaigns stored without it."""

    def __init__(self, parameters: P) -> None:
        self.parameters = parameters

    @abstractmethod
    def jobs(self) -> Iterable[Job]:
        """The first round's jobs. Raise InputError for input that cannot work.

        The same parameters must give the same jobs, and a larger count should only add to them.
        """

    @staticmethod
    @abstractmethod
    def calculation(inputs: dict[str, Any]) -> Calculation:
        """What the engine is to run for one job."""

    @staticmethod
    def features(run: Run) -> dict[str, Any]:
        """Numbers and numpy arrays from one finished job. This runs on an MPI rank."""
        return run.result

    @abstractmethod
    def train(self, data: Dataset) -> list[Model]:
        """Learn from the finished jobs."""

    def next_jobs(self, data: Dataset, models: list[Model]) -> Iterable[Job]:
        """The next round, given what the last one learnt. With none, the campaign ends."""
        return ()

    def later_jobs(self) -> Iterable[Job]:
        """For `hexworks plan`: jobs that cost about what all later rounds may."""
        return ()

    def figures(self, data: Dataset, models: list[Model]) -> Iterable[tuple[str, Figure]]:
        """Captions and figures for the report. While the campaign runs there may be no models or data."""
        return ()

    def methods(self) -> str:
        """A methods paragraph for the report, with citations."""
        return ""

    @staticmethod
    def ingest(path: Path, timestep_fs: float) -> Ingested | None:
        """Read a run made elsewhere, or return None if it is not of this campaign's kind."""
        return None

    @classmethod
    def result_structure(cls, row: dict[str, Any]) -> Atoms | None:
        """The atoms that stand for a row of results in an extxyz file. The row holds the job's inputs."""
        return None if row["source"] == "ingested" else cls.calculation(row).structure()

    @classmethod
    def trial(cls) -> Calculation | None:
        """A calculation of a few seconds, with which `hexworks doctor` tries the engine and the potential."""
        return None


def kinds() -> list[str]:
    """The installed campaigns."""
    return sorted({point.name for point in entry_points(group=ENTRY_POINTS)})


@cache
def campaign_class(kind: str) -> type[Campaign[Any]]:
    """The class registered as `kind`."""
    for point in entry_points(group=ENTRY_POINTS, name=kind):
        found: type[Campaign[Any]] = point.load()
        return found
    raise InputError(f"no campaign of kind {kind!r} is installed; the kinds are {', '.join(kinds())}")


def instance(kind: str, parameters: dict[str, Any]) -> Campaign[Any]:
    """A campaign from parameters that were validated when they were stored."""
    chosen = campaign_class(kind)
    return chosen(chosen.parameter_type.model_validate({**chosen.earlier_defaults, **parameters}))
