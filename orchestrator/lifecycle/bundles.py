"""Dealing jobs out to Simulate Fireworks.

A Firework costs some milliseconds, so short jobs share one. With `bundle` left out, Plan deals by the jobs'
estimates, and the worker that has a Firework corrects that by the times that it measures.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import batched
from typing import Any

from orchestrator.campaign import MAX_BUNDLE
from orchestrator.host.files import canonical
from orchestrator.host.site import Site
from orchestrator.store import Store
from orchestrator.store.documents import CampaignDocument, JobDocument

AIM_SECONDS = 0.5
"""How long the jobs of an automatic bundle should take together."""
HOLD_SECONDS = 2 * AIM_SECONDS
"""Once they have taken this long, those that have not started go to other Fireworks."""
SHARES = 16
"""An automatic bundle takes at most one such share of the work on offer, so that a few jobs still spread out."""
_NEEDS = ("engine", "resources")


def batch_size(campaign: CampaignDocument) -> int:
    """How many jobs are dealt out at a time."""
    size: int = campaign["parameters"]["bundle"] or MAX_BUNDLE
    return SHARES * MAX_BUNDLE // size * size


def enqueue(store: Store, campaign: CampaignDocument, jobs: Iterable[JobDocument], priority: int = 0) -> None:
    """Add Simulate Fireworks for the jobs. Those of one Firework have the same needs."""
    size = campaign["parameters"]["bundle"]
    for batch in batched(jobs, batch_size(campaign)):
        alike: dict[tuple[str, str], list[JobDocument]] = defaultdict(list)
        for job in batch:
            alike[job["engine"], canonical(asked) if (asked := job.get("resources")) else ""].append(job)
        specs = []
        # The widest go first, while the nodes are still empty. Narrow jobs then fill the gaps.
        for same in sorted(alike.values(), key=lambda same: _width(store, same[0]), reverse=True):
            cuts = _cut([job["estimate_seconds"] for job in same], size, SHARES)
            specs += [_spec(same[cut]) for cut in cuts]
        _add(store, campaign["_id"], specs, priority)


def _width(store: Store, job: JobDocument) -> tuple[int, int]:
    needs = (store.workspace.site if store.workspace else Site.model_construct()).needs(
        job["engine"], job.get("resources")
    )
    return needs.cores, needs.share.gpus


def hand_on(
    store: Store, campaign: CampaignDocument, spec: Mapping[str, Any], job_ids: Sequence[str], seconds_each: float
) -> None:
    """Give some of a Firework's jobs to new ones, ahead of those that are waiting."""
    same = {key: spec[key] for key in (*_NEEDS, "checkpoint_seconds") if key in spec}
    cuts = _cut([seconds_each] * len(job_ids), campaign["parameters"]["bundle"])
    _add(store, campaign["_id"], [{**same, "jobs": job_ids[cut]} for cut in cuts], priority=1)


def _cut(seconds: Sequence[float], size: int | None, shares: int = 1) -> Iterator[slice]:
    """Bundles of `size`, or with none of as many jobs as fit the aim and one of `shares` of them all."""
    most, start, total = size or min(MAX_BUNDLE, max(1, len(seconds) // shares)), 0, 0.0
    for index, each in enumerate(seconds):
        total += each
        if index - start == most or (not size and index > start and total > AIM_SECONDS):
            yield slice(start, index)
            start, total = index, each
    if seconds:
        yield slice(start, None)


def _spec(jobs: Sequence[JobDocument]) -> dict[str, Any]:
    needs = {key: value for key in _NEEDS if (value := jobs[0].get(key))}
    longest = max(job["checkpoint_seconds"] for job in jobs)
    return {"jobs": [job["_id"] for job in jobs], **needs, "checkpoint_seconds": longest}


def _add(store: Store, name: str, specs: Sequence[Mapping[str, Any]], priority: int) -> None:
    for batch in batched(specs, 2000):
        store.queue.add(name, "Simulate", dict(zip(store.queue.new_ids(len(batch)), batch, strict=True)), priority)
