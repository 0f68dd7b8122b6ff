"""The CPU that an empty job costs, beside Parsl and executorlib.

Each side is a whole run with one worker, from its first import to the end of its last process. Ours starts in a new
workspace, and includes MongoDB, Plan, Reduce on MPI, Train and the report.
"""

import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import HEXWORKS, Row, hexworks, scratch

PEERS_BIN = Path(sys.prefix, "peers", "bin")
PEERS = {
    "parsl": "Parsl, tuned, keeping no result",
    "parsl-checkpoints": "Parsl, tuned, with checkpoints",
    "executorlib": "executorlib with its cache",
}
# As a subreaper (prctl 36) it inherits the processes that outlive their parents, so it waits for all and counts all.
_MEASURE = """
import contextlib, ctypes, os, subprocess, sys
assert ctypes.CDLL(None).prctl(36, 1, 0, 0, 0) == 0
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
with contextlib.suppress(ChildProcessError):
    while True:
        os.wait()
print(sum(os.times()[2:4]))
"""


def cpu_seconds(side: str, tasks: int) -> float:
    """Of all the processes of one run."""
    with scratch() as folder:
        command = [PEERS_BIN / "python", str(Path(__file__).with_name("peer_tasks.py")), side, str(tasks), "1"]
        if side == "ours":
            hexworks(folder, "init", ".")
            run = f'"$0" run workflows/selftest.yaml --workers 1 --set jobs={tasks} --set seconds=0'
            command = ["sh", "-c", f'{run}; status=$?; "$0" db stop; exit $status', HEXWORKS]
        # Parsl starts programs by name.
        path = {} if side == "ours" else {"PATH": f"{PEERS_BIN}{os.pathsep}{os.environ['PATH']}"}
        measuring = [sys.executable, "-S", "-c", _MEASURE, *command]
        return float(subprocess.check_output(measuring, cwd=folder, env=os.environ | path))


def run(quick: bool) -> Iterator[Row]:
    """20,000 tasks: once, or the median of three turns. The note leaves out what a run of 20 tasks costs."""
    tasks, sides = 20_000, ["ours", *PEERS]
    turns = [{side: cpu_seconds(side, tasks) for side in sides} for _ in range(1 if quick else 3)]
    print(*turns, sep="\n")
    whole = {side: 1e3 * statistics.median(turn[side] for turn in turns) / tasks for side in sides}
    further = {side: whole[side] - 1e3 * cpu_seconds(side, 20) / tasks for side in sides}
    for peer, name in PEERS.items():
        note = f"without start-up, {further[peer]:.2f} and {further['ours']:.2f}"
        yield Row("An empty job, all processes", "ms of CPU", name, whole[peer], whole["ours"], note)
