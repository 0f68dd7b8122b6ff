"""Which step a campaign may take next.

A gated step is not in the launchpad until its gate opens, so no worker can start it early. Anyone
may call `advance` at any time: it looks only at the present state, and opens a step once.
"""

import time

from orchestrator.lifecycle import budget, notices, transitions
from orchestrator.store import Store
from orchestrator.store.documents import CampaignDocument, JobDocument, StepName

MAX_SHARD = 5000
STEP_PRIORITY = 10
FAILURES_BEFORE_PAUSE = 5
_CHANCE_OF_FALSE_PAUSE = 0.01


def advance(store: Store, name: str) -> None:
    """Open the campaign's next step if one is due, pause it at its limit, or tell the user that it has stopped."""
    campaign = store.campaigns.find(name)
    if campaign and campaign["state"] == "completed" and store.members.count(name, "features", limit=1):
        # Another campaign has finished a job that this one had to do without, unless a late Plan has added it.
        store.members.drop(name, campaign["revision"])
        if store.members.count(name, "features", limit=1):
            campaign = transitions.resume(store, campaign)
    if campaign and campaign["state"] != "running":
        return notices.tell(store, campaign)
    if (
        not campaign
        or budget.pause_if_exhausted(store, campaign)
        or campaign["step"]
        or not (due := _due(store, campaign))
    ):
        return
    step, useful_ranks = due
    (fw_id,) = store.queue.new_ids(1)
    if transitions.open_step(store, campaign, step, fw_id):
        spec: dict[str, object] = {"useful_ranks": useful_ranks}
        stored = campaign["parameters"].get("resources", {}).get(step.lower(), {})
        if asked := {key: value for key, value in stored.items() if value is not None}:
            spec["resources"] = asked
        store.queue.add(name, step, {fw_id: spec}, STEP_PRIORITY)


def _due(store: Store, campaign: CampaignDocument) -> tuple[StepName, int] | None:
    name = campaign["_id"]
    if campaign["phase"] != "simulate":
        return ("Report" if campaign["phase"] == "report" else "Plan"), 1
    # Asked in this order, a job that ends between the two questions is not missed.
    outstanding = store.jobs.any_outstanding(name)
    unreduced = store.members.count(name, "features", limit=MAX_SHARD)
    early = time.time() >= campaign["next_reduce"] and (
        unreduced >= campaign["parameters"]["shard"] or (campaign["chained"] and store.members.is_overdue(name))
    )
    if unreduced and (early or unreduced == MAX_SHARD or not outstanding):
        return "Reduce", max(1, unreduced // 2)
    return None if outstanding else ("Train", MAX_SHARD if campaign["parallel_training"] else 1)


def pause_if_many_fail(store: Store, name: str, job: JobDocument, cause: str) -> None:
    """Count a job that has failed, and pause the campaign if too many have in the same way with no success between."""
    while (campaign := store.campaigns.find(name)) and campaign["state"] == "running" and not job.get("retried"):
        streak = {"cause": cause, "done": store.jobs.count(name, "done"), "jobs": 1}
        if (last := campaign["streak"]) and (last["cause"], last["done"]) == (cause, streak["done"]):
            streak["jobs"] = last["jobs"] + 1
        if _is_too_long(store, campaign, streak["jobs"], streak["done"]):  # type: ignore[arg-type]
            reason = f"{streak['jobs']} jobs in a row failed in the same way ({cause})"
            if transitions.pause(store, campaign, f"{reason}. Mend the cause, then run `hexworks retry {name}`"):
                return
        elif transitions.note_failure(store, campaign, streak):
            return


def _is_too_long(store: Store, campaign: CampaignDocument, failed: int, done: int) -> bool:
    name = campaign["_id"]
    # Failures come sooner than results, so they must also outnumber the jobs that are still running.
    if failed < max(FAILURES_BEFORE_PAUSE, store.jobs.count(name, "running")):
        return False
    by_chance = done * campaign["parameters"]["max_failed_fraction"] ** failed
    return by_chance < _CHANCE_OF_FALSE_PAUSE and bool(store.jobs.count(name, "waiting", limit=1))
