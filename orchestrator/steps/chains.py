"""Adding the jobs that follow from finished ones."""

import traceback
from collections.abc import Sequence

from orchestrator.errors import DecisionError, InputError, InterruptionError
from orchestrator.host.stored import StoredFiles
from orchestrator.lifecycle import definition, transitions
from orchestrator.lifecycle.bundles import enqueue
from orchestrator.lifecycle.code import Loaded
from orchestrator.lifecycle.enrolment import Enrolment
from orchestrator.steps.analysis import Analyser, Finding
from orchestrator.steps.step import changed_jobs
from orchestrator.steps.worker import Worker
from orchestrator.store.base import DatabaseError
from orchestrator.store.documents import CampaignDocument, Failure, JobDocument, Use
from orchestrator.store.values import decode

MAX_DEPTH = 1000
PRIORITY = 1
"""A chain goes on before another starts."""


def follow(
    worker: Worker, campaign: CampaignDocument, loaded: Loaded, jobs: Sequence[JobDocument], on_ranks: bool
) -> list[Finding]:
    """Ask `then` of each job, and queue its children. Returns the findings that failed, which are not recorded."""
    store, name, failed = worker.store, campaign["_id"], []
    enrolment = Enrolment(store, campaign, loaded, StoredFiles(worker.workspace))
    for findings in Analyser(worker, campaign, loaded, "then").find(jobs, on_ranks):
        answered = [finding for finding in findings if not finding.failure]
        if any(finding.job["member"][name].get("followed", finding.job["attempt"]) != finding.job["attempt"]
               for finding in answered):  # fmt: skip
            _plan_afresh(worker, campaign, loaded)
        try:
            children = enrolment.add([child for finding in answered for child in _children(finding, name)])
        except Exception:  # One parent's children must not keep the others' from starting.
            children = [job for finding in answered for job in _enrol(enrolment, finding, name)]
        states = {job["_id"]: job["state"] for job in store.jobs.find([job["_id"] for job in children], "state")}
        enqueue(
            store, campaign, {job["_id"]: job for job in children if states[job["_id"]] == "waiting"}.values(), PRIORITY
        )
        followed = [finding.job for finding in findings if not finding.failure]
        for job in followed:
            job["member"][name]["followed"] = job["attempt"]
        store.members.record(name, [(job, ["then"], None) for job in followed])
        failed += [finding for finding in findings if finding.failure]
    return failed


def _children(finding: Finding, name: str) -> list[Use]:
    children: list[Use] = []
    for place, parent in enumerate(finding.job["member"][name]["uses"]):
        for index, job in enumerate(decode(finding.entries[place].values)["jobs"]):
            if parent["order"].count(".") >= MAX_DEPTH:
                raise InputError(f"the chain is longer than the limit of {MAX_DEPTH} jobs")
            use = Use(
                role=job["role"], round=parent["round"], order=f"{parent['order']}.{index:07d}", inputs=job["inputs"]
            )
            use["parents"] = [finding.job["_id"]]
            children.append(use)
    return children


def _enrol(enrolment: Enrolment, finding: Finding, name: str) -> list[JobDocument]:
    try:
        return enrolment.add(_children(finding, name))
    except InterruptionError, DatabaseError:
        raise
    except Exception as error:
        said = str(error) if isinstance(error, InputError) else traceback.format_exc(limit=-2)
        finding.failure = Failure(cause="the jobs that follow it cannot be made", message=said[-2000:])
        return []


def _plan_afresh(worker: Worker, campaign: CampaignDocument, loaded: Loaded) -> None:
    """A job has run again, so its old children, and theirs, must leave the campaign."""
    store = worker.store
    if definition.check(loaded) != campaign["planned"] or not definition.is_as_planned(store, campaign, loaded):
        raise DecisionError(changed_jobs(campaign))
    if (latest := store.campaigns.find(campaign["_id"])) and latest["revision"] == campaign["revision"]:
        transitions.revise(store, latest, {}, same_jobs=False)
    raise InterruptionError("the campaign is planned afresh", planned=True)
