"""How a campaign stands."""

import os
from typing import Any

from orchestrator.host.files import file_hash
from orchestrator.host.workspace import Workspace
from orchestrator.store import Store
from orchestrator.store.documents import CampaignDocument

_STATES = ("done", "failed", "running", "waiting")


def outdated(workspace: Workspace, campaign: CampaignDocument) -> str | None:
    """Why a campaign that has ended may not be what its code now gives. Code that is not here is no reason."""
    if campaign["state"] == "completed" and campaign["code"]:
        for name, sha256 in campaign["code"]["files"]:
            if os.access(path := workspace.root / name, os.R_OK) and file_hash(path) != sha256:
                return f"{name} has been edited since {campaign['_id']} ran; run its campaign file again"
    return None


def _obstacles(store: Store, name: str) -> list[str]:
    notes = store.workers.notes()
    if held := store.queue.count_held(name):
        notes.append(f"{held} Fireworks are defused or paused; reignite or resume them, or run `hexworks retry {name}`")
    return notes


def describe(workspace: Workspace, store: Store, campaign: CampaignDocument) -> dict[str, Any]:
    """One entry of `hexworks status --json`."""
    name, totals = campaign["_id"], store.jobs.totals(campaign["_id"])

    def total(field: str, *states: str) -> float:
        return sum(totals[state][field] for state in states if state in totals)

    jobs = {state: int(total("jobs", state)) for state in _STATES}
    left = None
    running = (
        [job for job in store.jobs.running() if name in job["campaigns"]] if campaign["state"] == "running" else []
    )
    timed, pace = store.jobs.pace(campaign["kind"], running[0]["engine"]) if running else (0, 1.0)
    if timed:
        cores = sum({job["worker"]: job["provenance"].get("ranks", 1) for job in running}.values())
        left = pace * (total("estimate_seconds", "waiting") + total("estimate_seconds", "running") / 2) / max(1, cores)
    notes = [campaign["message"], outdated(workspace, campaign), campaign.get("notice_failure")]
    if campaign["untrained"]:
        notes.append(f"the models have not seen the latest ingested runs; run `hexworks retry {name}`")
    failures = store.jobs.failures(name) if jobs["failed"] else []
    return {
        "name": name,
        "kind": campaign["kind"],
        "state": campaign["state"],
        "paused": campaign["paused"],
        "message": "; ".join(filter(None, notes)),
        "round": campaign["round"],
        "step": campaign["step"]["name"] if campaign["step"] else None,
        "jobs": {"total": sum(jobs.values()), **jobs},
        "core_seconds": total("core_seconds", *_STATES),
        "seconds_left": left,
        "failures": failures + store.jobs.failures(name, of_analysis=True),
        "waiting_for": _obstacles(store, name) if campaign["state"] == "running" else [],
        "models": [
            {"name": model["name"], "summary": model["summary"]} for model in store.models.current(campaign, False)
        ],
    }


def describe_all(workspace: Workspace, store: Store, name: str | None = None) -> list[dict[str, Any]]:
    """Every campaign, or one. A file that `lpad add` took is listed before any worker has planned it."""
    rows = {
        each["_id"]: describe(workspace, store, each) for each in store.campaigns.all() if name in (None, each["_id"])
    }
    for seed in store.queue.seeds():
        parameters, refused = seed.spec.get("parameters"), seed.spec.get("failure")
        own = str(parameters.get("name")) if isinstance(parameters, dict) else seed.name
        if name in (None, own) and own not in rows:
            rows[own] = {
                **{"name": own, "kind": seed.spec.get("kind"), "state": "failed" if refused else "running"},
                **{"paused": False, "message": refused or "", "round": 0, "step": None if refused else "Plan"},
                **{"jobs": dict.fromkeys(("total", *_STATES), 0), "core_seconds": 0.0, "seconds_left": None},
                **{key: [] for key in ("failures", "waiting_for", "models")},
            }
    if name and not rows:
        store.campaigns.get(name)
    return list(rows.values())


def has_work(store: Store, name: str | None) -> bool:
    """Whether there is work to come. What `lpad add` added is only a seed Firework until it is planned."""
    unplanned = any(seed.state != "FIZZLED" for seed in store.queue.seeds())
    return unplanned or any(name in (None, each["_id"]) for each in store.campaigns.all(running=True))


def duration(seconds: float) -> str:
    """Such as "40 s", "12 min" or "3.5 h"."""
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def headline(row: dict[str, Any]) -> str:
    """A campaign's progress on one line."""
    jobs = row["jobs"]
    parts = [f"{jobs['done']}/{jobs['total']} jobs done"]
    parts += [f"{jobs[state]} {state}" for state in ("failed", "running") if jobs[state]]
    if row["round"]:
        parts.append(f"round {row['round'] + 1}")
    if row["step"]:
        parts.append(row["step"])
    parts.append(f"{row['core_seconds'] / 3600:.3g} core-hours")
    if row["seconds_left"] is not None:
        parts.append(f"about {duration(row['seconds_left'])} left")
    return f"{row['name']} ({'paused' if row['paused'] else row['state']}): {', '.join(parts)}"


def details(row: dict[str, Any]) -> list[str]:
    """What went wrong, and what was learnt."""
    lines = [*filter(None, [row["message"]]), *row["waiting_for"]]
    for failure in row["failures"]:
        lines.append(
            f"{failure['jobs']} failed: {failure['cause']}. For example, {failure['folder'] or failure['job_id']}:"
        )
        lines += [f"    {line}" for line in failure["message"].splitlines()]
    return lines + [f"{model['name']}: {model['summary']}" for model in row["models"]]
