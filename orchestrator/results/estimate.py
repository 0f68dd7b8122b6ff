"""What a campaign would cost, before it runs."""

from __future__ import annotations

from itertools import chain
from typing import Any

from orchestrator.campaign import Campaign
from orchestrator.host import slurm
from orchestrator.host.workspace import Workspace
from orchestrator.results.status import duration
from orchestrator.store import Store
from orchestrator.validation import read_yaml

_DOCUMENT_BYTES = 4000
"""A job's share of MongoDB, apart from its features."""


def too_long(workspace: Workspace, engine: str, checkpoint_seconds: float) -> str | None:
    """Why no allocation can start a job that needs this many core-seconds to finish or to save its progress."""
    path = workspace.config / "my_qadapter.yaml"
    walltime = read_yaml(path).get("walltime") if path.exists() else None
    needed = slurm.TIME_MARGIN * checkpoint_seconds / workspace.site.ranks(engine)
    if needed <= slurm.seconds(str(walltime)):
        return None
    return (
        f"a {engine} job needs about {duration(needed / slurm.TIME_MARGIN)} to finish or to save its progress, "
        f"and starts only with {duration(needed)} left. Raise `walltime` in fw_config/my_qadapter.yaml, "
        "or have it write restart files"
    )


def estimate(
    workspace: Workspace, kind: str, campaign: Campaign[Any], store: Store | None, cores: int
) -> dict[str, Any]:
    """The whole campaign, with all its rounds. Finished jobs that it would reuse are counted too."""
    paces: dict[str, tuple[int, float]] = {}
    jobs, seconds, longest, disk = 0, 0.0, 0.0, 0.0
    needs: dict[str, float] = {}
    for job in chain(campaign.jobs(), campaign.later_jobs()):
        calculation = campaign.calculation(job.inputs)
        guess, engine = calculation.estimate(), calculation.engine
        if engine not in paces:
            paces[engine] = store.jobs.pace(kind, engine) if store else (0, 1.0)
        pace = paces[engine][1]
        needs[engine] = max(needs.get(engine, 0), guess.checkpoint_seconds)
        jobs, seconds, longest = jobs + 1, seconds + pace * guess.core_seconds, max(longest, pace * guess.core_seconds)
        kept = guess.trajectory_bytes if campaign.parameters.keep_trajectories else 0
        disk += guess.disk_bytes + kept + _DOCUMENT_BYTES
    return {
        "jobs": jobs,
        "core_hours": seconds / 3600,
        "disk_gb": disk / 1e9,
        "cores": cores,
        "wall_hours": max(seconds / cores, longest) / 3600,
        "timed_jobs": sum(timed for timed, _ in paces.values()),
        "guess": not all(timed for timed, _ in paces.values()),
        "too_long": next(filter(None, (too_long(workspace, *each) for each in needs.items())), None),
    }
