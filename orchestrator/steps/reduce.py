"""The Reduce step: turn a shard of finished jobs into features, on MPI ranks."""

import time
from collections.abc import Sequence

from orchestrator.lifecycle import removal, transitions
from orchestrator.lifecycle.bundles import enqueue
from orchestrator.lifecycle.code import Loaded
from orchestrator.lifecycle.gates import MAX_SHARD
from orchestrator.steps import chains
from orchestrator.steps.analysis import Analyser, Finding
from orchestrator.steps.worker import Worker
from orchestrator.store.documents import CampaignDocument
from orchestrator.store.values import scalars

_REST_FACTOR = 30
"""An early Reduce waits this many times the length of the last, so that they take 3% of a core."""


def reduce(worker: Worker, campaign: CampaignDocument, loaded: Loaded) -> None:
    """It also asks `then` of the jobs whose workers have not."""
    store, name, started = worker.store, campaign["_id"], time.time()
    # One that keeps losing its machine may be too long for an allocation, or too large for its memory.
    jobs = store.members.marked(name, "features", limit=max(1, MAX_SHARD >> campaign["losses"]))
    if any(job["member"][name]["revision"] not in (None, campaign["revision"]) for job in jobs):
        if transitions.is_current(store, campaign):
            store.members.drop(name, campaign["revision"])
        jobs = []
    if campaign["chained"]:
        unfollowed = [job for job in jobs if f"{name}:then" in job["marks"] and job["member"][name]["revision"]]
        failed = chains.follow(worker, campaign, loaded, unfollowed, on_ranks=loaded.campaign.features_on_ranks)
        _record(worker, campaign, loaded, failed)
        failed_ids = {finding.job["_id"] for finding in failed}
        jobs = [job for job in jobs if job["_id"] not in failed_ids]
    for findings in Analyser(worker, campaign, loaded, "features").find(jobs, loaded.campaign.features_on_ranks):
        _record(worker, campaign, loaded, findings)
        if not campaign["parameters"]["keep_trajectories"]:
            removal.drop_trajectories(worker.workspace, store, name, [finding.job["_id"] for finding in findings])
    transitions.finish_reduce(store, campaign, _REST_FACTOR * (time.time() - started))


def _was_purged(worker: Worker, campaign: CampaignDocument, finding: Finding) -> bool:
    """Files that go between a run and its first analysis are the machine's loss, and the run is still asked for."""
    job = finding.job
    is_fresh = (
        job["provenance"]["source"] == "run" and not job["reduced"] and job["finished_at"] >= campaign["started_at"]
    )
    return finding.mark == "gone" and is_fresh and job["losses"] + 1 < worker.site.max_attempts


def _record(worker: Worker, campaign: CampaignDocument, loaded: Loaded, findings: Sequence[Finding]) -> None:
    store, name = worker.store, campaign["_id"]
    if purged := [finding.job for finding in findings if _was_purged(worker, campaign, finding)]:
        store.members.rerun(purged, lost=True)
        enqueue(store, campaign, purged)
        findings = [finding for finding in findings if not _was_purged(worker, campaign, finding)]
    for finding in findings:
        member = finding.job["member"][name]
        member.pop("failure", None)
        if finding.failure:
            member["failure"] = finding.failure
        for place, use in enumerate(member["uses"]):
            use.pop("features", None)
            use.pop("scalars", None)
            if not finding.failure:
                entry = finding.entries[place]
                use["features"], use["scalars"] = (
                    entry.key,
                    scalars(entry.values, use["inputs"], finding.job["result"], loaded.campaign.inputs_lead),
                )
    if not store.members.record(name, [(each.job, ["features", "then"], each.mark) for each in findings]):
        jobs = store.jobs.find([finding.job["_id"] for finding in findings], f"member.{name}")
        uses = {job["_id"]: job["member"][name]["uses"] if name in job["member"] else [] for job in jobs}
        store.features.retag(
            name, {key: [use["features"] for use in own if "features" in use] for key, own in uses.items()}
        )
