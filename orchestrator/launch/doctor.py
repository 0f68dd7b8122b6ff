"""Checks that this machine can do the work, by doing a little of each kind."""

import os
import re
import shlex
import shutil
import socket
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from orchestrator.engines import scratch
from orchestrator.engines.calculation import Attempt, output_of
from orchestrator.errors import CalculationError, InputError, InterruptionError, WorkError
from orchestrator.host import mpi, slurm
from orchestrator.host.placement import Placement, gpus_here
from orchestrator.host.programs import program
from orchestrator.host.resources import Needs, Share, counted
from orchestrator.host.site import Site
from orchestrator.host.workspace import Workspace
from orchestrator.lifecycle import notices
from orchestrator.lifecycle.code import campaign_class, kinds
from orchestrator.store import Store
from orchestrator.store.address import Address
from orchestrator.validation import read_yaml

OLDEST_SLURM, OLDEST_OPEN_MPI = "21.08", "4.0"


def _database(workspace: Workspace) -> str:
    store = Store.open(workspace)
    return f"MongoDB {store.version()}, {'embedded' if Address.of(workspace).embedded else 'your own server'}"


def _disk(workspace: Workspace) -> str:
    free = shutil.disk_usage(workspace.runs).free / 1e9
    if free < workspace.site.min_free_gb or not os.access(workspace.runs, os.W_OK):
        raise WorkError(
            f"{workspace.runs} must be writable, with {workspace.site.min_free_gb:g} GB free; it has {free:.1f}"
        )
    return f"{free:.0f} GB free in {workspace.runs}"


def _scratch(workspace: Workspace) -> str:
    if not workspace.site.scratch:
        return "not set, so engines run in runs/"
    try:
        folder = scratch.root(workspace.site)
    except InputError:
        if slurm.this_job() or not shutil.which("sbatch"):
            raise
        return "not on this machine. To check a compute node, run `srun hexworks doctor`"
    return f"{shutil.disk_usage(folder).free / 1e9:.0f} GB free in {folder}"


def _notices(workspace: Workspace) -> str:
    notices.check(workspace)
    return "its program is installed" if workspace.site.on_campaign_end else "not set"


def _place(needs: Needs) -> Placement:
    """As much of a job's needs as this machine or allocation has."""
    allocation = slurm.Allocation.current() if needs.nodes > 1 else None
    if allocation and len(allocation.cores) > 1:
        return Placement(sorted(allocation.cores, key=lambda node: node != allocation.this_node)[: needs.nodes])
    return Placement.without_pilot(Needs(Share(needs.share.cores, min(needs.share.gpus, len(gpus_here())))))


def _engine(workspace: Workspace, kind: str) -> str:
    if (calculation := campaign_class(kind).trial()) is None:
        return "can be imported"
    site = workspace.site
    found = f"{calculation.engine} {calculation.version(site)}"
    potential, needs = calculation.potential_hash(site), site.needs(calculation.engine)
    (place := _place(needs)).hold()
    try:
        calculation.check_ranks(site, needs.cores, launching=len(place.hosts) > 1)
        with tempfile.TemporaryDirectory(dir=workspace.runs) as folder:
            calculation.run(Attempt(Path(folder, "trial"), site, len(place.hosts)))
    except (CalculationError, InterruptionError) as error:
        raise WorkError(
            f"{found} failed a trial ({error}). Check env.{calculation.engine} in fw_config/my_fworker.yaml"
        ) from None
    finally:
        Placement().hold()
    return f"{found} ran a trial on {counted(len(place.hosts), 'core')} with potential {potential[:12]}"


def _check_age(name: str, version: str, oldest: str, remedy: str) -> None:
    numbers = [[int(part) for part in re.findall(r"\d+", each)[:2]] for each in (version, oldest)]
    if numbers[0] < numbers[1]:
        raise InputError(f"this is {name} {version}, and the oldest that works is {oldest}. {remedy}")


def _open_mpi_versions(site: Site) -> set[str]:
    """Of the launchers that are Open MPI's own. Any other must prove itself in the trials."""
    versions = set()
    for key, text in {site.launcher(engine, across) for engine in (None, *site.engines) for across in (False, True)}:
        if Path(shlex.split(text)[0]).name.startswith(("mpirun", "mpiexec", "orterun")):
            remedy = f"Set env.{key} in fw_config/my_fworker.yaml"
            said = output_of([program(text, remedy)[0], "--version"])
            for version in re.findall(r"\((?:Open MPI|OpenRTE)\) (\S+)", said):
                _check_age("Open MPI", version, OLDEST_OPEN_MPI, remedy)
                versions.add(version)
    return versions


def _mpi(workspace: Workspace) -> str:
    versions = "".join(f"; Open MPI {each}" for each in sorted(_open_mpi_versions(workspace.site)))
    allocation = slurm.Allocation.current()
    hosts = list(allocation.cores) if allocation and len(allocation.cores) > 1 else [socket.gethostname()] * 2
    list(mpi.Launch(workspace, hosts, [abs, range(len(hosts))]).outcomes(len(hosts)))
    return f"{len(hosts)} ranks saw each other, on {', '.join(sorted(set(hosts)))}{versions}"


def _slurm(workspace: Workspace) -> str:
    if not shutil.which("sbatch"):
        return "not installed, so campaigns run here with `hexworks run`"
    if version := slurm.version():
        _check_age("SLURM", version, OLDEST_SLURM, "Use `hexworks run` inside a job on one node")
    if (partitions := slurm.partitions()) is None:
        return "installed, but it does not answer (try `sinfo`); `hexworks run` works without it"
    settings = read_yaml(workspace.config / "my_qadapter.yaml")
    queue = None if settings.get("clusters") else settings.get("queue")
    if queue and not set(str(queue).split(",")) <= set(partitions):
        raise InputError(
            f"there is no partition {queue}. Set `queue` in fw_config/my_qadapter.yaml "
            f"to one of {', '.join(partitions)}"
        )
    address = Address.of(workspace)
    local = address.embedded and address.listen == "127.0.0.1"
    advice = ". For other nodes to reach the database, set `listen` in launchpad.yaml" if local else ""
    return f"version {version}, partitions {', '.join(partitions)}{advice}"


def examine(workspace: Workspace) -> Iterator[tuple[str, bool, str]]:
    """Each check's name, whether it passed, and what it found or the remedy."""
    checks: dict[str, Callable[[Workspace], str]] = {"database": _database, "disk": _disk, "scratch": _scratch}
    checks["on_campaign_end"] = _notices
    checks |= {f"{kind} campaigns": partial(_engine, kind=kind) for kind in kinds()}
    for name, check in {**checks, "MPI": _mpi, "SLURM": _slurm}.items():
        try:
            yield name, True, check(workspace)
        except (InputError, WorkError, OSError) as error:
            yield name, False, str(error)
