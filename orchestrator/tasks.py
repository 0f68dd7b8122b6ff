"""The Firetasks. MongoDB stores their import paths, so they never move or change name."""

from __future__ import annotations

import traceback
from typing import Any

from fireworks import FiretaskBase, FWAction, explicit_serialize

from orchestrator.errors import InputError, InterruptionError, WorkError, is_full_disk
from orchestrator.lifecycle import campaign_file, control, gates, recovery
from orchestrator.steps import plan as planning
from orchestrator.steps import reduce as reduction
from orchestrator.steps import simulate as simulation
from orchestrator.steps import train as training
from orchestrator.steps.worker import Worker
from orchestrator.store.base import DatabaseError
from orchestrator.store.documents import CampaignDocument


@explicit_serialize
class Simulate(FiretaskBase):
    """Runs `spec.jobs`. A job's failure is recorded in `jobs`; the Firework still completes."""

    def run_task(self, fw_spec: dict[str, Any]) -> FWAction:
        """Run the jobs that no one else has."""
        worker = Worker.current()
        with worker.holding(fw_spec["fw_id"], fw_spec["campaign_name"]):
            return FWAction(stored_data={"jobs": simulation.simulate(worker, fw_spec)})


class _Step(FiretaskBase):
    """A step of a campaign. It does nothing unless it is the one that the campaign has open."""

    def work(self, worker: Worker, campaign: CampaignDocument) -> dict[str, Any]:
        """Do the step, and return the changes to the campaign."""
        raise NotImplementedError

    def run_task(self, fw_spec: dict[str, Any]) -> FWAction:
        """Do the step, and open the next."""
        worker = Worker.current()
        with worker.holding(fw_spec["fw_id"], fw_spec["campaign_name"]):
            return self.take(worker, fw_spec["fw_id"])

    def take(self, worker: Worker, fw_id: int) -> FWAction:
        """A machine's failure runs the step again. Any other fails the campaign, with its message."""
        store = worker.store
        if (campaign := store.campaigns.with_step(fw_id)) is None:
            return FWAction()
        try:
            worker.wait_for_room()
            changes = {**self.work(worker, campaign), "losses": 0}
        except Exception as error:
            if is_full_disk(error) or isinstance(error, InterruptionError | DatabaseError):
                planned = isinstance(error, InterruptionError) and error.planned
                recovery.release_step(store, worker.site, fw_id, None if planned else str(error))
                return FWAction()
            said = str(error) if isinstance(error, InputError | WorkError) else traceback.format_exc(limit=-4)
            changes = {"state": "failed", "message": f"{type(self).__name__} failed: {said}"}
        if store.campaigns.close_step(fw_id, changes) and changes.get("state") == "failed":
            store.queue.withdraw(campaign["_id"])
        gates.advance(store, campaign["_id"])
        return FWAction(stored_data={"hosts": list(worker.hosts), "message": changes.get("message", "")})


@explicit_serialize
class Plan(_Step):
    """Adds a round's jobs. As the seed Firework of a campaign file, it first creates the campaign."""

    def run_task(self, fw_spec: dict[str, Any]) -> FWAction:
        """A seed has `kind` and `parameters` in its spec, and no `campaign_name`."""
        if "campaign_name" in fw_spec:
            return super().run_task(fw_spec)
        worker, fw_id = Worker.current(), getattr(self, "fw_id", None)
        if fw_id is None:
            raise InputError("a campaign file needs `_add_launchpad_and_fw_id: true` in its spec")
        store, root = worker.store, worker.workspace.root
        with worker.holding(fw_id, None):
            try:
                kind, study = campaign_file.from_spec(fw_spec, "the campaign file", [root, root / "workflows"])
                campaign = control.register(store, kind, study, control.fingerprint(study, worker.site))
            except DatabaseError:
                raise
            except Exception as error:
                store.queue.refuse(fw_id, str(error))
                raise
            if campaign["phase"] in ("plan", "enqueue") and not campaign["step"]:
                store.campaigns.update(campaign, {"step": {"name": "Plan", "fw_id": fw_id}})
            return self.take(worker, fw_id)

    def work(self, worker: Worker, campaign: CampaignDocument) -> dict[str, Any]:
        """See planning.plan."""
        return planning.plan(worker.workspace, worker.store, campaign)


@explicit_serialize
class Reduce(_Step):
    """Turns a shard of finished jobs into features."""

    def work(self, worker: Worker, campaign: CampaignDocument) -> dict[str, Any]:
        """See reduction.reduce."""
        return reduction.reduce(worker, campaign)


@explicit_serialize
class Train(_Step):
    """Trains the campaign's models once nothing is outstanding."""

    def work(self, worker: Worker, campaign: CampaignDocument) -> dict[str, Any]:
        """See training.train."""
        return training.train(worker, campaign)


@explicit_serialize
class Report(_Step):
    """Writes the report, and ends the campaign."""

    def work(self, worker: Worker, campaign: CampaignDocument) -> dict[str, Any]:
        """See report.write."""
        from orchestrator.results import report

        report.write(worker.workspace, worker.store, {**campaign, "state": "completed"})
        return {"state": "completed"}
