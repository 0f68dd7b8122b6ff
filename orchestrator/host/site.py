"""The site's settings: the `env` section of fw_config/my_fworker.yaml."""

import difflib
import shlex
from collections.abc import Mapping
from importlib.metadata import entry_points
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from orchestrator.errors import InputError
from orchestrator.host.resources import Needs, Share
from orchestrator.validation import InputPath, Strict

ENGINE_ENTRY_POINTS = "hexworks.engines"


def _command(text: str) -> str:
    if not shlex.split(text):
        raise ValueError("should name a program")
    return text


Command = Annotated[str, AfterValidator(_command)]


def installed_engines() -> list[str]:
    """Those that an entry point names."""
    return [point.name for point in entry_points(group=ENGINE_ENTRY_POINTS)]


class EngineSettings(Strict):
    """How this site runs one engine."""

    command: Command | None = None
    """The program, with any options of its own. By default `lmp` for LAMMPS and `siesta` for SIESTA."""
    ranks: int = Field(1, ge=1)
    """The cores of each job, with an MPI rank on each. Above 1, the program must be an MPI build."""
    nodes: int = Field(1, ge=1)
    """The nodes over which a job's ranks are spread evenly."""
    gpus: int = Field(0, ge=0)
    """For each job, on each of its nodes."""
    memory_gb: float = Field(0, ge=0)
    """What a pilot keeps free for each job, on each of its nodes."""
    gpu_options: Command | None = None
    """Further options for a job that has GPUs, such as `-sf gpu -pk gpu {gpus}`."""
    mpi_launcher: Command | None = None
    """In place of the site's, for an engine that was built with another MPI."""
    multi_node_launcher: Command | None = None
    """The same, across nodes."""
    potentials: InputPath | None = None
    """A folder of the engine's potential files. For LAMMPS, they are used in place of OpenKIM's copies."""

    @model_validator(mode="after")
    def _spreads_evenly(self) -> Self:
        if self.ranks % self.nodes:
            raise ValueError(f"`ranks` counts all of a job's, so it should be a multiple of `nodes`, {self.nodes}")
        return self


_NO_SECTION = EngineSettings.model_construct()


class Site(Strict):
    """The `env` section of fw_config/my_fworker.yaml."""

    engines: dict[str, EngineSettings] = Field(default_factory=dict)
    mpi_launcher: Command = "mpirun -np {ranks} --bind-to none --oversubscribe"
    """Starts `{ranks}` ranks on this node."""
    multi_node_launcher: Command = (
        "srun --mpi=pmix --overlap --mem=0 --cpu-bind=none --kill-on-bad-exit "
        "--ntasks {ranks} --distribution arbitrary --nodelist {hosts}"
    )
    """Starts one rank on each entry of `{hosts}`, for work that spans `{nodes}` nodes."""
    scratch: str | None = Field(None, pattern=r"^[/$~]")
    """A folder on each node's own disk, such as `$TMPDIR`, in which engines run. Their files are copied to runs/."""
    max_step_ranks: int = Field(64, ge=1)
    """The most ranks that a pilot gives to one Reduce or Train."""
    lost_after_seconds: float = Field(60, ge=2)
    """How long a worker may be silent, with the database up, before its job is run again."""
    max_attempts: int = Field(8, ge=1)
    """How often a job or step may lose its machine before it is marked failed."""
    max_corrections: int = Field(5, ge=0)
    """How many corrections custodian may make to one job."""
    stall_seconds: float = Field(1800, gt=0)
    """How long an engine, a step or an MPI rank may make no progress before it is started again."""
    min_free_gb: float = Field(1, ge=0)
    """Jobs wait while the disk of runs/ has less room than this."""
    idle_seconds: float = Field(180, ge=0)
    """How long an idle pilot waits for work that others may still open."""
    checkpoint_seconds: float = Field(45, ge=0)
    """How long a pilot waits for checkpoints after SLURM's warning signal."""
    on_campaign_end: Command | None = None
    """Runs once when a campaign ends or pauses, with its status as input. `{name}` and `{state}` are filled in."""

    @model_validator(mode="before")
    @classmethod
    def _gather_engines(cls, data: Any) -> Any:
        """An engine's section stands beside the other keys. One that no entry point names must give its `command`."""
        if not isinstance(data, dict):
            return data
        installed = installed_engines()
        engines, rest = {}, {}
        for key, value in data.items():
            name = str(key).strip().lower()
            close = difflib.get_close_matches(name, installed, n=1, cutoff=0.8)
            if name in installed or (isinstance(value, dict) and "command" in value and not close):
                engines[name] = value
            elif close:
                raise ValueError(f"unknown key {key!r}; did you mean {close[0]!r}?")
            else:
                rest[key] = value
        return {"engines": engines, **rest}

    def engine(self, name: str) -> EngineSettings:
        """An engine's section, or the defaults if it has none."""
        return self.engines.get(name, _NO_SECTION)

    def ranks(self, engine: str) -> int:
        """The cores of a job of `engine` that asks for nothing."""
        return self.engine(engine).ranks

    def needs(self, engine: str | None, asked: Mapping[str, Any] | None = None) -> Needs:
        """What was `asked` for, with the rest from the engine's section. A step has no engine."""
        own, asked = self.engine(engine or ""), asked or {}
        cores = asked.get("cores", own.ranks)
        nodes = asked.get("nodes", 1 if "cores" in asked else own.nodes)
        if cores % nodes:
            raise InputError(f"resources: `cores` is {cores} in all, which cannot be spread evenly over {nodes} nodes")
        return Needs(Share(cores // nodes, asked.get("gpus", own.gpus), asked.get("memory_gb", own.memory_gb)), nodes)

    def launcher(self, engine: str | None, across_nodes: bool) -> tuple[str, str]:
        """The key that holds the launcher of an engine, or of a step, and its text."""
        key = "multi_node_launcher" if across_nodes else "mpi_launcher"
        own = getattr(self.engine(engine or ""), key)
        return (f"{engine}.{key}", own) if own else (key, getattr(self, key))
