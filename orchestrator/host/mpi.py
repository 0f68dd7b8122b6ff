"""Runs the MPI program analysis.reduce. Workers never import mpi4py: it would break their mpirun."""

import contextlib
import pickle
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

from orchestrator.errors import InterruptionError, WorkError
from orchestrator.host.files import write_atomically
from orchestrator.host.placement import mpi_launcher
from orchestrator.host.process import Guarded, last_lines
from orchestrator.host.programs import PYTHON
from orchestrator.host.workspace import Workspace

PROGRAM = "analysis.reduce"
MAX_CRASHES_IN_A_ROW = 20
_START_SECONDS = 20
_PROBE_BYTES = 2**20
Outcome = tuple[int, Any, str | None]
"""An item's index, its value and its error."""


def run(
    workspace: Workspace,
    hosts: Sequence[str],
    function: Callable[[Any], Any],
    items: Sequence[Any],
    first: object = None,
) -> Iterator[Outcome]:
    """Apply `function` to each item, on one rank per entry of `hosts`. Each rank unpickles `first` before the rest.

    Outcomes come in no fixed order. An item that kills or hangs its rank is tried again on a rank of its
    own, and has an error if it does so again. The pickles that carry the items and their values live
    only in the workspace's private folder, and only until this ends.
    """
    left, suspects, crashes = list(range(len(items))), list[int](), 0
    while todo := suspects or left:
        ranks = hosts[: 1 if suspects else len(todo)]
        launch = Launch(workspace, ranks, [first, function, [items[index] for index in todo]])
        finished = set()
        try:
            for place, value, error in launch.outcomes(len(todo)):
                finished.add(todo[place])
                crashes = 0
                yield todo[place], value, error
        except WorkError as error:
            if len(set(ranks)) == 1:
                raise
            # A launcher that cannot cross nodes should cost some speed, not the weekend.
            print(f"{error}\nGoing on with the cores of {hosts[0]} alone.", file=sys.stderr)
            hosts = [host for host in hosts if host == hosts[0]]
        in_hand = [todo[place] for place in launch.in_hand]
        if suspects:
            crashes += len(in_hand)
            guilty = left if crashes >= MAX_CRASHES_IN_A_ROW else in_hand
            yield from ((index, None, launch.fault) for index in guilty if index not in finished)
            finished.update(guilty)
        left = [index for index in left if index not in finished]
        suspects = [index for index in suspects or in_hand if index not in finished]


class Launch:
    """One start of the program, on exactly these hosts."""

    def __init__(self, workspace: Workspace, hosts: Sequence[str], task: Sequence[object]) -> None:
        self._workspace, self._hosts, self._task = workspace, hosts, task
        self.in_hand: list[int] = []
        """If the program died or hung: the item that each rank was working on."""
        self.fault = ""
        """What became of it."""

    def outcomes(self, count: int) -> Iterator[Outcome]:
        """Those that the ranks got to. A launch in which no item was at fault raises WorkError or InterruptionError."""
        site, hosts = self._workspace.site, self._hosts
        with tempfile.TemporaryDirectory(
            prefix="mpi-", dir=self._workspace.private, ignore_cleanup_errors=True
        ) as name:
            folder = Path(name)
            (folder / "task").write_bytes(pickle.dumps(self._task))
            launcher = [*mpi_launcher(site, hosts), *PYTHON, "-m", PROGRAM]
            status = self._wait([*launcher, name, str(len(hosts)), str(site.stall_seconds / 4)], folder)
            said = last_lines(folder / ("error" if (folder / "error").exists() else "output"), 12)
            if "No space left" in said:
                raise InterruptionError("the disk is full", planned=False)
            if not (folder / "done").exists():
                # On a full disk a rank cannot even say why it died. This raises then, so that no item takes the blame.
                write_atomically(folder / "probe", bytes(_PROBE_BYTES))
            for rank in (rank for rank in range(len(hosts)) if (folder / f"rank-{rank}").exists()):
                if (unfinished := rank + len(hosts) * (yield from _read(folder / f"rank-{rank}"))) < count:
                    self.in_hand.append(unfinished)
            self.fault = f"its MPI rank died (exit status {status}), perhaps for want of memory: {said}"
            if status is None:
                self.fault = f"its MPI rank did nothing for env.stall_seconds ({site.stall_seconds:g} s)"
            if self.in_hand or (folder / "done").exists():
                return
            if status in (None, -9, 137):
                raise InterruptionError("the MPI program hung or was killed", planned=False)
            raise WorkError(
                f"`{' '.join(launcher)}` failed (exit status {status}). Check the MPI launchers "
                f"in fw_config/my_fworker.yaml. It said:\n{said}"
            )

    def _wait(self, command: Sequence[str], folder: Path) -> int | None:
        """The exit status, or None if it had to be ended because nothing moved."""
        # Within a node, not probing for network hardware saves most of MPI's start-up time.
        one_node = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,sm", "UCX_MEM_EVENTS": "no"}
        local = one_node if len(set(self._hosts)) == 1 else {}
        with (
            (folder / "output").open("wb") as output,
            contextlib.closing(Guarded(command, folder, output, local, across_nodes=not local)) as ranks,
        ):
            seen, moved, looked = list[int](), time.monotonic(), time.monotonic()
            while (status := ranks.poll()) is None:
                time.sleep(0.01)
                if (now := time.monotonic()) - looked > 0.5:
                    sizes, looked = sorted(path.stat().st_size for path in folder.glob("*-*")), now
                    if sizes != seen:
                        seen, moved = sizes, now
                    elif now - moved > max(self._workspace.site.stall_seconds, 0 if seen else _START_SECONDS):
                        return None
            return status


def _read(path: Path) -> Generator[Outcome, None, int]:
    """Returns how many there were. The last may be cut off."""
    count = 0
    with path.open("rb") as file:
        while True:
            try:
                outcome = pickle.load(file)
            except EOFError, pickle.UnpicklingError:
                return count
            yield outcome
            count += 1
