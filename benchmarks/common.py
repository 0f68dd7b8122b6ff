"""What the benchmarks share."""

import contextlib
import logging
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from fireworks import LaunchPad

from orchestrator.host.workspace import Workspace
from orchestrator.store import Store, database
from orchestrator.store.server import Server

HEXWORKS = str(Path(sys.executable).with_name("hexworks"))


@dataclass(frozen=True)
class Row:
    """One comparison, measured side by side. Lower is better."""

    what: str
    unit: str
    peer_name: str
    peer: float
    ours: float
    note: str = ""

    def __str__(self) -> str:
        figures = f"{self.peer:.4g} | {self.ours:.4g} | {self.peer / self.ours:.2f}"
        return f"| {self.what} ({self.unit}) | {self.peer_name} | {figures} | {self.note} |"


@dataclass
class Cost:
    """Seconds on the clock, and of CPU in this process and its finished children."""

    wall: float = 0.0
    cpu: float = 0.0
    megabytes: float = 0.0
    """The peak of a command's largest process."""

    def __str__(self) -> str:
        return f"{self.wall:.2f} s, {self.megabytes:.0f} MB"


def _cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


@contextlib.contextmanager
def timed() -> Iterator[Cost]:
    """Measure the block."""
    cost, wall, cpu = Cost(), time.perf_counter(), _cpu_seconds()
    yield cost
    cost.wall, cost.cpu = time.perf_counter() - wall, _cpu_seconds() - cpu


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    """A folder that is deleted afterwards."""
    with tempfile.TemporaryDirectory(prefix="hexworks-bench-") as folder:
        yield Path(folder)


# A child inherits its parent's peak memory, so a small process in between does the measuring.
_MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - started, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
"""


def measured(folder: Path, *command: object, **variables: str) -> Cost:
    """Run a command as a whole process."""
    words = [sys.executable, "-S", "-c", _MEASURE, *map(str, command)]
    return Cost(*map(float, subprocess.check_output(words, cwd=folder, env=os.environ | variables).split()))


def hexworks(folder: Path, *arguments: object) -> Cost:
    """`measured`, for one of our commands."""
    return measured(folder, HEXWORKS, *arguments)


def sets(**parameters: object) -> list[str]:
    """--set options."""
    return [word for key, value in parameters.items() for word in ("--set", f"{key}={value}")]


@contextlib.contextmanager
def workspace() -> Iterator[tuple[Workspace, Store]]:
    """A new workspace with its database running."""
    with scratch() as folder:
        hexworks(folder, "init", ".")
        made = Workspace(folder)
        try:
            yield made, (store := Store.open(made))
            store.close()
        finally:
            Server(made).stop()


def stock_launchpad(place: Workspace, name: str) -> LaunchPad:
    """An empty launchpad of that name, on the workspace's server."""
    launchpad = LaunchPad(**database.stock_launchpad(name, database.connection(place)[1]))
    logging.disable(logging.INFO)
    launchpad.reset("", require_password=False)
    return launchpad


def write_dump(path: Path, frames: np.ndarray, cell: np.ndarray, repeats: int = 1) -> None:
    """A text dump of the frames, `repeats` times over."""
    box = f"ITEM: BOX BOUNDS pp pp pp\n0 {cell[0]}\n0 {cell[1]}\n-10 10\nITEM: ATOMS id type x y z\n"
    bodies = ["".join(f"{i} 1 {x:g} {y:g} {z:g}\n" for i, (x, y, z) in enumerate(each.tolist(), 1)) for each in frames]
    with path.open("w") as file:
        for step, body in enumerate(bodies * repeats):
            file.write(f"ITEM: TIMESTEP\n{50 * step}\nITEM: NUMBER OF ATOMS\n{frames.shape[1]}\n{box}{body}")
