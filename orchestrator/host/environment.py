"""The environment of the programs that a worker starts."""

import os
import re
import tempfile
from collections.abc import Mapping

from orchestrator.host.placement import Placement
from orchestrator.host.programs import search_path

ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
_OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    # Otherwise Open MPI 4 starts a daemon beside each program that runs without a launcher.
    "OMPI_MCA_ess_singleton_isolated": "1",
}
_ON_THIS_NODE = {
    **dict.fromkeys(["OMPI_MCA_ras", "OMPI_MCA_plm", "PRTE_MCA_ras", "PRTE_MCA_plm"], "^slurm"),
    **dict.fromkeys(["HYDRA_BOOTSTRAP", "I_MPI_HYDRA_BOOTSTRAP"], "fork"),
}
"""The job has its place already, so mpirun must not ask SLURM for nodes: Open MPI 4 and 5, MPICH, and Intel MPI."""
_OF_THE_STEP = re.compile(
    r"SLURM_(STEP|SRUN_|CPU_BIND|PMIX_(?!DIRECT|TMPDIR|TIMEOUT)|NTASKS).*|PMI_(FD|RANK|SIZE|JOBID)|PMIX_(?!MCA_|INSTALL).*"
    r"|SLURM_(PROCID|LOCALID|NODEID|GTIDS|NPROCS|NNODES|DISTRIBUTION|HINT|EXACT|TRES_PER_TASK)|(SLURM|SRUN)_CPUS_PER_TASK"
)
"""What SLURM says of the step or batch script that this process is in. An MPI library that saw it would take its
program for a task of that step, and an srun would ask for a step of the same shape."""


def outside_step() -> dict[str, str]:
    """This process's own, as if it were in no step of its allocation."""
    inherited = {key: value for key, value in os.environ.items() if not _OF_THE_STEP.fullmatch(key)}
    if inherited.get("SLURM_MPI_TYPE") == "none":
        del inherited["SLURM_MPI_TYPE"]
    if cpus := inherited.get("SLURM_JOB_CPUS_PER_NODE"):
        inherited["SLURM_TASKS_PER_NODE"] = cpus  # Where mpirun looks for the allocation's slots.
    return {**inherited, **ONE_THREAD, "PATH": search_path()}


def for_child(defaults: Mapping[str, str] | None = None, across_nodes: bool = False) -> dict[str, str]:
    """For an engine or an MPI launcher. `defaults` give way to the user's own settings."""
    placing = {} if across_nodes else {**_ON_THIS_NODE}
    if hosts := Placement.held.hosts:
        placing |= {"HEXWORKS_CORES": str(len(hosts)), "HEXWORKS_HOSTS": ",".join(hosts)}
    # Runs of Open MPI 4 share one folder, and one that ends may remove it under one that starts.
    own = {"OMPI_MCA_orte_top_session_dir": f"{tempfile.gettempdir()}/ompi.hexworks.{os.getuid()}.{os.getpid()}"}
    return {**_OPEN_MPI, **own, **(defaults or {}), **outside_step(), **placing}
