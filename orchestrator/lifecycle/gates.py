"""Which step a campaign may take next.

A gated step is not in the launchpad until its gate opens, so no worker can start it early. Anyone
may call `advance` at any time: it looks only at the present state, and opens a step once.
"""

from __future__ import annotations

import time
from typing import Any

from orchestrator.store import Store
from orchestrator.store.documents import CampaignDocument, StepName

MAX_SHARD = 5000
STEP_PRIORITY = 10
FAILURES_BEFORE_PAUSE = 5


def advance(store: Store, name: str) -> None:
    """Open the campaign's next step, if one is due."""
    campaign = store.campaigns.get(name)
    if campaign["state"] != "running" or campaign["step"] or not (due := _due(store, campaign)):
        return
    step, useful_ranks = due
    (fw_id,) = store.queue.new_ids(1)
    if store.campaigns.update(campaign, {"step": {"name": step, "fw_id": fw_id}}):
        store.queue.add(name, step, {fw_id: {"_priority": STEP_PRIORITY, "useful_ranks": useful_ranks}})


def _due(store: Store, campaign: CampaignDocument) -> tuple[StepName, int] | None:
    if campaign["phase"] != "simulate":
        return ("Report" if campaign["phase"] == "report" else "Plan"), 1
    # Asked in this order, a job that ends between the two questions is not missed.
    outstanding = store.jobs.any_outstanding(campaign["_id"])
    unreduced = store.jobs.count_unreduced(campaign["_id"], MAX_SHARD)
    early = unreduced >= campaign["parameters"]["shard"] and time.time() >= campaign["next_reduce"]
    if unreduced and (early or unreduced == MAX_SHARD or not outstanding):
        return "Reduce", max(1, unreduced // 2)
    return None if outstanding else ("Train", MAX_SHARD if campaign["parallel_training"] else 1)


def halt(store: Store, name: str, changes: dict[str, Any]) -> None:
    """Stop a campaign. Its running jobs stop at their workers' next heartbeat."""
    store.campaigns.force(name, {**changes, "step": None})
    store.queue.withdraw(name)


def pause_if_all_fail(store: Store, name: str) -> None:
    """Pause a campaign whose jobs so far have all failed, several of them in the same way."""
    campaign = store.campaigns.get(name)
    since = campaign["started_at"]
    if campaign["state"] != "running" or store.jobs.count(name, "done", limit=1, since=since):
        return
    worst = next(iter(store.jobs.failures(name, since)), {"jobs": 0})
    # Failures come sooner than results, so they must also outnumber the jobs that are still running.
    if worst["jobs"] >= max(FAILURES_BEFORE_PAUSE, store.jobs.count(name, "running")) and store.jobs.count(
        name, "waiting", limit=1
    ):
        message = (
            f"paused, because the first {worst['jobs']} jobs failed in the same way ({worst['cause']}). "
            f"Mend the cause, then run `hexworks retry {name}`"
        )
        halt(store, name, {"state": "failed", "paused": True, "message": message})
