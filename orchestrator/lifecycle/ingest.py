"""Adding runs that were made elsewhere to a campaign."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from orchestrator.campaign import INGESTED, Ingested, campaign_class, kinds
from orchestrator.errors import InputError
from orchestrator.host.files import file_hash
from orchestrator.lifecycle import control
from orchestrator.steps import plan as planning
from orchestrator.store import Store
from orchestrator.store.base import batches, now
from orchestrator.store.documents import Membership, Provenance
from orchestrator.store.results import encode
from orchestrator.validation import validate


def _read(paths: Sequence[Path], candidates: list[str], timestep_fs: float) -> Iterator[tuple[str, Ingested]]:
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: there is no such file or folder")
        for kind in candidates:
            if run := campaign_class(kind).ingest(path, timestep_fs):
                candidates = [kind]
                yield kind, run
                break
        else:
            raise InputError(
                f"{path}: not a run that a {' or '.join(candidates)} campaign can take; see `hexworks inspect`"
            )


def ingest(store: Store, name: str, paths: Sequence[Path], timestep_fs: float) -> dict[str, Any]:
    """Add all of the runs, or none. A campaign that does not exist is made, with no jobs of its own.

    Returns how many runs were `added`, and which of them are `set_apart` for having other `settings`.
    """
    campaign = store.campaigns.find(name)
    runs = list(_read(paths, [campaign["kind"]] if campaign else kinds(), timestep_fs))
    kind = runs[0][0]
    study = campaign_class(kind)
    if campaign is None:
        empty = study(validate(study.parameter_type, {"name": name}, "ingest"))
        control.register(store, kind, empty, digest="ingested")
        store.campaigns.force(name, {"state": "completed", "phase": "report", "step": None})
    before = store.jobs.count(name, "done")
    for batch in batches((run for _, run in runs), 500):
        jobs = [
            planning.new_job(
                planning.job_id(kind, INGESTED, [file_hash(path) for path in run.files], run.settings),
                kind,
                name,
                Membership(revision=None, round=0, order=0, role=INGESTED),
                **{"engine": study.engine.engine, "inputs": run.inputs, "result": encode(run.result)},
                **{"state": "done", "reduced": True, "finished_at": now(), "settings": run.settings},
                **{"estimate_seconds": 0.0, "checkpoint_seconds": 0.0},
                provenance=Provenance(source="ingested", engine_version=run.engine_version, potential_hash=None),
            )
            for run in batch
        ]
        store.results.save_features([(job, run.features) for job, run in zip(jobs, batch, strict=True)])
        store.jobs.add(name, jobs)
    added, settings = store.jobs.count(name, "done") - before, store.results.settings(name) or {}
    apart = {
        str(path): {key: value for key, value in run.settings.items() if settings.get(key) != value}
        for path, (_, run) in zip(paths, runs, strict=True)
        if run.settings != settings
    }
    if added and len(apart) < len(runs):
        store.campaigns.force(name, {"untrained": True})
    return {"added": added, "settings": settings, "set_apart": apart}
