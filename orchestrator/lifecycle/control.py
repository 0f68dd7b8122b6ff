"""What a user does to a campaign: add it, retry it, cancel it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from orchestrator import FORMAT
from orchestrator.campaign import Campaign
from orchestrator.errors import InputError
from orchestrator.host.files import file_hash
from orchestrator.host.process import mpi_launcher
from orchestrator.host.site import Site
from orchestrator.lifecycle import gates
from orchestrator.steps.plan import check_jobs
from orchestrator.store import Store
from orchestrator.store.base import now
from orchestrator.store.documents import CampaignDocument

_RUNNING = {"state": "running", "paused": False, "message": "", "step": None, "losses": 0, "untrained": False}


def _files(value: Any) -> Iterator[Path]:
    if isinstance(value, Path):
        yield from sorted(path for path in value.iterdir() if path.is_file()) if value.is_dir() else [value]
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _files(each)


def fingerprint(study: Campaign[Any], site: Site) -> str:
    """Check that the campaign can run here, or raise InputError. Returns a digest of all it depends on."""
    mpi_launcher(site, ["localhost"])
    files = [file_hash(path) for path in _files(study.parameters.model_dump())]
    parts = [study.parameters.model_dump(mode="json"), files, check_jobs(study, site)]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def register(store: Store, kind: str, study: Campaign[Any], digest: str) -> CampaignDocument:
    """Create the campaign, revise it if `digest` is new, or resume it if it had stopped.

    A campaign that is running or complete, and has not changed, is left alone.
    """
    name = study.parameters.name
    fresh: dict[str, Any] = {**_RUNNING, "parameters": study.parameters.model_dump(mode="json"), "fingerprint": digest}
    fresh |= {"round": 0, "phase": "plan", "next_reduce": 0.0, "started_at": now()}
    first = {"_id": name, "format": FORMAT, "kind": kind, "parallel_training": study.parallel_training}
    store.campaigns.insert({**first, **fresh, "revision": 1, "version": 1, "created_at": now()})  # type: ignore[typeddict-item]
    while (campaign := store.campaigns.get(name))["fingerprint"] != digest:
        if campaign["kind"] != kind:
            raise InputError(f"{name} is already a {campaign['kind']} campaign; choose another `name`")
        store.jobs.retry(name)
        store.campaigns.update(campaign, {**fresh, "revision": campaign["revision"] + 1})
    if _has_stopped_short(campaign):
        store.jobs.retry(name)
        return resume(store, campaign)
    return campaign


def _has_stopped_short(campaign: CampaignDocument) -> bool:
    return campaign["state"] in ("failed", "cancelled") or (campaign["state"] == "completed" and campaign["untrained"])


def resume(store: Store, campaign: CampaignDocument) -> CampaignDocument:
    """Make the campaign run its waiting jobs and train again."""
    phase = "plan" if campaign["phase"] == "plan" else "enqueue"
    return store.campaigns.force(campaign["_id"], {**_RUNNING, "phase": phase, "started_at": now()}) or campaign


def retry(store: Store, name: str) -> int:
    """Run the failed jobs again, and go on with a campaign that had stopped. Returns their number."""
    campaign = store.campaigns.get(name)
    count = store.jobs.retry(name)
    if count or _has_stopped_short(campaign):
        resume(store, campaign)
        gates.advance(store, name)
    return count


def cancel(store: Store, name: str) -> bool:
    """Stop a campaign, keeping what it has finished. Returns False if it was complete already."""
    if store.campaigns.get(name)["state"] == "completed":
        return False
    gates.halt(store, name, {"state": "cancelled", "paused": False, "message": ""})
    return True
