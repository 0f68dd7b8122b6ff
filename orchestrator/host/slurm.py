"""What we ask of SLURM."""

import math
import os
import re
import subprocess
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.errors import WorkError

TIME_MARGIN = 2.0
"""A job starts only if this many times its estimate is left."""
SBATCH_SECONDS = 300.0
"""Well over the two minutes for which sbatch itself tries a busy controller again."""
_PASSING = re.compile(
    r"Submit\w*Limit|SubmitJob|inactive or drain|temporarily|Unable to contact|timed out", re.IGNORECASE
)
_TIME = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?")


class RefusedError(WorkError):
    """sbatch did not take a script."""

    @property
    def is_passing(self) -> bool:
        """Whether it may take the same one later: a submit limit, a drained partition, or a busy controller."""
        return bool(_PASSING.search(str(self)))


def _run(*command: str) -> subprocess.CompletedProcess[str] | None:
    # A user's SQUEUE_STATES, SQUEUE_PARTITION or SLURM_CLUSTERS would hide jobs that are alive.
    hiding = ("SQUEUE_", "SINFO_", "SCANCEL_", "SLURM_CLUSTERS")
    environment = {key: value for key, value in os.environ.items() if not key.startswith(hiding)}
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=30, check=False, env=environment)
    except OSError, subprocess.SubprocessError:
        return None


def _ask(*command: str) -> list[str] | None:
    """The words that a SLURM command prints, or None if it fails. A failure is not an empty queue."""
    done = _run(*command)
    return done.stdout.split() if done and not done.returncode else None


def submit(script: str, *options: str, cwd: Path, environment: Mapping[str, str] | None = None) -> str:
    """Returns the job, as ID or as ID;CLUSTER, which is how the functions here name one. Raises RefusedError."""
    command = ["sbatch", "--parsable", *options]
    try:
        done = subprocess.run(
            command, input=script, capture_output=True, text=True, cwd=cwd, env=environment, timeout=SBATCH_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise RefusedError(f"sbatch timed out after {SBATCH_SECONDS:g} s") from None
    # A site's wrapper may print lines of its own.
    if done.returncode or not (jobs := re.findall(r"^\d+(?:;\S+)?$", done.stdout, re.MULTILINE)):
        raise RefusedError(" ".join((done.stderr or done.stdout).replace("sbatch: error:", "").split()))
    return str(jobs[-1])


def this_job() -> str | None:
    """The job that this process is in."""
    job, cluster = os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURM_CLUSTER_NAME")
    return job and (f"{job};{cluster}" if cluster else job)


_own_cluster: list[str] = []


def _elsewhere(cluster: str) -> str:
    """Empty for this machine's own cluster: `--clusters` needs an accounting database, which not every site has."""
    if cluster and not _own_cluster and "ClusterName" in (words := _ask("scontrol", "show", "config") or []):
        _own_cluster.append(words[words.index("ClusterName") + 2])
    return "" if cluster in _own_cluster else cluster


def _listed(cluster: str, *selection: str) -> dict[str, str] | None:
    """The state of each selected job that has not ended, by its id."""
    where = [f"--clusters={cluster}"] if _elsewhere(cluster) else []
    if (done := _run("squeue", "--noheader", "--all", "--format=%A:%T", *selection, *where)) is None:
        return None
    if done.returncode and "Invalid job id" not in done.stderr:
        return None
    return dict(re.findall(r"^(\d+):(\w+)", done.stdout, re.MULTILINE))


def own_jobs(name: str, known: Collection[str] = ()) -> dict[str, str] | None:
    """The state of each of this user's jobs of this name, here and on the clusters of the `known` jobs."""
    found: dict[str, str] = {}
    for cluster in {"", *(_elsewhere(job.partition(";")[2]) for job in known)}:
        if (listed := _listed(cluster, f"--name={name}", f"--user={os.getuid()}")) is None:
            return None
        spelt = {job.partition(";")[0]: job for job in known if _elsewhere(job.partition(";")[2]) == cluster}
        found |= {spelt.get(key, f"{key};{cluster}".rstrip(";")): state for key, state in listed.items()}
    return found


def states(jobs: Collection[str]) -> dict[str, str] | None:
    """The state of each of these jobs that has not ended, or None if SLURM does not answer.

    SLURM answers cheaply for one user or for one job. For a list of jobs, squeue would fetch the whole queue.
    """
    found, own = dict[str, str](), dict[str, dict[str, str] | None]()
    for job in jobs:
        key, _, cluster = job.partition(";")
        if cluster not in own:
            own[cluster] = _listed(cluster, f"--user={os.getuid()}") if len(jobs) > 1 else {}
        listed = own[cluster]
        if listed is None or (key not in listed and (listed := _listed(cluster, f"--jobs={key}")) is None):
            return None
        found |= {job: listed[key]} if key in listed else {}
    return found


def cancel(jobs: Collection[str]) -> None:
    """Take those of these jobs that are still pending out of the queue."""
    for key, _, cluster in (job.partition(";") for job in jobs):
        _run("scancel", "--state=PENDING", key, *([f"--clusters={cluster}"] if _elsewhere(cluster) else []))


def version() -> str | None:
    """Of the commands on this machine."""
    words = _ask("sbatch", "--version")
    return words[-1] if words else None


def partitions() -> list[str] | None:
    """The cluster's partitions."""
    return _ask("sinfo", "--noheader", "--all", "--format=%R")


def srun(node: str) -> list[str]:
    """The words that start one program on a node, with the use of all that this allocation has there."""
    sharing = ["--whole", "--mem=0", "--overlap", "--cpu-bind=none", "--mpi=none", "--export=ALL", "--unbuffered"]
    return ["srun", "--nodes=1", "--ntasks=1", f"--nodelist={node}", *sharing]


def seconds(text: str) -> float:
    """A time as SLURM reads it: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S. Zero, or anything else, is no limit."""
    if not (found := _TIME.fullmatch(text.strip())):
        return math.inf
    days, *parts = found.groups()
    numbers = [int(part) for part in parts if part]
    units = (3600, 60, 1) if days or len(numbers) == 3 else (60, 1)
    return 86_400 * int(days or 0) + sum(map(math.prod, zip(numbers, units, strict=False))) or math.inf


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
    cpus: dict[str, int] = field(default_factory=dict)
    """What SLURM has granted on each node. It counts hardware threads, and may give more than was asked for."""

    @classmethod
    def current(cls) -> Allocation | None:
        """None outside SLURM."""
        if not (job := os.environ.get("SLURM_JOB_ID")) or "SLURM_JOB_NODELIST" not in os.environ:
            return None
        nodes = _ask("scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"])
        if not nodes:
            raise WorkError("`scontrol show hostnames` failed, so the allocation's nodes are unknown")
        cores = cpus = dict(zip(nodes, cpus_per_node(os.environ["SLURM_JOB_CPUS_PER_NODE"]), strict=True))
        if tasks := os.environ.get("SLURM_NTASKS_PER_NODE"):
            asked = int(tasks) * int(os.environ.get("SLURM_CPUS_PER_TASK", "1"))
            cores = {node: min(count, asked) for node, count in cpus.items()}
        left = _ask("squeue", "--noheader", f"--jobs={job}", "--format=%L")
        deadline = float(os.environ.get("SLURM_JOB_END_TIME", "inf"))
        if left:  # A job that has overrun its limit has INVALID left.
            deadline = time.time() + (0 if left[0] in ("0:00", "INVALID") else seconds(left[0]))
        return cls(cores, os.environ.get("SLURMD_NODENAME"), deadline, cpus)

    def memory_gb(self, node: str, gpus: int) -> float:
        """What the job may use on a node. Without a word from SLURM, or with `--mem=0`, there is no limit."""
        counts = {"NODE": 1, "CPU": self.cpus[node], "GPU": gpus}
        limits = [count * int(os.environ.get(f"SLURM_MEM_PER_{unit}") or 0) for unit, count in counts.items()]
        return next(filter(None, limits), math.inf) / 1024

    def surplus(self) -> dict[str, int]:
        """The whole cores that a node has granted beyond those asked for, as one that is not shared does."""
        if not (larger := [node for node, count in self.cpus.items() if count > self.cores[node]]):
            return {}
        rows = _ask("sinfo", "--noheader", "--all", "--Node", f"--nodes={','.join(larger)}", "--format=%N,%c,%X,%Y")
        spare = {}
        for node, cpus, sockets, cores in (row.split(",") for row in rows or ()):
            spare[node] = self.cpus[node] * int(sockets) * int(cores) // int(cpus) - self.cores[node]
        return {node: count for node, count in spare.items() if count > 0}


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
        jobs = _listed(self.cluster or "", f"--user={self.uid}")
        return jobs is not None and jobs.get(self.id, "PENDING") == "PENDING"


def node_address() -> str | None:
    """The name or address by which the rest of the cluster reaches this compute node."""
    words = _ask("scontrol", "show", "node", os.environ["SLURMD_NODENAME"]) or []
    return next((word.removeprefix("NodeAddr=") for word in words if word.startswith("NodeAddr=")), None)
