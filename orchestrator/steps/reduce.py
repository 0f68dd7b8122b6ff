"""The Reduce step: turn a shard of finished jobs into features, on MPI ranks."""

from __future__ import annotations

import time
from typing import Any

from orchestrator.campaign import Run, campaign_class
from orchestrator.host import mpi
from orchestrator.lifecycle.gates import MAX_SHARD
from orchestrator.steps.worker import Worker
from orchestrator.store.base import batches
from orchestrator.store.documents import CampaignDocument

_REST_FACTOR = 30
"""An early Reduce waits this many times the length of the last, so that they take 3% of a core."""


def reduce(worker: Worker, campaign: CampaignDocument) -> dict[str, Any]:
    """Run the step, and return the changes to the campaign."""
    store, root, started = worker.store, worker.workspace.root, time.time()
    study = campaign_class(campaign["kind"])
    jobs = store.jobs.unreduced(campaign["_id"], MAX_SHARD)
    runs = [Run(job["inputs"], job["result"], root / folder if (folder := job.get("folder")) else None) for job in jobs]
    hosts = worker.hosts or [worker.document["host"]]
    for batch in batches(mpi.run(worker.workspace, hosts, study.features, runs), 500):
        good = [index for index, _, error in batch if not error]
        store.results.save_features([(jobs[index], features) for index, features, error in batch if not error])
        store.jobs.mark_reduced([jobs[index]["_id"] for index in good])
        for index, _, error in batch:
            if error:
                store.jobs.mark_unreadable(jobs[index]["_id"], {"cause": "no features", "message": error})
        for index in [] if campaign["parameters"]["keep_trajectories"] else good:
            # Another campaign that shares the job may want its trajectory.
            if (path := runs[index].folder) and jobs[index]["campaigns"] == [campaign["_id"]]:
                for name in study.engine.bulk_files:
                    (path / name).unlink(missing_ok=True)
    return {"next_reduce": time.time() + _REST_FACTOR * (time.time() - started)}
