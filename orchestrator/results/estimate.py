"""What a campaign would cost, before it runs."""

import re
from collections.abc import Mapping
from itertools import chain
from typing import Any

from orchestrator.campaign import Campaign, asked_for
from orchestrator.host import slurm
from orchestrator.host.resources import Needs
from orchestrator.host.workspace import Workspace
from orchestrator.results.status import duration
from orchestrator.store import Store
from orchestrator.validation import read_yaml

_DOCUMENT_BYTES = 4000
"""A job's share of MongoDB, apart from its features."""


def allocation(workspace: Workspace) -> dict[str, Any]:
    """fw_config/my_qadapter.yaml, if there is one."""
    path = workspace.config / "my_qadapter.yaml"
    return read_yaml(path) if path.exists() else {}


def too_long(workspace: Workspace, engine: str, checkpoint_seconds: float, cores: int) -> str | None:
    """Why no allocation can start a job that needs this many core-seconds to finish or to save its progress."""
    needed = slurm.TIME_MARGIN * checkpoint_seconds / cores
    if needed <= slurm.seconds(str(allocation(workspace).get("walltime"))):
        return None
    return (
        f"a {engine} job needs about {duration(needed / slurm.TIME_MARGIN)} to finish or to save its progress, "
        f"and starts only with {duration(needed)} left. Raise `walltime` in fw_config/my_qadapter.yaml, "
        "or have it write restart files"
    )


def gpus_asked(settings: Mapping[str, Any]) -> int | None:
    """On each node, by a `gres` such as gpu, gpu:4 or gpu:a100:4."""
    entries = [entry.split(":") for entry in str(settings.get("gres")).split(",")]
    return sum(int(parts[-1]) if parts[-1].isdigit() else 1 for parts in entries if parts[0] == "gpu") or None


def too_large(workspace: Workspace, what: str, needs: Needs) -> str | None:
    """Why no allocation has room for something. What its settings leave open is for the pilot to find out."""
    settings, template = allocation(workspace), workspace.config / "slurm_template.sh"
    own_lines = re.sub(r".*\$\$.*", "", template.read_text()) if template.exists() else ""
    cores = None if "cpus-per-task" in own_lines else settings.get("ntasks_per_node")
    limits = {
        "nodes": (needs.nodes, settings.get("nodes")),
        "ntasks_per_node": (
            needs.share.cores,
            cores,
        ),
        "gres": (needs.share.gpus, gpus_asked(settings)),
    }
    for key, (needed, given) in limits.items():
        if str(given).isdigit() and needed > int(str(given)):
            return f"{what} needs {needs}. Raise `{key}` in fw_config/my_qadapter.yaml, or lower its `resources`"
    return None


def estimate(
    workspace: Workspace, kind: str, campaign: Campaign[Any], store: Store | None, cores: int
) -> dict[str, Any]:
    """The whole campaign, with all its rounds. Finished jobs that it would reuse are counted too."""
    paces: dict[str, tuple[int, float]] = {}
    jobs, seconds, longest, disk = 0, 0.0, 0.0, 0.0
    slowest: dict[tuple[str, Needs], float] = {}
    for job in chain(campaign.jobs(), campaign.later_jobs()):
        calculation = campaign.calculation(job.inputs)
        guess, engine = calculation.estimate(), calculation.engine
        if engine not in paces:
            paces[engine] = store.jobs.pace(kind, engine) if store else (0, 1.0)
        pace = paces[engine][1]
        needs = workspace.site.needs(engine, asked_for(campaign, job, engine))
        slowest[engine, needs] = max(slowest.get((engine, needs), 0), guess.checkpoint_seconds)
        jobs, seconds = jobs + 1, seconds + pace * guess.core_seconds
        longest = max(longest, pace * guess.core_seconds / needs.cores)
        kept = guess.trajectory_bytes if campaign.parameters.keep_trajectories else 0
        disk += guess.disk_bytes + kept + _DOCUMENT_BYTES
    misfits = (
        too_large(workspace, f"a {engine} job", needs) or too_long(workspace, engine, checkpoint_seconds, needs.cores)
        for (engine, needs), checkpoint_seconds in slowest.items()
    )
    return {
        "jobs": jobs,
        "core_hours": seconds / 3600,
        "disk_gb": disk / 1e9,
        "cores": cores,
        "wall_hours": max(seconds / cores, longest) / 3600,
        "timed_jobs": sum(timed for timed, _ in paces.values()),
        "guess": not all(timed for timed, _ in paces.values()),
        "too_long": next(filter(None, misfits), None),
    }
