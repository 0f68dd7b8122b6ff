"""What a campaign would cost, before it runs."""

from __future__ import annotations

from itertools import chain
from typing import Any

from orchestrator.campaign import Campaign
from orchestrator.store import Store

_DOCUMENT_BYTES = 4000
"""A job's share of MongoDB, apart from its features."""


def estimate(kind: str, study: Campaign[Any], store: Store | None, cores: int) -> dict[str, Any]:
    """The whole campaign, with all its rounds. Finished jobs that it would reuse are counted too."""
    timed, pace = store.jobs.pace(kind) if store else (0, 1.0)
    jobs, seconds, longest, disk = 0, 0.0, 0.0, 0.0
    for job in chain(study.jobs(), study.later_jobs()):
        guess = study.calculation(job.inputs).estimate()
        jobs, seconds, longest = jobs + 1, seconds + pace * guess.core_seconds, max(longest, pace * guess.core_seconds)
        kept = guess.trajectory_bytes if study.parameters.keep_trajectories else 0
        disk += guess.disk_bytes + kept + _DOCUMENT_BYTES
    return {
        "jobs": jobs,
        "core_hours": seconds / 3600,
        "disk_gb": disk / 1e9,
        "cores": cores,
        "wall_hours": max(seconds / cores, longest) / 3600,
        "timed_jobs": timed,
        "guess": not timed,
    }
