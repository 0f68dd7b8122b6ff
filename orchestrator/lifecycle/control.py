"""What a user does to a campaign: add it, retry it, run jobs again, cancel it."""

from collections.abc import Sequence

from orchestrator.errors import InputError
from orchestrator.host.workspace import Workspace
from orchestrator.lifecycle import budget, code, definition, gates, transitions
from orchestrator.lifecycle.code import Loaded
from orchestrator.store import Store
from orchestrator.store.documents import CampaignDocument, JobDocument


def register(store: Store, loaded: Loaded, planned: str) -> CampaignDocument:
    """Create the campaign, revise it if it has changed, or resume it if it had stopped.

    `planned` is what `definition.check` gave. A campaign that is running or complete, and has not
    changed, is left alone.
    """
    name, wanted = loaded.campaign.parameters.name, definition.of(loaded)
    campaign = transitions.create(store, name, {**wanted, "planned": planned})
    kinds = campaign["kind"], loaded.kind
    if code.family(kinds[0]) != code.family(kinds[1]) and not all(map(code.file_of, kinds)):
        raise InputError(f"{name} is already a {campaign['kind']} campaign; choose another `name`")
    try:
        stored = definition.load(loaded.workspace, campaign).parameters
    except InputError:
        stored = {}
    if stored and loaded.parameters["bundle"] is None:  # Automatic bundles adapt whatever Fireworks there are.
        stored = {**stored, "bundle": None}
    if stored:  # A limit decides when jobs run, and never what they give.
        stored = {**stored, budget.LIMIT: loaded.parameters[budget.LIMIT]}
    same_files = campaign["files"] in (None, wanted["files"])
    same_jobs = (
        planned == (campaign["planned"] or definition.digest_of_stored(loaded.workspace, store, campaign))
        and same_files
        and all(stored.get(key) == loaded.parameters[key] for key in ("use_published", "load"))
        and not definition.has_other_jobs_code(campaign["code"], loaded.code)
        and definition.is_as_planned(store, campaign, loaded)
        and definition.has_same_resources(store, campaign, loaded)
    )
    is_same = same_jobs and stored == loaded.parameters and not definition.has_other_code(campaign["code"], loaded.code)
    wanted["planned"] = planned
    revision = campaign["revision"]
    while campaign["revision"] == revision:
        if not is_same:
            _release(store, campaign)
            if revised := transitions.revise(store, campaign, wanted, same_jobs):
                return revised
        elif all(campaign.get(key) == value for key, value in wanted.items()):
            return _go_on(store, campaign, always=False)[1]
        elif campaign["state"] == "completed" and campaign["code"] and campaign["code"]["all"] != loaded.code["all"]:
            transitions.report_again(store, campaign, wanted)
        else:
            transitions.restate(store, campaign, wanted)
        campaign = store.campaigns.get(name)
    return register(store, loaded, planned)


def _release(store: Store, campaign: CampaignDocument) -> int:
    store.queue.release(campaign["_id"])
    return store.jobs.retry(campaign["_id"])


def _is_held_by_limit(store: Store, campaign: CampaignDocument) -> str | None:
    """Why a campaign that has stopped would only pause again."""
    name = campaign["_id"]
    has_jobs_to_run = campaign["state"] != "running" and store.jobs.count(name, "waiting", "failed", limit=1)
    return budget.exhausted(store, campaign) if has_jobs_to_run else None


def _go_on(store: Store, campaign: CampaignDocument, always: bool) -> tuple[int, CampaignDocument]:
    """Try again what has failed or is held, if the campaign has stopped short or `always`. Counts the jobs."""
    name, state = campaign["_id"], campaign["state"]
    stopped = state in ("failed", "cancelled") or (state == "completed" and campaign["untrained"])
    stopped = stopped or (state == "running" and bool(store.queue.count_held(name)))
    if not (stopped or always) or _is_held_by_limit(store, campaign):
        return 0, campaign
    count = _release(store, campaign) + store.members.remark(name, ["failed", "gone"], ["features", "then"])
    return count, _resumed(store, name) if count or stopped else campaign


def _resumed(store: Store, name: str, queue: bool = True) -> CampaignDocument:
    while not (resumed := transitions.resume(store, store.campaigns.get(name), queue)):
        pass
    return resumed


def retry(workspace: Workspace, store: Store, name: str, max_core_hours: float | None = None) -> int:
    """Try the failed jobs and analyses again, and go on with a campaign that had stopped. Returns their number."""
    campaign = store.campaigns.get(name)
    while max_core_hours is not None and campaign["parameters"].get(budget.LIMIT) != max_core_hours:
        transitions.restate(store, campaign, {f"parameters.{budget.LIMIT}": max_core_hours})
        campaign = store.campaigns.get(name)
    if reason := _is_held_by_limit(store, campaign):
        raise InputError(f"{name} cannot go on, because {reason}")
    count, campaign = _go_on(store, campaign, always=True)
    may_be_edited = campaign["state"] == "completed" and (stored := campaign["code"]) and stored["files"]
    if may_be_edited and definition.has_other_code(stored, definition.load(workspace, campaign).code):
        _resumed(store, name)  # Its first step makes the new revision.
    gates.advance(store, name)
    return count


def find_jobs(store: Store, name: str, prefixes: Sequence[str]) -> list[JobDocument]:
    """The campaign's jobs with these ids, or with ids that start so."""
    ids = []
    for prefix in prefixes:
        if len(found := store.jobs.starting_with(name, prefix.strip().lower())) != 1:
            raise InputError(f"{name} has {'several jobs' if found else 'no job'} whose id starts with {prefix!r}")
        ids += found
    return store.jobs.find(ids)


def rerun(store: Store, name: str, jobs: Sequence[JobDocument], queue: bool = True) -> int:
    """Run these jobs again though they have finished, and then all that follows from them. Returns their number.

    Without `queue`, the caller runs them under a Firework that it has.
    """
    if ingested := [job["_id"] for job in jobs if job["provenance"]["source"] == "ingested"]:
        raise InputError(f"job {ingested[0]} was made elsewhere, so it cannot be run here. Ingest it again")
    finished = [job for job in jobs if job["state"] in ("done", "failed")]
    store.members.rerun(finished)
    for other in {each for job in finished for each in job["campaigns"]} - {name}:
        if (campaign := store.campaigns.find(other)) and campaign["state"] == "completed":
            transitions.resume(store, campaign)
            gates.advance(store, other)
    if finished:
        _resumed(store, name, queue or store.campaigns.get(name)["state"] in ("failed", "cancelled"))
        gates.advance(store, name)
    return len(finished)


def redo(store: Store, name: str, step: str) -> None:
    """Do a step that has finished again, and the steps that follow it."""
    while True:
        campaign = store.campaigns.get(name)
        changes = {"redo": campaign["redo"] + 1} if step == "Reduce" else {}
        if step in ("Train", "Report"):
            changed = transitions.resume(store, campaign)
        else:
            changed = transitions.revise(store, campaign, changes, same_jobs=step == "Reduce")
        if changed:
            return gates.advance(store, name)


def cancel(store: Store, name: str) -> bool:
    """Stop a campaign, keeping what it has finished. Returns False if it was complete already."""
    while (campaign := store.campaigns.get(name))["state"] != "completed":
        if transitions.cancel(store, campaign):
            return True
    return False
