"""The site's settings: the `env` section of fw_config/my_fworker.yaml."""

from __future__ import annotations

import difflib
import shlex
from importlib.metadata import entry_points
from typing import Annotated, Any

from pydantic import AfterValidator, Field, model_validator

from orchestrator.validation import InputPath, Strict

ENGINE_ENTRY_POINTS = "hexworks.engines"


def _command(text: str) -> str:
    if not shlex.split(text):
        raise ValueError("should name a program")
    return text


Command = Annotated[str, AfterValidator(_command)]


class EngineSettings(Strict):
    """How this site runs one engine."""

    command: Command | None = None
    """The program, with any options of its own. By default `lmp` for LAMMPS and `siesta` for SIESTA."""
    ranks: int = Field(1, ge=1)
    """MPI ranks for each job, on one node. Above 1, the program must be an MPI build."""
    potentials: InputPath | None = None
    """A folder of the engine's potential files. For LAMMPS, they are used in place of OpenKIM's copies."""


_NO_SECTION = EngineSettings.model_construct()


class Site(Strict):
    """The `env` section of fw_config/my_fworker.yaml."""

    engines: dict[str, EngineSettings] = Field(default_factory=dict)
    mpi_launcher: Command = "mpirun -np {ranks} --bind-to none --oversubscribe"
    """Starts `{ranks}` ranks on this node."""
    multi_node_launcher: Command = (
        "srun --mpi=pmix --overlap --ntasks {ranks} --distribution arbitrary --nodelist {hosts}"
    )
    """Starts one rank on each entry of `{hosts}`, for a Reduce or Train that spans nodes."""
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
        installed = [point.name for point in entry_points(group=ENGINE_ENTRY_POINTS)]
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
        """The cores that one job of `engine` takes."""
        return self.engine(engine).ranks
