"""The Simulate step: run a Firework's bundle of jobs."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping
from typing import Any

from orchestrator.errors import DecisionError, InputError, InterruptionError
from orchestrator.host.process import stop_at_checkpoint, stop_now
from orchestrator.host.slurm import TIME_MARGIN
from orchestrator.lifecycle import code, control, definition, enrolment, gates, transitions
from orchestrator.steps import attempt, chains
from orchestrator.steps.worker import Worker
from orchestrator.store.base import token
from orchestrator.store.documents import CampaignDocument, JobDocument

_gate_checked: dict[str, float] = {}


def simulate(worker: Worker, spec: Mapping[str, Any]) -> list[JobDocument]:
    """Run the Firework's jobs, and return those that have ended. Raises InputError if this machine cannot."""
    store, name = worker.store, spec["campaign_name"]
    if not worker.is_first_launch:
        _obey_rerun(worker, spec)
    if spec["engine"] not in worker.proven:
        worker.check_fit()
    ended: dict[str, JobDocument] = {}
    current = worker.running_campaign(name)
    with code.at_home(current["kind"] if current else "", worker.workspace.root):
        handled = _run_all(worker, spec, ended)
    if (rest := spec["jobs"][len(handled) :]) and worker.running_campaign(name, afresh=True):
        same = {key: spec[key] for key in ("engine", "checkpoint_seconds")}
        enrolment.hand_on(store, name, [{**same, "jobs": rest}], priority=1)
    for campaign in {name, *(each for job in ended.values() for each in job["campaigns"])}:
        # The last job must always open the gate. An early Reduce can wait a second.
        if time.monotonic() - _gate_checked.get(campaign, 0) > 1 or not store.jobs.any_outstanding(campaign):
            _gate_checked[campaign] = time.monotonic()
            gates.advance(store, campaign)
    if others := [job_id for job_id in handled if job_id not in ended]:
        found = store.jobs.find(others, "state", "failure", "folder")
        ended |= {job["_id"]: job for job in found if job["state"] in ("done", "failed")}
    if len(ended) < len(spec["jobs"]):
        store.queue.keep_jobs(spec["fw_id"], list(ended))
    return list(ended.values())


def _obey_rerun(worker: Worker, spec: Mapping[str, Any]) -> None:
    """`lpad rerun_fws` of a fizzled Firework runs its failed jobs again, and of a completed one all of its jobs."""
    store, name = worker.store, spec["campaign_name"]
    if state := store.queue.rerun_state(spec["fw_id"]):
        jobs = [job for job in store.jobs.find(spec["jobs"]) if name in job["campaigns"]]
        control.rerun(
            store, name, [job for job in jobs if state == "COMPLETED" or job["state"] == "failed"], queue=False
        )
        worker.running_campaign(name, afresh=True)


def _run_all(worker: Worker, spec: Mapping[str, Any], ended: dict[str, JobDocument]) -> list[str]:
    """Returns the ids of the jobs that need no other Firework, which are the first of the bundle."""
    store, name, ids = worker.store, spec["campaign_name"], list(spec["jobs"])
    ranks, flushed = len(worker.hosts) or worker.site.ranks(spec["engine"]), time.monotonic()
    for index, job_id in enumerate(ids):
        late = time.time() + TIME_MARGIN * spec["checkpoint_seconds"] / ranks > worker.deadline
        if stop_now.is_set() or stop_at_checkpoint.is_set() or (late and index):
            return ids[:index]
        try:
            worker.wait_for_room()
            campaign, job = _claim(worker, name, job_id, spec["fw_id"], ranks)
            if campaign is None:
                return ids[:index]
            # Very short jobs share a journaled write. If a crash comes before it, recovery runs them again.
            due = job_id == ids[-1] or campaign["chained"] or time.monotonic() - flushed > attempt.UNJOURNALED_SECONDS
            flushed = time.monotonic() if due else flushed
            job = job and attempt.run(worker, campaign, job, ranks, due)
        except InterruptionError:
            return ids[:index]
        except DecisionError as question:
            _pause(worker, name, campaign["revision"] if campaign else 0, str(question))
            return ids[:index]
        if job:
            ended[job_id] = job
            if job["state"] == "failed":
                gates.pause_if_many_fail(store, name, job, job["failure"]["cause"])
                worker.running_campaign(name, afresh=True)
            elif campaign["chained"]:
                _follow(worker, campaign, job)
    return ids


def _claim(
    worker: Worker, name: str, job_id: str, fw_id: int, ranks: int
) -> tuple[CampaignDocument | None, JobDocument | None]:
    start = {"attempt": token(), "worker": worker.document["_id"], "fw_id": fw_id, "provenance.ranks": ranks}
    tried = None
    for afresh in (False, True):
        if (campaign := worker.running_campaign(name, afresh)) and campaign["revision"] != tried:
            tried = campaign["revision"]
            if job := worker.store.jobs.claim(job_id, name, tried, start):
                return campaign, job
    return campaign, None


def _pause(worker: Worker, name: str, revision: int, reason: str) -> None:
    """Unless the campaign has been added again meanwhile, which is the answer."""
    while (campaign := worker.running_campaign(name, afresh=True)) and campaign["revision"] == revision:
        transitions.pause(worker.store, campaign, reason)


def _follow(worker: Worker, campaign: CampaignDocument, job: JobDocument) -> None:
    """Start the job's children now. Whatever stands in the way is left to Reduce, which reports it."""
    with contextlib.suppress(InputError, InterruptionError, DecisionError, OSError):
        code.notice_edits()
        loaded = definition.load(worker.workspace, campaign, afresh=False)
        if not definition.has_other_jobs_code(campaign["code"], loaded.code):
            chains.follow(worker, campaign, loaded, [job], on_ranks=False)
