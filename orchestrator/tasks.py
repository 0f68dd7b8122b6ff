"""The Firetasks. MongoDB stores their import paths, so they never move or change name."""

import sys
from pathlib import Path
from typing import Any, ClassVar, NoReturn

from fireworks import FiretaskBase, FWAction, explicit_serialize

from orchestrator.errors import InputError, WorkError
from orchestrator.lifecycle import campaign_file, control, definition, gates, transitions
from orchestrator.steps import plan, reduce, report, simulate, step, train
from orchestrator.steps.worker import Worker
from orchestrator.store.base import DatabaseError
from orchestrator.store.documents import StepName


def _fizzle(worker: Worker, fw_id: int, reason: str) -> NoReturn:
    """End the Firework as FIZZLED, for good."""
    worker.store.queue.note_failure(fw_id, reason)
    worker.ending = worker.ending or {}
    raise WorkError(reason)


@explicit_serialize
class Simulate(FiretaskBase):
    """Runs the jobs in `spec.jobs` that no one else has. It fizzles if one of them has failed."""

    def run_task(self, fw_spec: dict[str, Any]) -> FWAction:
        """The launch's folder is that of the job that failed, or else of the last."""
        worker, fw_id = Worker.current(), fw_spec["fw_id"]
        with worker.holding(fw_id, fw_spec["campaign_name"]):
            try:
                jobs = simulate.simulate(worker, fw_spec)
            except InputError as error:
                worker.ending = {"unfit": str(error)}
                raise
            folders = {job["_id"]: str(worker.workspace.root / job["folder"]) for job in jobs if job.get("folder")}  # type: ignore[operator]
            failed = [job for job in jobs if job["state"] == "failed"]
            leading = [folders[job["_id"]] for job in failed or jobs[-1:] if job["_id"] in folders]
            if leading and leading[0] != worker.launch_folder:
                worker.store.queue.lead_to(fw_id, Path(leading[0]))
            worker.ending = {"proven": fw_spec["engine"]} if fw_spec["engine"] in worker.proven else {}
            if failed:
                said = [f"job {job['_id']}: {job['failure']['cause']}: {job['failure']['message']}" for job in failed]
                _fizzle(worker, fw_id, "\n".join(said[:20]))
            return FWAction(stored_data={"jobs": {job["_id"]: job["state"] for job in jobs}, "folders": folders})


class _Step(FiretaskBase):
    """A step of a campaign. It does nothing unless it is the one that the campaign has open."""

    work: ClassVar[step.Work]

    def run_task(self, fw_spec: dict[str, Any]) -> FWAction:
        """Do the step, and open the next."""
        worker = Worker.current()
        with worker.holding(fw_spec["fw_id"], fw_spec["campaign_name"]):
            return self._take(worker, fw_spec["campaign_name"], fw_spec["fw_id"])

    def _take(self, worker: Worker, campaign: str, fw_id: int) -> FWAction:
        name: StepName = type(self).__name__  # type: ignore[assignment]
        if failure := step.take(worker, campaign, name, fw_id, type(self).work):
            _fizzle(worker, fw_id, failure)
        worker.ending = {}
        return FWAction(stored_data={"hosts": list(worker.hosts)})


@explicit_serialize
class Plan(_Step):
    """Adds a round's jobs. As the seed Firework of a campaign file, it first creates the campaign."""

    work = plan.plan

    def __init__(self, *arguments: Any, **options: Any) -> None:
        """FireWorks does not tell a task which file it came from, so under `lpad add` it notes the command's."""
        super().__init__(*arguments, **options)
        if Path(sys.argv[0]).name == "lpad" and "add" in sys.argv and "files" not in self:
            named = [Path(word).resolve() for word in sys.argv[sys.argv.index("add") + 1 :] if Path(word).exists()]
            self["files"] = [
                str(file) for path in named for file in (sorted(path.iterdir()) if path.is_dir() else [path])
            ]

    def run_task(self, fw_spec: dict[str, Any]) -> FWAction:
        """A seed has `kind` and `parameters` in its spec, and no `campaign_name`."""
        if "campaign_name" in fw_spec:
            return super().run_task(fw_spec)
        worker, fw_id = Worker.current(), getattr(self, "fw_id", None)
        if fw_id is None:
            raise InputError("a campaign file needs `_add_launchpad_and_fw_id: true` in its spec")
        store, root = worker.store, worker.workspace.root
        with worker.holding(fw_id, None):
            store.queue.rerun_state(fw_id)
            try:
                folders = [root, root / "workflows", *campaign_file.folder_of(fw_spec, self.get("files", ()))]
                loaded = campaign_file.from_spec(fw_spec, "the campaign file", worker.workspace, folders)
                campaign = control.register(store, loaded, definition.check(loaded))
            except DatabaseError:
                raise
            except Exception as error:
                _fizzle(
                    worker, fw_id, str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
                )
            is_due = campaign["state"] == "running" and campaign["phase"] in ("plan", "enqueue")
            if is_due and not campaign["step"] and transitions.open_step(store, campaign, "Plan", fw_id):
                return self._take(worker, campaign["_id"], fw_id)
            gates.advance(store, campaign["_id"])
            report.restore(worker.workspace, store, store.campaigns.get(campaign["_id"]))
            worker.ending = {}
            return FWAction()


@explicit_serialize
class Reduce(_Step):
    """Turns a shard of finished jobs into features."""

    work = reduce.reduce


@explicit_serialize
class Train(_Step):
    """Trains the campaign's models once nothing is outstanding."""

    work = train.train


@explicit_serialize
class Report(_Step):
    """Writes the models and the report, and ends the campaign."""

    work = report.report
