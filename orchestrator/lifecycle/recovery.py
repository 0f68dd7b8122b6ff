"""Finds lost jobs, stale reservations and locks, and gates that nobody opened.

Something is lost at once if its process or its SLURM job is known to be gone. Otherwise it must
stay the same for `lost_after_seconds` over an unbroken series of sweeps. Sweeps need the database,
so an outage, in which every heartbeat stops, can never make a healthy job look lost.
"""

import contextlib
from collections import defaultdict
from datetime import datetime

import psutil

from orchestrator.host import slurm
from orchestrator.host.site import Site
from orchestrator.lifecycle import gates, outcomes, transitions
from orchestrator.store import Store
from orchestrator.store.adapter.tickets import HELD, Ticket
from orchestrator.store.base import now
from orchestrator.store.documents import CampaignDocument, Failure, JobDocument, WorkerDocument
from orchestrator.store.workers import live_process, machine

SWEEPS_PER_TIMEOUT = 6
_LOST = "its worker died"


def release_job(store: Store, site: Site, job: JobDocument, seconds: float, loss: str | None) -> None:
    """Put a running job back. A `loss`, which says why, counts towards the cap on attempts."""
    losses = job["losses"] + (loss is not None)
    message = f"lost its machine {losses} times; the last time, {loss}"
    failure = Failure(cause="lost too often", message=message) if losses >= site.max_attempts else None
    store.jobs.release(job, losses, max(0, seconds) * job["provenance"].get("ranks", 1), failure)


def _release_claims(
    store: Store, site: Site, fw_id: int, jobs: list[JobDocument], loss: str | None, last_seen: datetime | None
) -> None:
    """Of the jobs that were claimed together, the first without an outcome was running, and the rest had not begun."""
    saved, groups = outcomes.salvage(store, fw_id), defaultdict(list)
    for job in sorted((job for job in jobs if job["_id"] not in saved), key=lambda job: job["_id"]):
        groups[job.get("attempt")].append(job)
    for first, *rest in groups.values():
        if rest:
            store.jobs.put_back(rest)
        release_job(store, site, first, (last_seen - first["started_at"]).total_seconds() if last_seen else 0, loss)


def release_step(store: Store, site: Site, campaign: CampaignDocument, loss: str | None) -> None:
    """Open the campaign's step again, or give up on the campaign."""
    transitions.lose_step(store, campaign, loss, site.max_attempts)
    gates.advance(store, campaign["_id"])


def release(store: Store, site: Site, ticket: Ticket, loss: str | None, last_seen: datetime | None = None) -> None:
    """Put a Firework whose worker has gone back in the queue, with whatever it had in hand."""
    _release_claims(store, site, ticket.fw_id, store.jobs.running(ticket.fw_id), loss, last_seen or now())
    for campaign in store.campaigns.all(running=True) if ticket.task != "Simulate" else ():
        if _is_step(ticket, campaign):
            release_step(store, site, campaign, loss)
    store.workers.forget(ticket.fw_id)
    store.queue.requeue([ticket.fw_id])


def _is_step(ticket: Ticket | None, campaign: CampaignDocument) -> bool:
    """After `lpad reset`, the id of a campaign's step may be that of any other Firework."""
    step = campaign["step"]
    if ticket is None or step is None:
        return False
    return (ticket.fw_id, ticket.task) == (step["fw_id"], step["name"]) and ticket.campaign in (None, campaign["_id"])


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
        self.reservations: set[str] = set()
        self.states: dict[str, str | None] = {}

    def has_lasted(self, *evidence: object, share: float = 1.0) -> bool:
        """Whether exactly this has been seen for `share` of the timeout."""
        key = repr(evidence)
        self.suspects[key] = self.earlier.get(key, self.at)
        return (self.at - self.suspects[key]).total_seconds() >= share * self.site.lost_after_seconds

    def has_ended(self, slurm_job: str | None, has_run: bool) -> bool:
        """Whether SLURM says so. A job that `has_run` and is pending was pre-empted."""
        if not slurm_job:
            return False
        if slurm_job not in self.states:
            self._ask_slurm(slurm_job)
        return self.states[slurm_job] == "ENDED" or (has_run and self.states[slurm_job] == "PENDING")

    def _ask_slurm(self, job: str) -> None:
        """Sites mind frequent calls of squeue, so a job is asked about once in each timeout, with all reservations."""
        due = []
        for each in {job, *self.reservations} - self.states.keys():
            self.states[each], key = None, repr(("asked", each))
            if key not in self.earlier or self.has_lasted("asked", each):
                self.suspects[key] = self.at
                due.append(each)
        if due and (found := slurm.states(due)) is not None:
            self.states |= {each: found.get(each, "ENDED") for each in due}

    def is_lost(self, worker: WorkerDocument) -> bool:
        cpu = None
        if worker["machine"] == machine():
            if (process := live_process(worker["pid"], worker["process_start"])) is None:
                return True
            # One that computes without a break is silent too, but a frozen one uses no CPU.
            with contextlib.suppress(psutil.Error):
                cpu = process.cpu_times()[:2]
        if (self.at - worker["beat"]).total_seconds() < self.site.lost_after_seconds / 3:
            return False
        return self.has_ended(worker["slurm_job"], True) or self.has_lasted(worker["_id"], worker["beat"], cpu)

    def is_abandoned(self, ticket: Ticket, workers: list[WorkerDocument]) -> bool:
        if workers:
            return all([self.is_lost(worker) for worker in workers])  # noqa: C419  Every suspect must be noted.
        if ticket.reservation:
            return self.has_ended(ticket.reservation, False)
        return self.has_lasted(ticket.fw_id, ticket.state, ticket.updated_on)

    def run(self) -> None:
        self.fireworks()
        for ticket in self.store.queue.locked():
            if self.has_lasted("lock", ticket.fw_id, ticket.updated_on, share=0.5):
                self.store.queue.unlock(ticket)
        self.campaigns()
        self.store.workers.save_suspects(self.suspects)

    def fireworks(self) -> None:
        store, site = self.store, self.site
        jobs, in_hand = store.jobs.running(), {ticket.fw_id: ticket for ticket in store.queue.in_hand()}
        self.reservations = {ticket.reservation for ticket in in_hand.values() if ticket.reservation}
        holders: dict[int | None, list[WorkerDocument]] = defaultdict(list)
        for worker in store.workers.holding([*in_hand, *(job["fw_id"] for job in jobs)]):
            holders[worker["fw_id"]].append(worker)
        for ticket in in_hand.values():
            # One that is only reserved has no worker yet, whoever had it before.
            workers = holders[ticket.fw_id] if ticket.state == "RUNNING" else []
            if not self.is_abandoned(ticket, workers):
                continue
            if ticket.state == "RESERVED" and ticket.is_new:
                # Only if it is still reserved: on a wide node, its worker may have started since the list was made.
                store.queue.put_back(ticket.fw_id)
            else:
                last_seen = max((worker["beat"] for worker in workers), default=None)
                release(store, site, ticket, _LOST if workers else None, last_seen)
        # After a crash of the database, a job can be running in a Firework that is not, or that another worker has.
        claims = defaultdict(list)
        for job in jobs:
            claims[job["fw_id"], job["worker"], job.get("attempt")].append(job)
        for (fw_id, worker_id, attempt), claimed in claims.items():
            alive = any(each["_id"] == worker_id and not self.is_lost(each) for each in holders[fw_id])
            if not alive and self.has_lasted(fw_id, attempt, share=1 if fw_id in in_hand else 0.3):
                _release_claims(store, site, fw_id, claimed, _LOST, None)
        while fizzled := store.queue.fizzled_by_accident(5000):
            store.queue.requeue(fizzled)
            if len(fizzled) < 5000:
                break

    def campaigns(self) -> None:
        store = self.store
        for campaign in store.campaigns.all():
            name, step = campaign["_id"], campaign["step"]
            if step:
                ticket = store.queue.find(step["fw_id"])
                gone = not (ticket and _is_step(ticket, campaign)) or ticket.state in ("COMPLETED", "ARCHIVED")
                if gone and self.has_lasted(name, campaign["version"], share=0.15):
                    release_step(store, self.site, campaign, None)
            elif (campaign["state"], campaign["phase"]) == ("running", "simulate") and self.lacks_fireworks(name):
                transitions.queue_again(store, campaign)
            gates.advance(store, name)

    def lacks_fireworks(self, name: str) -> bool:
        """Whether a job is waiting that no Firework will run, and that its user is not holding back."""
        if self.store.queue.any_unfinished(name):
            return False
        held = self.store.queue.of_jobs(name, *HELD)
        return any(job["_id"] not in held for job in self.store.jobs.waiting(name))
