"""How a campaign stands."""

from __future__ import annotations

from typing import Any

from orchestrator.store import Store
from orchestrator.store.documents import CampaignDocument
from orchestrator.store.queue import SEEDS

_STATES = ("done", "failed", "running", "waiting")


def describe(store: Store, campaign: CampaignDocument) -> dict[str, Any]:
    """One entry of `hexworks status --json`."""
    name, totals = campaign["_id"], store.jobs.totals(campaign["_id"])

    def total(field: str, *states: str) -> float:
        return sum(totals[state][field] for state in states if state in totals)

    jobs = {state: int(total("jobs", state)) for state in _STATES}
    left = None
    timed, pace = store.jobs.pace(campaign["kind"]) if campaign["state"] == "running" and jobs["running"] else (0, 1.0)
    if timed:
        cores = sum(job["provenance"].get("ranks", 1) for job in store.jobs.running() if name in job["campaigns"])
        left = pace * (total("estimate_seconds", "waiting") + total("estimate_seconds", "running") / 2) / max(1, cores)
    models = store.results.models(name, campaign["revision"], arrays=False)
    return {
        "name": name,
        "kind": campaign["kind"],
        "state": campaign["state"],
        "paused": campaign["paused"],
        "message": campaign["message"],
        "round": campaign["round"],
        "step": campaign["step"]["name"] if campaign["step"] else None,
        "jobs": {"total": sum(jobs.values()), **jobs},
        "core_seconds": total("core_seconds", *_STATES),
        "seconds_left": left,
        "failures": store.jobs.failures(name) if jobs["failed"] else [],
        "waiting_for": store.workers.notes() if campaign["state"] == "running" else [],
        "models": [{"name": model["name"], "summary": model["summary"]} for model in models],
    }


def describe_all(store: Store, name: str | None = None) -> list[dict[str, Any]]:
    """Every campaign, or one. A file that `lpad add` took is listed before any worker has planned it."""
    rows = {each["_id"]: describe(store, each) for each in store.campaigns.all() if name in (None, each["_id"])}
    for seed in store.queue.seeds():
        parameters, refused = seed["spec"].get("parameters"), seed["spec"].get("refused")
        own = str(parameters.get("name")) if isinstance(parameters, dict) else seed["name"]
        if name in (None, own) and own not in rows:
            rows[own] = {
                **{"name": own, "kind": seed["spec"].get("kind"), "state": "failed" if refused else "running"},
                **{"paused": False, "message": refused or "", "round": 0, "step": None if refused else "Plan"},
                **{"jobs": dict.fromkeys(("total", *_STATES), 0), "core_seconds": 0.0, "seconds_left": None},
                **{key: [] for key in ("failures", "waiting_for", "models")},
            }
    if name and not rows:
        store.campaigns.get(name)
    return list(rows.values())


def goes_on(store: Store, name: str | None) -> bool:
    """Whether there is work to come. What `lpad add` added is only a seed Firework until it is planned."""
    seeds = store.queue.count(["READY", "RESERVED", "RUNNING"], SEEDS, 1)
    return bool(seeds) or any(name in (None, each["_id"]) for each in store.campaigns.all(running=True))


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
    parts += [f"round {row['round'] + 1}"] * bool(row["round"]) + [row["step"]] * bool(row["step"])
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
