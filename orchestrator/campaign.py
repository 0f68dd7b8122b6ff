"""The contract that a campaign implements. docs/own-campaign.md is its tutorial."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, Field, field_validator
lazy from ase import Atoms
lazy from matplotlib.figure import Figure

from orchestrator.engines.calculation import Calculation
from orchestrator.errors import FilesGoneError, InputError
from orchestrator.host.resources import Resources
from orchestrator.host.site import Site
from orchestrator.validation import AnyCase, InputPath, Strict
lazy from orchestrator.dataset import Dataset
lazy from orchestrator.models import Model

MAX_JOBS = 2_000_000
MAX_BUNDLE = 1000


class Parameters(Strict):
    """What every campaign takes."""

    name: str
    """Up to 64 letters, digits, `-` and `_`. Adding the same name with other parameters revises the campaign."""
    seed: int = Field(0, ge=0, lt=2**31)
    """Seeds every random choice."""
    bundle: int | None = Field(None, ge=1, le=MAX_BUNDLE)
    """Jobs per Firework. Left out, short jobs share one and long ones do not, by their measured times."""
    shard: int = Field(100, ge=1, le=5000)
    """How many jobs must be done before a Reduce starts while others still run."""
    max_failed_fraction: float = Field(0.05, ge=0, le=1)
    """Training goes ahead, without the failed jobs, if no more than this share failed."""
    max_core_hours: float | None = Field(None, gt=0, allow_inf_nan=False)
    """The campaign pauses once its jobs have used this many. Changing it recomputes nothing."""
    keep_trajectories: bool = True
    """If false, each trajectory is deleted once its features are safely stored."""
    resources: dict[Annotated[str, AnyCase], Resources] = {}  # noqa: RUF012
    """For the jobs of an engine, by its name, or for the step `reduce` or `train`."""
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
    """One simulation. `inputs` is what `Campaign.calculation` gets.

    It holds JSON values and Paths. Each file or folder is copied into the workspace once, under the hash of
    its content, and the Path that comes back leads to that copy. Tables leave out keys that start with `_`.
    """

    inputs: dict[str, Any]
    role: str = "train"
    """The campaign's own label, such as "train" or "test"."""


class Run:
    """A finished job, on its way to becoming features or further jobs."""

    def __init__(
        self,
        inputs: dict[str, Any],
        result: dict[str, Any],
        folder: Path | None,
        role: str = "train",
        sizes: Mapping[str, int] | None = MappingProxyType({}),
    ) -> None:
        """`sizes` has the bytes of each file that the job left. It is None if the job ran somewhere else."""
        self.inputs, self.result, self.role = inputs, result, role
        self._folder, self._sizes = folder, None if sizes is None else dict(sizes)

    def _has(self, name: str) -> bool:
        try:
            return Path(self._folder or "", name).stat().st_size == (self._sizes or {})[name]
        except FileNotFoundError:
            return False

    @cached_property
    def is_whole(self) -> bool:
        """Whether every file that the job left is still as it was."""
        return self._sizes is not None and all(map(self._has, self._sizes))

    @property
    def folder(self) -> Path | None:
        """Where its files are, or None if it left none. If any has been deleted, the analysis stops here."""
        if not self.is_whole:
            raise FilesGoneError
        return self._folder

    def file(self, name: str) -> Path:
        """One of its files. The analysis stops here only if this one has been deleted."""
        if self._sizes is None or (name in self._sizes and not self._has(name)):
            raise FilesGoneError
        if self._folder is None:
            raise FileNotFoundError(f"the job left no files, and so no {name}")
        return self._folder / name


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
    engine: str | None = None


class Campaign[P: Parameters](ABC):
    """A study, in a Python file beside its campaign file or under the `hexworks.campaigns` entry point.

    `calculation` and `features` may be static methods.
    """

    parameter_type: type[P] = Parameters  # type: ignore[assignment]
    published: ClassVar[Path | None] = None
    """An archive of results that ships with the campaign."""
    parallel_training: ClassVar[bool] = False
    """Whether `train` calls `data.parallel_map`, and so can use more than one core."""
    inputs_lead: ClassVar[bool] = False
    """Which keeps its name in a table if an input and a result have one name and differ. By default the result."""
    migrations: ClassVar[Sequence[Callable[[dict[str, Any]], dict[str, Any]]]] = ()
    """Each brings stored parameters up to date with one change of `parameter_type`, once. Only add to the end."""
    earlier_defaults: ClassVar[Mapping[str, Any]] = {}
    """Short for a migration that only adds parameters: their values for a campaign that was stored without them."""
    site: Site = Site.model_construct()
    """The settings in fw_config/my_fworker.yaml."""

    def __init__(self, parameters: P) -> None:
        self.parameters = parameters

    @property
    def chained(self) -> bool:
        """If false, `then` is never asked."""
        return self.defines("then")

    @property
    def trains(self) -> bool:
        """Whether there are models to wait for."""
        return self.defines("train")

    @property
    def features_on_ranks(self) -> bool:
        """If false, `features` is so quick that Reduce calls it without starting MPI."""
        return self.defines("features")

    @abstractmethod
    def jobs(self) -> Iterable[Job]:
        """The first jobs. Raise InputError for input that cannot work.

        The same parameters must give the same jobs, and a larger count should only add to them.
        """

    @abstractmethod
    def calculation(self, inputs: dict[str, Any]) -> Calculation:
        """What an engine is to run for one job. Each job may have another engine."""

    def resources_of(self, job: Job) -> Resources | None:
        """The cores, nodes, GPUs and memory of one job. Its keys win over those of the `resources` parameter."""
        return None

    def then(self, run: Run) -> Iterable[Job]:
        """The jobs that follow from one that has finished. They start at once, and record it as their parent."""
        return ()

    @staticmethod
    def features(run: Run) -> dict[str, Any]:
        """Finite numbers, text and numpy arrays from one finished job. This runs on an MPI rank."""
        return run.result

    def train(self, data: Dataset) -> list[Model]:
        """Learn from the finished jobs."""
        return []

    def next_jobs(self, data: Dataset, models: list[Model]) -> Iterable[Job]:
        """The next round, given what the last one learnt. With none, the campaign ends."""
        return ()

    def later_jobs(self) -> Iterable[Job]:
        """For `hexworks plan`: jobs that cost about what those of `then` and of all later rounds may."""
        return ()

    def figures(self, data: Dataset, models: list[Model]) -> Iterable[tuple[str, Figure]]:
        """Captions and figures for the report. While the campaign runs there may be no models or data."""
        return ()

    def tables(self, data: Dataset, models: list[Model]) -> Iterable[tuple[str, Sequence[Mapping[str, Any]]]]:
        """Titles and rows for the report. A row's keys are the headings."""
        return ()

    def export(self, data: Dataset, models: list[Model], folder: Path) -> None:  # noqa: B027
        """Write further files into `folder` when the campaign ends. They appear in results/NAME, with the models."""

    def methods(self) -> str:
        """A methods paragraph for the report, with citations."""
        return ""

    @staticmethod
    def ingest(path: Path, timestep_fs: float) -> Ingested | None:
        """Read a run made elsewhere, or return None if it is not of this campaign's kind."""
        return None

    def structure(self, inputs: dict[str, Any], result: dict[str, Any]) -> Atoms | None:
        """The atoms that stand for a finished job in an extxyz file."""
        return self.calculation(inputs).final_structure(result)

    @classmethod
    def trial(cls) -> Calculation | None:
        """A calculation of a few seconds, with which `hexworks doctor` tries the engine and the potential."""
        return None

    @classmethod
    def defines(cls, method: str) -> bool:
        """Whether the campaign has its own version of an optional method."""
        return getattr(cls, method) is not getattr(Campaign, method)


def asked_for(campaign: Campaign[Any], job: Job, engine: str) -> dict[str, Any]:
    """All that a campaign asks for one of its jobs, as the job's document has it."""
    general, own = campaign.parameters.resources.get(engine), campaign.resources_of(job)
    if own is not None and not isinstance(own, Resources):
        raise InputError(f"resources_of should return Resources(...) or None, and not {own!r:.80}")
    asked = general.asked() if general else {}
    if own and own.cores:
        asked.pop("nodes", None)
    return dict(sorted((asked | own.asked()).items())) if own else dict(sorted(asked.items()))
