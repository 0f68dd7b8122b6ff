"""Checks that this machine can do the work, by doing a little of each kind."""

from __future__ import annotations

import os
import shutil
import socket
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from orchestrator.engines.calculation import Attempt
from orchestrator.errors import CalculationError, InputError, InterruptionError, WorkError
from orchestrator.host import mpi, slurm
from orchestrator.host.workspace import Workspace
from orchestrator.lifecycle.code import campaign_class, kinds
from orchestrator.store import Store
from orchestrator.store.address import Address
from orchestrator.validation import read_yaml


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


def _engine(workspace: Workspace, kind: str) -> str:
    if (calculation := campaign_class(kind).trial()) is None:
        return "can be imported"
    site = workspace.site
    found = f"{calculation.engine} {calculation.version(site)}"
    potential = calculation.potential_hash(site)
    with tempfile.TemporaryDirectory(dir=workspace.runs) as folder:
        try:
            calculation.run(Attempt(Path(folder, "trial"), site, site.ranks(calculation.engine)))
        except (CalculationError, InterruptionError) as error:
            raise WorkError(
                f"{found} failed a trial ({error}). Check env.{calculation.engine} in fw_config/my_fworker.yaml"
            ) from None
    return f"{found} ran a trial with potential {potential[:12]}"


def _mpi(workspace: Workspace) -> str:
    allocation = slurm.Allocation.current()
    hosts = list(allocation.cores) if allocation and len(allocation.cores) > 1 else [socket.gethostname()] * 2
    list(mpi.Launch(workspace, hosts, [abs, range(len(hosts))]).outcomes(len(hosts)))
    return f"{len(hosts)} ranks saw each other, on {', '.join(sorted(set(hosts)))}"


def _slurm(workspace: Workspace) -> str:
    if not shutil.which("sbatch"):
        return "not installed, so campaigns run here with `hexworks run`"
    if (partitions := slurm.partitions()) is None:
        return "installed, but it does not answer (try `sinfo`); `hexworks run` works without it"
    queue = read_yaml(workspace.config / "my_qadapter.yaml").get("queue")
    if queue and not set(str(queue).split(",")) <= set(partitions):
        raise InputError(
            f"there is no partition {queue}. Set `queue` in fw_config/my_qadapter.yaml "
            f"to one of {', '.join(partitions)}"
        )
    address = Address.of(workspace)
    local = address.embedded and address.listen == "127.0.0.1"
    advice = ". For other nodes to reach the database, set `listen` in launchpad.yaml" if local else ""
    return f"partitions {', '.join(partitions)}{advice}"


def examine(workspace: Workspace) -> Iterator[tuple[str, bool, str]]:
    """Each check's name, whether it passed, and what it found or the remedy."""
    checks: dict[str, Callable[[Workspace], str]] = {"database": _database, "disk": _disk}
    checks |= {f"{kind} campaigns": partial(_engine, kind=kind) for kind in kinds()}
    for name, check in {**checks, "MPI": _mpi, "SLURM": _slurm}.items():
        try:
            yield name, True, check(workspace)
        except (InputError, WorkError, OSError) as error:
            yield name, False, str(error)
