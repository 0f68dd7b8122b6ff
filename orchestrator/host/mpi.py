"""Runs the MPI program analysis.reduce. Workers never import mpi4py: it would break their mpirun."""

from __future__ import annotations

import pickle
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from orchestrator.errors import InterruptionError, WorkError
from orchestrator.host.process import Guarded, last_lines, mpi_launcher
from orchestrator.host.programs import PYTHON
from orchestrator.host.workspace import Workspace

PROGRAM = "analysis.reduce"


def run(
    workspace: Workspace, hosts: Sequence[str], function: Callable[[Any], Any], items: Sequence[Any]
) -> Iterator[tuple[int, Any, str | None]]:
    """Apply `function` to each item, on one rank per entry of `hosts`.

    Yields each item's index, its value and its error, in no fixed order. The pickles that carry
    them live only in the workspace's private folder, and only until this ends.
    """
    hosts = hosts[: max(1, len(items))]
    try:
        yield from run_strictly(workspace, hosts, function, items)
    except WorkError as error:
        if len(set(hosts)) == 1:
            raise
        # A launcher that cannot cross nodes should cost some speed, not the weekend.
        print(f"{error}\nGoing on with the cores of {hosts[0]} alone.", file=sys.stderr)
        yield from run_strictly(workspace, [host for host in hosts if host == hosts[0]], function, items)


def run_strictly(
    workspace: Workspace, hosts: Sequence[str], function: Callable[[Any], Any], items: Sequence[Any]
) -> Iterator[tuple[int, Any, str | None]]:
    """As `run`, but on exactly these hosts. A failed launch raises WorkError before anything is yielded."""
    with tempfile.TemporaryDirectory(prefix="mpi-", dir=workspace.private, ignore_cleanup_errors=True) as name:
        folder = Path(name)
        with (folder / "task").open("wb") as file:
            pickle.dump((function, items), file)
        command = [*mpi_launcher(workspace.site, hosts), *PYTHON, "-m", PROGRAM, name, str(len(hosts))]
        # Within a node, not probing for network hardware saves most of MPI's start-up time.
        local = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,sm"} if len(set(hosts)) == 1 else {}
        with (folder / "output").open("wb") as output:
            status = Guarded(command, folder, output, local).finish()
        if status in (-signal.SIGKILL, 128 + signal.SIGKILL):
            raise InterruptionError("an MPI rank was killed", planned=False)
        if status or not (folder / "done").exists():
            said = last_lines(folder / ("error" if (folder / "error").exists() else "output"), 12)
            if "No space left" in said:
                raise InterruptionError("the disk is full", planned=False)
            raise WorkError(
                f"`{' '.join(command[:-2])}` failed (exit status {status}). Check the MPI launchers "
                f"in fw_config/my_fworker.yaml. It said:\n{said}"
            )
        for rank in range(len(hosts)):
            with (folder / f"rank-{rank}").open("rb") as file:
                while file.peek(1):
                    yield pickle.load(file)
