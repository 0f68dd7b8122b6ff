"""The Simulate step: run a Firework's bundle of jobs."""

import contextlib
import time
from collections.abc import Mapping
from typing import Any

from orchestrator.errors import DecisionError, InputError, InterruptionError
from orchestrator.host.process import stop_at_checkpoint, stop_now
from orchestrator.host.slurm import TIME_MARGIN
from orchestrator.lifecycle import code, control, definition, gates, transitions
from orchestrator.steps import attempt, chains
from orchestrator.steps.claims import Claims
from orchestrator.steps.worker import Worker
from orchestrator.store.documents import CampaignDocument, JobDocument

_gate_checked: dict[str, float] = {}


def simulate(worker: Worker, spec: Mapping[str, Any]) -> list[JobDocument]:
    """Run the Firework's jobs, and return those that have ended. Raises InputError if this machine cannot."""
    store, name = worker.store, spec["campaign_name"]
    if not worker.is_first_launch:
        _obey_rerun(worker, spec)
    if spec["engine"] not in worker.proven:
        worker.check_fit()
    ranks = worker.take_place(spec)
    current, claims = worker.running_campaign(name), Claims(worker, spec, ranks)
    with code.at_home(current["kind"] if current else "", worker.workspace.root):
        _run_all(worker, spec, claims, ranks)
    ended = claims.ended
    for campaign in {name, *(each for job in ended.values() for each in job["campaigns"])}:
        # The last job must always open the gate. An early Reduce can wait a second.
        if time.monotonic() - _gate_checked.get(campaign, 0) > 1 or not store.jobs.any_outstanding(campaign):
            _gate_checked[campaign] = time.monotonic()
            gates.advance(store, campaign)
    if others := [job_id for job_id in claims.listed if job_id not in ended]:
        found = store.jobs.find(others, "state", "failure", "folder")
        ended |= {job["_id"]: job for job in found if job["state"] in ("done", "failed")}
    if len(ended) < len(claims.listed):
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


def _run_all(worker: Worker, spec: Mapping[str, Any], claims: Claims, ranks: int) -> None:
    """Until the jobs run out, or something says to stop. After an error, the Firework keeps its jobs for next time."""
    name, last_start = spec["campaign_name"], worker.deadline - TIME_MARGIN * spec["checkpoint_seconds"] / ranks
    try:
        while not (stop_now.is_set() or stop_at_checkpoint.is_set()) and (job := claims.next()) and claims.campaign:
            campaign = claims.campaign
            with claims.timing(job):
                outcome = attempt.run(worker, campaign, job, ranks)
            has_failed = outcome["state"] == "failed"
            claims.finish(job, outcome, at_once=has_failed or campaign["chained"])
            if (ended := claims.ended.get(job["_id"])) and has_failed:
                gates.pause_if_many_fail(worker.store, name, ended, ended["failure"]["cause"])
                worker.running_campaign(name, afresh=True)
            elif ended and campaign["chained"]:
                with claims.timing():
                    _follow(worker, campaign, ended)
            if time.time() > last_start:
                break
    except InterruptionError:
        pass
    except DecisionError as question:
        _pause(worker, name, claims.campaign["revision"] if claims.campaign else 0, str(question))
    finally:
        claims.close()
    claims.hand_on()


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
