"""Finds lost jobs, stale reservations and locks, and gates that nobody opened.

Something is lost at once if its process or its SLURM job is known to be gone. Otherwise it must
stay the same for `lost_after_seconds` over an unbroken series of sweeps. Sweeps need the database,
so an outage, in which every heartbeat stops, can never make a healthy job look lost.
"""

from __future__ import annotations

from collections import defaultdict
from datetime import datetime
from functools import cached_property

from orchestrator.host import slurm
from orchestrator.host.site import Site
from orchestrator.lifecycle import gates
from orchestrator.store import Store
from orchestrator.store.base import now
from orchestrator.store.documents import Failure, JobDocument, WorkerDocument
from orchestrator.store.queue import Firework
from orchestrator.store.server import live_process
from orchestrator.store.workers import machine

SWEEPS_PER_TIMEOUT = 6
_LOST = "its worker died"


def release_job(store: Store, site: Site, job: JobDocument, seconds: float, loss: str | None) -> None:
    """Put a running job back. A `loss`, which says why, counts towards the cap on attempts."""
    losses = job["losses"] + (loss is not None)
    message = f"lost its machine {losses} times; the last time, {loss}"
    failure = Failure(cause="lost too often", message=message) if losses >= site.max_attempts else None
    store.jobs.release(job, losses, max(0, seconds) * job["provenance"].get("ranks", 1), failure)


def release_step(store: Store, site: Site, fw_id: int, loss: str | None) -> None:
    """If this Firework is a campaign's open step, open the step again, or give up on the campaign."""
    if campaign := store.campaigns.with_step(fw_id):
        losses = campaign["losses"] + (loss is not None)
        message = f"a step lost its machine {losses} times in a row; the last time, {loss}"
        failed = {"state": "failed", "message": message} if losses >= site.max_attempts else {}
        store.campaigns.close_step(fw_id, {"losses": losses, **failed})
        gates.advance(store, campaign["_id"])


def release(store: Store, site: Site, fw_id: int, loss: str | None, last_seen: datetime | None = None) -> None:
    """Put a Firework whose worker has gone back in the queue, with whatever it had in hand."""
    for job in store.jobs.running(fw_id):
        release_job(store, site, job, ((last_seen or now()) - job["started_at"]).total_seconds(), loss)
    release_step(store, site, fw_id, loss)
    store.workers.forget(fw_id)
    store.queue.requeue([fw_id])


def sweep(store: Store, site: Site, force: bool = False) -> None:
    """Repair what needs it. Of all who call this, one at a time does, unless `force` is set."""
    at = store.workers.clock()
    last = store.workers.take_sweep(at, 0 if force else 0.9 * site.lost_after_seconds / SWEEPS_PER_TIMEOUT)
    if last is not None:
        unbroken = "at" in last and (at - last["at"]).total_seconds() < site.lost_after_seconds * 0.6
        _Sweep(store, site, at, dict(last.get("suspects", [])) if unbroken else {}).run()


class _Sweep:
    def __init__(self, store: Store, site: Site, at: datetime, earlier: dict[str, datetime]) -> None:
        self.store, self.site, self.at, self.earlier = store, site, at, earlier
        self.suspects: dict[str, datetime] = {}

    def persists(self, *evidence: object, share: float = 1.0) -> bool:
        """Whether exactly this has been seen for `share` of the timeout."""
        key = repr(evidence)
        self.suspects[key] = self.earlier.get(key, self.at)
        return (self.at - self.suspects[key]).total_seconds() >= share * self.site.lost_after_seconds

    @cached_property
    def allocations(self) -> set[str] | None:
        return slurm.live_jobs()

    def has_ended(self, slurm_job: str | None) -> bool:
        return bool(slurm_job) and self.allocations is not None and slurm_job not in self.allocations

    def is_lost(self, worker: WorkerDocument) -> bool:
        if worker["machine"] == machine():
            return live_process(worker["pid"], worker["process_start"]) is None
        if (self.at - worker["beat"]).total_seconds() < self.site.lost_after_seconds / 3:
            return False
        return self.has_ended(worker["slurm_job"]) or self.persists(worker["_id"], worker["beat"])

    def is_abandoned(self, firework: Firework, workers: list[WorkerDocument]) -> bool:
        if workers:
            return all([self.is_lost(worker) for worker in workers])  # noqa: C419  Every suspect must be noted.
        if firework.get("reservation"):
            return self.has_ended(firework["reservation"])
        return self.persists(firework["fw_id"], firework["state"], firework["updated_on"])

    def run(self) -> None:
        self.fireworks()
        for firework in self.store.queue.locked():
            if self.persists("lock", firework["fw_id"], firework["updated_on"], share=0.5):
                self.store.queue.unlock(firework)
        self.campaigns()
        self.store.workers.save_suspects(self.suspects)

    def fireworks(self) -> None:
        store, site = self.store, self.site
        jobs, in_hand = store.jobs.running(), store.queue.in_hand()
        holders: dict[int | None, list[WorkerDocument]] = defaultdict(list)
        for worker in store.workers.holding([each["fw_id"] for each in [*in_hand, *jobs]]):
            holders[worker["fw_id"]].append(worker)
        for firework in in_hand:
            workers = holders[firework["fw_id"]]
            if self.is_abandoned(firework, workers):
                last_seen = max((worker["beat"] for worker in workers), default=None)
                release(store, site, firework["fw_id"], _LOST if workers else None, last_seen)
        # After a crash of the database, a job can be running in a Firework that is not.
        known = {firework["fw_id"] for firework in in_hand}
        for job in (job for job in jobs if job["fw_id"] not in known):
            alive = any(each["_id"] == job["worker"] and not self.is_lost(each) for each in holders[job["fw_id"]])
            if not alive and self.persists(job["_id"], job["started_at"], share=0.3):
                release_job(store, site, job, 0, _LOST)
        while fizzled := store.queue.fizzled(5000):
            store.queue.requeue(fizzled)
            if len(fizzled) < 5000:
                break

    def campaigns(self) -> None:
        store = self.store
        for campaign in store.campaigns.all(running=True):
            name, step = campaign["_id"], campaign["step"]
            if step:
                firework = store.queue.find(step["fw_id"])
                gone = firework is None or firework["state"] in ("COMPLETED", "ARCHIVED")
                if gone and self.persists(name, campaign["version"], share=0.15):
                    release_step(store, self.site, step["fw_id"], None)
            elif (
                campaign["phase"] == "simulate"
                and not store.queue.any_unfinished(name)
                and store.jobs.count(name, "waiting", limit=1)
            ):
                store.campaigns.update(campaign, {"phase": "enqueue"})
            gates.advance(store, name)
