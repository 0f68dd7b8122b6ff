"""Every change of a campaign's state.

Each takes the document on which its caller decided, and does nothing if that is out of date. It then
returns None. A step's changes count only for as long as its attempt is the campaign's open step.
"""

import time
from collections.abc import Mapping
from typing import Any

from orchestrator import FORMAT
from orchestrator.lifecycle import notices
from orchestrator.store import Store
from orchestrator.store.base import now, token
from orchestrator.store.documents import CampaignDocument, StepName

Changed = CampaignDocument | None
_RUNNING: dict[str, Any] = {
    "state": "running",
    "paused": False,
    "message": "",
    "step": None,
    "losses": 0,
    "streak": None,
    "unasked": 0,
    "notice": None,
    "notice_failure": None,
}
_STOPPED = {"notice": "due", "notice_failure": None}
_UNPLANNED = {"round": 0, "phase": "plan", "next_reduce": 0.0, "models": None, "untrained": False}


def _withdrawing(store: Store, campaign: CampaignDocument, changes: Mapping[str, Any]) -> Changed:
    """Make the changes, end any step, and take back the Fireworks that were queued before."""
    newest = store.queue.new_ids(1).start
    if changed := store.campaigns.update(campaign, {**changes, "step": None}):
        store.queue.withdraw(campaign["_id"], before=newest)
    return changed


def _told(store: Store, stopped: Changed) -> Changed:
    """If this process dies first, the next `gates.advance` tells the user."""
    if stopped:
        notices.tell(store, stopped)
    return stopped


def create(store: Store, name: str, definition: Mapping[str, Any], only_ingests: bool = False) -> CampaignDocument:
    """Make a campaign, unless there is one of that name. One that only holds ingested runs has nothing to do."""
    first = {"_id": name, "format": FORMAT, "version": 1, "redo": 0, "created_at": now(), "started_at": now()}
    idle = {"state": "completed", "phase": "report"} if only_ingests else {}
    store.campaigns.insert({**first, **_RUNNING, **_UNPLANNED, "planned": None, "carry": None, **definition, **idle})
    return store.campaigns.get(name)


def revise(store: Store, campaign: CampaignDocument, definition: Mapping[str, Any], same_jobs: bool) -> Changed:
    """Start a new revision. With `same_jobs`, it takes over the first jobs of this one without planning them."""
    is_planned = campaign["phase"] != "plan" or campaign["round"] > 0
    carry = campaign["revision"] if same_jobs and is_planned else None
    changes = {**_RUNNING, **_UNPLANNED, "revision": campaign["revision"] + 1, "carry": carry, "started_at": now()}
    if revised := _withdrawing(store, campaign, {**changes, **definition}):
        store.queue.archive_failed(campaign["_id"])
    return revised


def restate(store: Store, campaign: CampaignDocument, definition: Mapping[str, Any]) -> Changed:
    """Record a change that alters no result, such as an upgrade of hexworks or an edited comment."""
    return store.campaigns.update(campaign, definition)


def resume(store: Store, campaign: CampaignDocument, queue: bool = True) -> Changed:
    """Have the campaign run its waiting jobs, analyse what is due and train again. `queue` makes their Fireworks."""
    changes: dict[str, Any] = {**_RUNNING, "started_at": now(), "untrained": False}
    if campaign["phase"] != "plan":
        changes["phase"] = "enqueue" if queue or campaign["phase"] == "enqueue" else "simulate"
    if campaign["phase"] == "report":
        changes["models"] = None
    return store.campaigns.update(campaign, changes)


def report_again(store: Store, campaign: CampaignDocument, definition: Mapping[str, Any]) -> Changed:
    """Only the code that draws a complete campaign's report has changed."""
    return store.campaigns.update(campaign, {**definition, "state": "running"})


def queue_again(store: Store, campaign: CampaignDocument) -> Changed:
    """Have Plan make new Fireworks for the waiting jobs."""
    return store.campaigns.update(campaign, {"phase": "enqueue"})


def note_ingest(store: Store, campaign: CampaignDocument) -> Changed:
    """The models have not seen all of the runs."""
    return store.campaigns.update(campaign, {"untrained": True})


def note_failure(store: Store, campaign: CampaignDocument, streak: Mapping[str, Any]) -> Changed:
    """Keep count of the jobs that have failed in a row."""
    return store.campaigns.update(campaign, {"streak": streak})


def cancel(store: Store, campaign: CampaignDocument) -> Changed:
    """Stop a campaign at its user's wish. Its running jobs stop at their workers' next heartbeat."""
    news = _STOPPED if campaign["state"] == "running" else {}
    return _told(store, _withdrawing(store, campaign, {"state": "cancelled", "paused": False, "message": "", **news}))


def pause(store: Store, campaign: CampaignDocument, reason: str) -> Changed:
    """Stop a campaign until its user has decided what to do."""
    changes = {"state": "failed", "paused": True, "message": f"paused, because {reason}", **_STOPPED}
    return _told(store, _withdrawing(store, campaign, changes))


def open_step(store: Store, campaign: CampaignDocument, name: StepName, fw_id: int) -> Changed:
    """Name the one Firework that may take the next step."""
    return store.campaigns.update(campaign, {"step": {"name": name, "fw_id": fw_id}})


def start_step(store: Store, campaign: CampaignDocument) -> Changed:
    """Begin an attempt at the open step, which ends any earlier one."""
    attempt = token()
    store.campaigns.update_step(campaign, {"step.attempt": attempt})
    # Read again, since a write that is repeated after an outage reports that it did nothing.
    started = store.campaigns.find(campaign["_id"])
    return started if started and attempt_of(started) == attempt else None


def _close_step(store: Store, campaign: CampaignDocument, changes: Mapping[str, Any]) -> Changed:
    return store.campaigns.update_step(campaign, {"losses": 0, **changes, "step": None})


def skip_step(store: Store, campaign: CampaignDocument) -> Changed:
    """The gate opened on something that is no longer so."""
    return _close_step(store, campaign, {})


def lose_step(store: Store, campaign: CampaignDocument, loss: str | None, max_attempts: int) -> Changed:
    """The machine stopped the step. A `loss`, which says how, counts towards the cap on attempts."""
    losses = campaign["losses"] + (loss is not None)
    if losses < max_attempts:
        return _close_step(store, campaign, {"losses": losses})
    return fail_step(store, campaign, f"a step lost its machine {losses} times in a row; the last time, {loss}")


def fail_step(store: Store, campaign: CampaignDocument, message: str, paused: bool = False) -> Changed:
    """The step cannot be done until the user has mended something, or with `paused` has decided something."""
    newest = store.queue.new_ids(1).start
    if failed := _close_step(store, campaign, {"state": "failed", "paused": paused, "message": message, **_STOPPED}):
        store.queue.withdraw(campaign["_id"], before=newest)
    return _told(store, failed)


def note_planned(store: Store, campaign: CampaignDocument, planned: str | None) -> Changed:
    """The round's jobs are stored, so a Plan that is repeated only queues them. `planned` is the first jobs' digest."""
    return store.campaigns.update_step(campaign, {"phase": "enqueue", "planned": planned, "losses": 0})


def finish_plan(store: Store, campaign: CampaignDocument) -> Changed:
    """The round's jobs are stored and queued."""
    return _close_step(store, campaign, {"phase": "simulate"})


def finish_rounds(store: Store, campaign: CampaignDocument) -> Changed:
    """The round that was to be planned has no jobs."""
    return _close_step(store, campaign, {"phase": "report", "round": campaign["round"] - 1})


def finish_reduce(store: Store, campaign: CampaignDocument, rest_seconds: float) -> Changed:
    """No Reduce opens for `rest_seconds`, unless there is nothing else left to do."""
    return _close_step(store, campaign, {"next_reduce": time.time() + rest_seconds})


def finish_train(store: Store, campaign: CampaignDocument, message: str, has_rounds: bool) -> Changed:
    """This attempt's models become the campaign's."""
    following = {"phase": "plan", "round": campaign["round"] + 1} if has_rounds else {"phase": "report"}
    return _close_step(store, campaign, {"models": attempt_of(campaign), "message": message, **following})


def complete(store: Store, campaign: CampaignDocument) -> Changed:
    """The report is written."""
    return _told(store, _close_step(store, campaign, {"state": "completed", **_STOPPED}))


def attempt_of(campaign: CampaignDocument) -> str:
    """That of the step in hand."""
    return campaign["step"].get("attempt", "") if campaign["step"] else ""


def is_current(store: Store, campaign: CampaignDocument) -> bool:
    """Whether the campaign still has the revision and the step, or the lack of one, that it had."""
    latest = store.campaigns.find(campaign["_id"])
    return latest is not None and (latest["revision"], latest["step"]) == (campaign["revision"], campaign["step"])
