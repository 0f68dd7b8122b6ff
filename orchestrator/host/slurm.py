"""What we ask of SLURM."""

from __future__ import annotations

import math
import os
import re
import subprocess
import time
from dataclasses import dataclass

from orchestrator.errors import WorkError

TIME_MARGIN = 2.0
"""A job starts only if this many times its estimate is left."""


def _ask(*command: str) -> list[str] | None:
    """The words that a SLURM command prints, or None if it fails. A failure is not an empty queue."""
    # A user's SQUEUE_STATES or SQUEUE_PARTITION would hide jobs that are alive.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("SQUEUE_")}
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True, env=environment)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.split()


def live_jobs(name: str | None = None) -> set[str] | None:
    """The ids of the jobs that are pending or running: everyone's, or this user's with a given name."""
    own = [f"--name={name}", f"--user={os.getuid()}"] if name else []
    ids = _ask("squeue", "--noheader", "--all", "--format=%A", *own)
    return None if ids is None else set(ids)


def partitions() -> list[str] | None:
    """The cluster's partitions."""
    return _ask("sinfo", "--noheader", "--all", "--format=%R")


def srun(node: str) -> list[str]:
    """The words that start one program on a node, with the use of all that this allocation has there."""
    sharing = ["--whole", "--mem=0", "--overlap", "--cpu-bind=none", "--mpi=none", "--export=ALL", "--unbuffered"]
    return ["srun", "--nodes=1", "--ntasks=1", f"--nodelist={node}", *sharing]


def seconds(text: str) -> float:
    """A time as SLURM writes it: minutes, or [days-][hours:]minutes:seconds. Anything else is no limit."""
    if text.isdigit():
        return 60 * int(text)
    if not (found := re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", text)):
        return math.inf
    return sum(int(part or 0) * unit for part, unit in zip(found.groups(), (86_400, 3600, 60, 1), strict=True))


def cpus_per_node(text: str) -> list[int]:
    """Expand $SLURM_JOB_CPUS_PER_NODE, such as "72(x2),36"."""
    return [int(cpus) for cpus, times in re.findall(r"(\d+)(?:\(x(\d+)\))?", text) for _ in range(int(times or 1))]


@dataclass(frozen=True)
class Allocation:
    """The SLURM job that this process is in."""

    cores: dict[str, int]
    """By node."""
    this_node: str | None
    deadline: float
    """Unix time."""

    @classmethod
    def current(cls) -> Allocation | None:
        """None outside SLURM. SLURM counts hardware threads as CPUs, so tasks per node come first."""
        if not (job := os.environ.get("SLURM_JOB_ID")) or "SLURM_JOB_NODELIST" not in os.environ:
            return None
        nodes = _ask("scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"])
        if not nodes:
            raise WorkError("`scontrol show hostnames` failed, so the allocation's nodes are unknown")
        cpus = cpus_per_node(os.environ["SLURM_JOB_CPUS_PER_NODE"])
        if tasks := os.environ.get("SLURM_NTASKS_PER_NODE"):
            cpus = [min(each, int(tasks) * int(os.environ.get("SLURM_CPUS_PER_TASK", "1"))) for each in cpus]
        left = _ask("squeue", "--noheader", f"--jobs={job}", "--format=%L")
        deadline = time.time() + seconds(left[0]) if left else float(os.environ.get("SLURM_JOB_END_TIME", "inf"))
        return cls(dict(zip(nodes, cpus, strict=True)), os.environ.get("SLURMD_NODENAME"), deadline)


@dataclass(frozen=True)
class Run:
    """One run of a SLURM job. A job that is requeued runs again under the same id."""

    id: str
    restarts: int
    cluster: str | None
    uid: int

    @classmethod
    def current(cls) -> Run | None:
        """The one that this process is part of. The shell of `salloc` has a job's id, but outlives the job."""
        if not {"SLURM_JOB_ID", "SLURMD_NODENAME"} <= os.environ.keys():
            return None
        restarts = int(os.environ.get("SLURM_RESTART_COUNT", "0"))
        return cls(os.environ["SLURM_JOB_ID"], restarts, os.environ.get("SLURM_CLUSTER_NAME"), os.getuid())

    def has_ended(self) -> bool:
        """Whether SLURM says so. A job that is completing or suspended still has its processes."""
        if (here := Run.current()) and (here.id, here.cluster) == (self.id, self.cluster):
            return here.restarts > self.restarts
        # Clusters that share a file system do not share a queue.
        is_ours = f" ClusterName = {self.cluster} " in " ".join(["", *(_ask("scontrol", "show", "config") or []), ""])
        where = [f"--clusters={self.cluster}"] if self.cluster and not is_ours else []
        jobs = _ask("squeue", "--noheader", "--all", f"--user={self.uid}", "--format=%A:%T", *where)
        return jobs is not None and all(job == f"{self.id}:PENDING" for job in jobs if job.startswith(f"{self.id}:"))


def node_address() -> str | None:
    """The name or address by which the rest of the cluster reaches this compute node."""
    words = _ask("scontrol", "show", "node", os.environ["SLURMD_NODENAME"]) or []
    return next((word.removeprefix("NodeAddr=") for word in words if word.startswith("NodeAddr=")), None)
