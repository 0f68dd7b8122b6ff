"""Keeps SLURM's queue supplied with pilots until the campaigns end."""

import math
import os
import sys
import time
from collections.abc import Callable

from orchestrator.errors import InputError, WorkError
from orchestrator.host import slurm
from orchestrator.host.programs import program
from orchestrator.host.workspace import Workspace
from orchestrator.launch import fireworks_tools
from orchestrator.lifecycle import recovery
from orchestrator.results import status
from orchestrator.results.estimate import gpus_asked, too_large, too_long
from orchestrator.store import Store
from orchestrator.store.adapter.tickets import Wanted
from orchestrator.validation import read_yaml
lazy from orchestrator.qadapter import SlurmAdapter

MAX_FRUITLESS = 3


class Feeder:
    """Keeps up to `allocations` pilots queued or running, and no more than the ready work can fill."""

    def __init__(self, workspace: Workspace, store: Store, name: str | None, allocations: int) -> None:
        program("sbatch", "Without SLURM, use `hexworks run`")
        os.environ.update(fireworks_tools.environment(workspace))  # FireWorks reads its settings when it is imported.
        self.workspace, self.store, self.name, self.allocations = workspace, store, name, allocations
        self.adapter = SlurmAdapter.from_dict(read_yaml(workspace.config / "my_qadapter.yaml"))
        self.live: set[str] | None = None
        """As SLURM last listed them, with those submitted since. None while nothing can be submitted."""
        self._submitted: set[str] = set()
        self._fruitless: set[str] = set()
        """Those that have been submitted since the work last moved."""
        self._progress: object = None
        self._listed_at, self._refusals, self._said = -math.inf, 0, ""

    def run(self, tick: Callable[[], None]) -> None:
        """Until the campaigns end."""
        site = self.workspace.site
        while status.has_work(self.store, self.name):
            recovery.sweep(self.store, site)
            if wanted := self._wanted():
                # Sites mind frequent calls of squeue. An old list only errs towards submitting too little.
                if time.monotonic() - self._listed_at > site.lost_after_seconds:
                    self._list()
                while self.live is not None and len(self.live) < wanted:
                    self._submit(self.live)
            tick()
            time.sleep(site.lost_after_seconds / recovery.SWEEPS_PER_TIMEOUT)

    def _wanted(self) -> int:
        """The allocations that the ready work would fill."""
        nodes, cores = int(self.adapter.get("nodes") or 1), int(self.adapter.get("ntasks_per_node") or 1)
        allocations = 0.0
        for kind, count in self.store.queue.ready_kinds(Wanted(self.workspace.fworker)).items():
            needs = self.workspace.site.needs(kind.engine, kind.resources)
            if self.name in (None, kind.campaign) and (reason := too_large(self.workspace, kind.label, needs)):
                raise InputError(f"{kind.campaign} cannot finish, because {reason}")
            per_node = max(1, cores // needs.share.cores)
            if needs.share.gpus:
                per_node = max(1, min(per_node, (gpus_asked(self.adapter) or needs.share.gpus) // needs.share.gpus))
            allocations += count / max(1, per_node * nodes // needs.nodes)
        return min(self.allocations, math.ceil(allocations))

    def _campaigns(self) -> list[str]:
        return [each["_id"] for each in self.store.campaigns.all(running=True) if self.name in (None, each["_id"])]

    def _list(self) -> None:
        self._listed_at, listed = time.monotonic(), slurm.own_jobs(self.adapter["job_name"], self._submitted)
        self.live = None if listed is None else set(listed)
        if self.live is None or not self._fruitless - self.live:
            return
        if self._progress != (progress := self._how_far()):
            self._progress, self._fruitless = progress, self._fruitless & self.live
        elif len(self._fruitless - self.live) >= MAX_FRUITLESS:
            raise WorkError(
                f"{MAX_FRUITLESS} allocations ended without starting anything. The slurm-*.out files in "
                f"{self.workspace.logs} say why"
            )

    def _how_far(self) -> object:
        """Changes with any work, but not when a pilot takes a job and finds that it cannot run it."""
        campaigns = self.store.campaigns.all(running=True)
        running = {job["attempt"] for job in self.store.jobs.running()}
        return running, [(each["version"], self.store.jobs.totals(each["_id"])) for each in campaigns]

    def _submit(self, live: set[str]) -> None:
        for campaign in () if live else self._campaigns():
            if not (job := self.store.jobs.longest_wait(campaign)):
                continue
            cores = self.workspace.site.needs(job["engine"], job.get("resources")).cores
            if reason := too_long(self.workspace, job["engine"], job["checkpoint_seconds"], cores):
                raise InputError(f"{campaign} cannot finish, because {reason}")
        self._progress, logs = self._progress or self._how_far(), self.workspace.logs
        try:
            # On the command line, the name wins over $SBATCH_JOB_NAME.
            job_id = slurm.submit(self.adapter.get_script_str(logs), f"--job-name={self.adapter['job_name']}", cwd=logs)
        except slurm.RefusedError as error:
            return self._bear(error, has_jobs=bool(live))
        self._refusals = 0
        for jobs in (live, self._submitted, self._fruitless):
            jobs.add(job_id)
        if len(self._submitted) == 1 and ";" in job_id:  # That cluster may have jobs from an earlier `feed`.
            self._list()

    def _bear(self, refusal: slurm.RefusedError, has_jobs: bool) -> None:
        """A script that SLURM has taken before is not at fault."""
        self.live = None
        self._refusals = 0 if has_jobs or refusal.is_passing else self._refusals + 1
        if self._refusals >= MAX_FRUITLESS:
            raise WorkError(f"sbatch keeps refusing the script ({refusal}). Check fw_config/my_qadapter.yaml")
        if self._said != str(refusal):
            self._said = str(refusal)
            print(f"SLURM takes no further allocation for now, and will be asked again: {refusal}", file=sys.stderr)
