"""What every engine offers to the rest of the code."""

import hashlib
import re
import shlex
import subprocess
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

lazy from ase import Atoms

from orchestrator.errors import InputError
from orchestrator.host.environment import for_child
from orchestrator.host.files import stamp
from orchestrator.host.placement import Placement, mpi_launcher
from orchestrator.host.programs import program
from orchestrator.host.site import EngineSettings, Site


@dataclass(frozen=True)
class Estimate:
    """A guess at a job's cost. Plans scale it by the timings measured in the workspace."""

    core_seconds: float
    checkpoint_seconds: float
    """Core-seconds until the job has finished or first saved its progress."""
    disk_bytes: float
    trajectory_bytes: float = 0
    """On top of `disk_bytes`, unless the campaign deletes its trajectories."""


@dataclass
class Attempt:
    """One try at a job, in a folder of its own inside the job's folder."""

    folder: Path
    site: Site
    ranks: int = 1
    corrections: list[dict[str, Any]] = field(default_factory=list)
    """Filled as the job runs, with those of earlier attempts first."""
    check_inputs: Callable[[], None] = lambda: None
    """Raises if the input files are no longer those of the job's id. An engine calls it once it has copied them."""
    shared: Path | None = None
    """A folder that all jobs of the workspace share, for starts that save time and cannot change a result."""
    home: Path | None = None
    """While `folder` is on a node's own disk: the attempt's folder in runs/, which outlasts the node."""


class Calculation(ABC):
    """One run of an engine, with everything that decides its result."""

    engine: ClassVar[str]
    """Names the engine's section in the site's settings. Several classes may share one."""
    bulk_files: Sequence[str] = ()
    """Patterns of a finished job's large files, which a campaign may delete once it has its features."""

    @classmethod
    @abstractmethod
    def version(cls, site: Site) -> str:
        """The engine's version. Raises InputError if the site cannot run it."""

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """All else that decides the result, as JSON values: structure, commands, options, digests of files."""

    def potential_hash(self, site: Site) -> str:
        """A digest of the potential. Raises InputError if it is missing."""
        return ""

    def check(self, site: Site) -> None:
        """Raise InputError, within seconds, if the engine would refuse this input. Asked of a campaign's first job."""
        return None

    @classmethod
    def check_ranks(cls, site: Site, ranks: int, launching: bool) -> None:
        """Raise InputError if this many ranks would not work together. With `launching`, the cores are at hand."""
        return None

    def settings(self) -> dict[str, Any]:
        """The physics that runs must share if they are to train one model."""
        return {}

    def structure(self) -> Atoms | None:
        """The atoms that the job starts from."""
        return None

    def final_structure(self, result: dict[str, Any]) -> Atoms | None:
        """The atoms that a result describes, with any energy and forces attached. It reads no run folder."""
        return self.structure()

    def structure_in(self, folder: Path) -> Atoms | None:
        """The atoms that a run has left in its folder, for an engine whose result holds none."""
        return None

    @abstractmethod
    def estimate(self) -> Estimate:
        """What the job is likely to cost."""

    @abstractmethod
    def run(self, attempt: Attempt) -> dict[str, Any]:
        """Run, and return the result once its files are complete on disk.

        Raises CalculationError or InterruptionError.
        """


class ExternalCalculation(Calculation):
    """A calculation by a program that the site's settings name."""

    default_command: ClassVar[str]
    version_option: ClassVar[str]
    version_pattern: ClassVar[str]
    serial_pattern: ClassVar[str | None] = None
    """Finds a build without MPI in what the program says of itself. Set it only if just one rank says that."""

    @classmethod
    def site_settings(cls, site: Site) -> EngineSettings:
        """This engine's section of the site's settings."""
        return site.engine(cls.engine)

    @classmethod
    def program(cls, site: Site) -> list[str]:
        """The site's command, with its program as a full path."""
        remedy = f"Install it, or set env.{cls.engine}.command in fw_config/my_fworker.yaml"
        return program(cls.site_settings(site).command or cls.default_command, remedy)

    @classmethod
    def command(cls, site: Site, ranks: int) -> list[str]:
        """The words that start the engine, on the cores and GPUs that this process holds."""
        held = Placement.held
        launcher = mpi_launcher(site, held.spread(ranks), cls.engine) if ranks > 1 else []
        for_gpus = (cls.site_settings(site).gpu_options or "") if held.gpus else ""
        return [*launcher, *cls.program(site), *shlex.split(for_gpus.replace("{gpus}", str(held.gpus_per_node)))]

    @classmethod
    def describe(cls, site: Site) -> str:
        """What the engine says about its own build. It is asked again only when its program has changed."""
        command = (*cls.program(site), cls.version_option)
        if (key := (command, stamp(command[0]))) not in _descriptions:
            said = output_of(command)
            remedy = f"env.{cls.engine}.command in fw_config/my_fworker.yaml"
            if not (found := re.findall(cls.version_pattern, said)):
                raise InputError(
                    f"`{shlex.join(command)}` does not report a {cls.engine} version ({_gist(said)}). Check {remedy}"
                )
            if reason := cls.too_old(found[0].strip()):
                raise InputError(f"{command[0]} is {reason}. Name a newer one as {remedy}")
            _descriptions[key] = said
        return _descriptions[key]

    @classmethod
    def too_old(cls, version: str) -> str | None:
        """What this version is, and which is the oldest that works, if it does not."""
        return None

    @classmethod
    def check_ranks(cls, site: Site, ranks: int, launching: bool) -> None:
        """A serial build, or another MPI's launcher, starts copies that write over each other and report success."""
        if ranks == 1 or not cls.serial_pattern:
            return
        if re.search(cls.serial_pattern, alone := cls.describe(site)):
            raise InputError(
                f"{cls.program(site)[0]} was built without MPI, so it cannot run on {ranks} cores. Name an MPI build "
                f"as env.{cls.engine}.command in fw_config/my_fworker.yaml, or ask for one core"
            )
        hosts = Placement.held.spread(2)
        setting, text = site.launcher(cls.engine, across_nodes := hosts[0] != hosts[1])
        if not launching or (key := (text, alone)) in _descriptions:
            return
        command = [*mpi_launcher(site, hosts, cls.engine), *cls.program(site), cls.version_option]
        for _ in range(2):  # SLURM may be too busy to start a step.
            if answers := len(re.findall(cls.version_pattern, said := output_of(command, across_nodes))):
                break
        if answers != len(re.findall(cls.version_pattern, alone)):
            fault = "starts separate copies of" if answers else f"fails ({_gist(said)}) to start"
            raise InputError(
                f"`{text}` {fault} {cls.engine}. Set env.{cls.engine}.{setting.split('.')[-1]} in "
                "fw_config/my_fworker.yaml to a launcher for the MPI that it was built with"
            )
        _descriptions[key] = said

    @classmethod
    def version(cls, site: Site) -> str:
        """The version that the program reports."""
        return str(re.findall(cls.version_pattern, cls.describe(site))[0]).strip()


_descriptions: dict[object, str] = {}


def forget_versions() -> None:
    """Have each engine's program started again when its version is next wanted, to see that it still can be."""
    _descriptions.clear()


def output_of(command: Sequence[str], across_nodes: bool = False) -> str:
    """All that a short command prints, or why it could not be run."""
    environment = for_child(across_nodes=across_nodes)
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, env=environment, timeout=120, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return (done.stdout + done.stderr).decode(errors="replace")


def _gist(said: str) -> str:
    """MPI libraries give the cause first, and then much else."""
    return repr(textwrap.shorten(re.sub(r"-{5,}", " ", said), 300))


def structure_hash(atoms: Atoms) -> str:
    """A digest of species, positions, cell and periodicity, to 1e-5 Å."""
    # The odd offset keeps round coordinates away from the steps, where the last bit would decide.
    lengths = [(each * 1e5 + 0.4142) // 1 for each in (atoms.positions, atoms.cell.array)]
    parts = [each.astype("<i8").tobytes() for each in (atoms.numbers, atoms.pbc, *lengths)]
    return hashlib.sha256(b"".join(parts)).hexdigest()
