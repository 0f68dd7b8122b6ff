"""The Plan step: store a round's jobs, and queue what has yet to run. It is safe to repeat after a crash."""

from collections.abc import Iterable
from itertools import batched

from orchestrator.campaign import Job
from orchestrator.dataset import Dataset
from orchestrator.errors import DecisionError, InterruptionError
from orchestrator.host.stored import StoredFiles
from orchestrator.lifecycle import bundles, definition, transitions
from orchestrator.lifecycle.code import Loaded
from orchestrator.lifecycle.enrolment import BATCH, Enrolment
from orchestrator.models import Model
from orchestrator.results.folder import publish
from orchestrator.steps.step import changed_jobs
from orchestrator.steps.worker import Worker
from orchestrator.store import Store
from orchestrator.store.adapter.tickets import HELD
from orchestrator.store.documents import CampaignDocument, Use


def plan(worker: Worker, campaign: CampaignDocument, loaded: Loaded) -> None:
    """In the phase `enqueue` the jobs are stored already."""
    store, name, revision = worker.store, campaign["_id"], campaign["revision"]
    planned = campaign["planned"]
    publish(worker.workspace, store, campaign)
    if campaign["phase"] == "plan" and campaign["round"]:
        if not _add_round(worker, campaign, loaded):
            transitions.finish_rounds(store, campaign)
            return
    elif campaign["phase"] == "plan":
        if campaign["carry"]:
            store.members.carry(name, campaign["carry"], revision)
        else:
            planned = _add(worker, campaign, loaded, loaded.campaign.jobs())
        if revision > 1:
            store.members.carry(name, None, None)  # The ingested runs.
    if revision > 1:
        store.members.drop(name, revision)
    if campaign["phase"] == "plan":
        transitions.note_planned(store, campaign, planned)
    store.queue.withdraw(name, before=campaign["step"]["fw_id"] if campaign["step"] else 0)
    held = store.queue.of_jobs(name, *HELD)
    waiting = (job for job in store.jobs.waiting(name) if job["_id"] not in held)
    for batch in batched(waiting, bundles.batch_size(campaign)):
        _check_still_wanted(store, campaign)
        bundles.enqueue(store, campaign, batch)
    transitions.finish_plan(store, campaign)


def _add_round(worker: Worker, campaign: CampaignDocument, loaded: Loaded) -> bool:
    store = worker.store
    models = [Model.from_document(each) for each in store.models.current(campaign)]
    data = Dataset(worker.workspace, store, {**campaign, "round": campaign["round"] - 1}, code=loaded)
    if jobs := list(loaded.campaign.next_jobs(data, models)):
        if not definition.is_as_planned(store, campaign, loaded):
            raise DecisionError(changed_jobs(campaign))
        _add(worker, campaign, loaded, jobs)
    return store.members.has_round(campaign["_id"], campaign["revision"], campaign["round"])


def _add(worker: Worker, campaign: CampaignDocument, loaded: Loaded, jobs: Iterable[Job]) -> str:
    store, files = worker.store, StoredFiles(worker.workspace)
    enrolment, listed = Enrolment(store, campaign, loaded, files), definition.Listed(jobs, files)
    for batch in batched(enumerate(listed), BATCH):
        _check_still_wanted(store, campaign)
        uses = [Use(role=job.role, round=campaign["round"], order=f"{n:07d}", inputs=job.inputs) for n, job in batch]
        enrolment.add(uses)
    _check_still_wanted(store, campaign)
    return listed.digest()


def _check_still_wanted(store: Store, campaign: CampaignDocument) -> None:
    if not transitions.is_current(store, campaign):
        # No reader takes a late Plan's jobs for the campaign's, but users' own queries would.
        latest = store.campaigns.find(campaign["_id"])
        if latest is None or latest["phase"] != "plan" or latest["round"]:
            store.members.drop(campaign["_id"], (latest or campaign)["revision"] + (latest is None))
        raise InterruptionError("the campaign was changed or cancelled", planned=True)
