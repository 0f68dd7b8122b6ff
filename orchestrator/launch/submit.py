"""The chain of allocations to which `hexworks submit` leaves a workspace's campaigns.

Its jobs share a name and depend on `singleton`, so SLURM runs them one at a time. Each queues its successors before it
does anything else, so the chain needs no process outside SLURM and survives the sudden end of any allocation.
"""

import contextlib
import json
import os
import shutil
from typing import Any

from orchestrator.errors import InputError, WorkError
from orchestrator.host import slurm
from orchestrator.host.files import PRIVATE, digest, write_atomically
from orchestrator.host.programs import program
from orchestrator.host.workspace import WORKSPACE_VARIABLE, Workspace
from orchestrator.lifecycle import notices
from orchestrator.results import status
from orchestrator.store import Store
from orchestrator.store.server import Server
from orchestrator.validation import read_yaml
lazy from orchestrator.qadapter import SlurmAdapter

AHEAD = 2
"""Jobs kept waiting, if the site allows. The second is for a successor that is killed before it queues its own."""
_OF_A_JOB = ("SLURM_", "SLURMD_", "PMI_", "PMIX_")
_OF_THE_SITE = {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_MPI_TYPE"}


def _waiting(jobs: dict[str, str] | None) -> list[str]:
    waiting = [job for job, state in (jobs or {}).items() if state == "PENDING"]
    return sorted(waiting, key=lambda job: int(job.partition(";")[0]))


def script(workspace: Workspace) -> str:
    """The site's script for a pilot, which also holds the database. Raises InputError if it could not run."""
    program("sbatch", "Without SLURM, use `hexworks run`")
    notices.check(workspace)
    os.environ[WORKSPACE_VARIABLE] = str(workspace.root)
    settings = read_yaml(path := workspace.config / "my_qadapter.yaml")
    launch = str(settings.get("rocket_launch")).strip()
    if not launch.startswith("hexworks pilot"):
        raise InputError(f"{path}: rocket_launch should start with `hexworks pilot`, which alone can hold the database")
    adapter = SlurmAdapter.from_dict({**settings, "rocket_launch": launch.replace("pilot", "pilot --submitted", 1)})
    if "pilot --submitted" not in (text := str(adapter.get_script_str(str(workspace.logs)))):
        raise InputError(f"{workspace.config / 'slurm_template.sh'} should end with `exec $${{rocket_launch}}`")
    return text


class Chain:
    """A workspace's jobs in SLURM's queue, and the notes that they leave for each other."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.folder = workspace, workspace.submission
        self.name = f"hexworks-db-{digest(str(workspace.root))[:8]}"

    def read(self, note: str) -> dict[str, Any]:
        """Empty if there is none."""
        with contextlib.suppress(FileNotFoundError):
            return dict(json.loads((self.folder / f"{note}.json").read_text()))
        return {}

    def write(self, note: str, **fields: Any) -> None:
        """Only its owner can read it."""
        write_atomically(self.folder / f"{note}.json", json.dumps(fields).encode(), PRIVATE)

    def leave_login_node(self) -> None:
        """Stop the keeper that would stay. From now on a command ends any server that it starts."""
        self.folder.mkdir(exist_ok=True)
        server = Server(self.workspace)
        if (holder := server.custody.holder()) and not (holder.is_lent or holder.job):
            server.stop()

    def return_to_login_node(self) -> None:
        """Undo `leave_login_node`, unless allocations are still to come."""
        if shutil.which("sbatch") and self.jobs() != {}:
            raise InputError(
                "the database is left to SLURM, and commands reach it there. To have it here, first cancel the "
                f"campaigns, or run `scancel --name {self.name}`"
            )
        shutil.rmtree(self.folder)

    def jobs(self) -> dict[str, str] | None:
        """The state of each, or None if SLURM does not answer."""
        return slurm.own_jobs(self.name, self.read("latest").values())

    def start(self, text: str) -> list[str]:
        """Queue allocations of this script, with the present environment. Returns the chain's jobs."""
        if self.read("order").get("script") not in (None, text):
            self.withdraw()
        # Successors get this, and not what SLURM, a prolog or `pre_rocket` gave to the job that queues them.
        environment = dict(os.environ)
        if "SLURM_JOB_ID" in environment:
            of_this_job = {key for key in environment if key.startswith(_OF_A_JOB)} - _OF_THE_SITE
            environment = {key: value for key, value in environment.items() if key not in of_this_job}
        self.write("order", script=text, environment=environment)
        self.write("progress")
        if (refusal := self.extend()) and not self.jobs():
            self.write("progress", reason=(reason := f"sbatch refused the script ({refusal})"))
            if refusal.is_passing:
                raise WorkError(f"{reason}. Run this command again when SLURM takes jobs")
            raise InputError(f"{reason}. Check fw_config/my_qadapter.yaml")
        return sorted(self.jobs() or {})

    def extend(self) -> slurm.RefusedError | None:
        """Keep AHEAD jobs waiting. Returns why there may be none."""
        order, jobs = self.read("order"), self.jobs()
        waiting = len(_waiting(jobs))
        # With `singleton`, a job too many does no harm, so a failed squeue is no reason to go without one.
        while order and waiting < (1 if jobs is None else AHEAD):
            options = [f"--job-name={self.name}", "--dependency=singleton", "--no-requeue"]
            try:
                job = slurm.submit(order["script"], *options, environment=order["environment"], cwd=self.workspace.logs)
            except slurm.RefusedError as error:
                return None if waiting else error
            self.write("latest", job=job)  # It says which cluster to ask.
            waiting += 1
        return None

    def withdraw(self) -> None:
        """Cancel the jobs that wait. One that stays in the queue finds nothing to do, and leaves."""
        slurm.cancel(_waiting(self.jobs())[::-1])  # The last first, so that none is left free to start.

    def end(self) -> dict[str, Any]:
        """Withdraw, and let no allocation queue another. Returns the order from which they did."""
        self.withdraw()
        order = self.read("order")
        (self.folder / "order.json").unlink(missing_ok=True)  # The user's environment may hold secrets.
        return order

    def end_if_done(self, store: Store) -> bool:
        """End the chain if no campaign is running. An allocation that has started then leaves by itself."""
        if status.has_work(store, None):
            return False
        order = self.end()
        # `submit` adds its campaign and then looks at the queue, so in this order one of the two sees the other.
        if not status.has_work(store, None):
            return True
        self.write("order", **(self.read("order") or order))
        self.extend()
        return False

    def obstacle(self, campaign: str) -> str | None:
        """Why no allocation is at work, for `status`."""
        server = Server(self.workspace)
        if server.mongod.answers() or not shutil.which("sbatch"):
            return None
        if (holder := server.custody.holder()) and not holder.job:
            return f"no allocation can start the database while it is kept on {holder}. {holder.remedy}"
        if (jobs := self.jobs()) is None:
            return "no allocation can be seen at work, and `squeue` does not answer"
        if "RUNNING" in jobs.values():
            return None
        if jobs:
            return f"waiting for SLURM to start the next allocation; see `squeue --name {self.name}`"
        reason = self.read("progress").get("reason") or f"see the slurm-*.out files in {self.workspace.logs}"
        return f"no allocation is queued: {reason}. `hexworks retry {campaign}` queues another"
