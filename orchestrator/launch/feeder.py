"""Keeps SLURM's queue supplied with pilots until the campaigns end."""

from __future__ import annotations

import math
import os
import time
import warnings
from collections.abc import Callable

from orchestrator.errors import InputError, WorkError
from orchestrator.host import slurm
from orchestrator.host.programs import program
from orchestrator.host.workspace import Workspace
from orchestrator.launch import fireworks_tools
from orchestrator.lifecycle import recovery
from orchestrator.results import status
from orchestrator.results.estimate import too_long
from orchestrator.store import Store
from orchestrator.store.adapter.tickets import Wanted
from orchestrator.validation import read_yaml

MAX_FRUITLESS = 3


def _check_walltime(workspace: Workspace, store: Store, name: str | None) -> None:
    for campaign in (each["_id"] for each in store.campaigns.all(running=True) if name in (None, each["_id"])):
        job = store.jobs.longest_wait(campaign)
        if job and (reason := too_long(workspace, job["engine"], job["checkpoint_seconds"])):
            raise InputError(f"{campaign} cannot finish, because {reason}")


def feed(workspace: Workspace, store: Store, name: str | None, allocations: int, tick: Callable[[], None]) -> None:
    """Keep up to `allocations` pilots queued or running, and no more than the ready work can fill."""
    program("sbatch", "Without SLURM, use `hexworks run`")
    os.environ.update(fireworks_tools.environment(workspace))  # FireWorks reads its settings when it is imported.
    from fireworks import FWorker, LaunchPad
    from fireworks.queue.queue_launcher import launch_rocket_to_queue

    from orchestrator.qadapter import SlurmAdapter

    warnings.filterwarnings("ignore", category=FutureWarning, module="fireworks")
    adapter = SlurmAdapter.from_dict(read_yaml(workspace.config / "my_qadapter.yaml"))
    launchpad = LaunchPad.from_file(str(workspace.private / "my_launchpad.yaml"))
    cores = int(adapter.get("nodes") or 1) * int(adapter.get("ntasks_per_node") or 1)
    wanted, site = Wanted(workspace.fworker), workspace.site
    launches, submitted, faults = -1, set[str](), 0
    while status.has_work(store, name):
        recovery.sweep(store, site)
        if launches != (launches := store.queue.launches_so_far()):
            submitted.clear()
        if (live := slurm.live_jobs(adapter["job_name"])) is not None:
            if len(submitted - live) >= MAX_FRUITLESS:
                raise WorkError(
                    f"{MAX_FRUITLESS} allocations ended without starting anything. See the slurm-*.out "
                    f"files in {workspace.logs}; is `walltime` long enough for one job?"
                )
            ready = store.queue.count_ready(wanted, allocations * cores)
            if ready and not live:
                _check_walltime(workspace, store, name)
            for _ in range(math.ceil(ready / cores) - len(live)):
                job = launch_rocket_to_queue(
                    launchpad, FWorker.from_dict(workspace.fworker), adapter, str(workspace.logs), strm_lvl="ERROR"
                )
                faults = faults + 1 if job is False else 0
                submitted.update([str(job)] if job else [])
        # A controller that is down also refuses, but then squeue fails too and nothing is submitted.
        if faults >= MAX_FRUITLESS:
            raise WorkError("sbatch keeps refusing the script. Check fw_config/my_qadapter.yaml and the message above")
        tick()
        time.sleep(site.lost_after_seconds / recovery.SWEEPS_PER_TIMEOUT)
