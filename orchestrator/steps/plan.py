"""The Plan step: give each job its identity, store it, and queue what has yet to run."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from orchestrator import FORMAT
from orchestrator.campaign import MAX_JOBS, Campaign, Job, instance
from orchestrator.dataset import Dataset
from orchestrator.engines.calculation import Calculation
from orchestrator.errors import InputError, InterruptionError
from orchestrator.host.site import Site
from orchestrator.host.workspace import Workspace
from orchestrator.results import archive
from orchestrator.store import Store
from orchestrator.store.base import batches
from orchestrator.store.documents import CampaignDocument, JobDocument, Membership, Provenance

BATCH = 2000
JOBS_CHECKED = 100
_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"))


def job_id(kind: str, *decisive: object) -> str:
    """A hash of everything that decides a result."""
    return hashlib.sha256(_CANONICAL.encode([kind, *decisive]).encode()).hexdigest()[:32]


def identify(kind: str, calculation: Calculation, engine_version: str, site: Site) -> tuple[str, Provenance]:
    """A calculation's job id, and the provenance that goes into it."""
    potential = calculation.potential_hash(site)
    provenance = Provenance(source="run", engine_version=engine_version, potential_hash=potential)
    return job_id(kind, calculation.engine, engine_version, potential, calculation.identity()), provenance


def check_jobs(study: Campaign[Any], site: Site) -> list[str]:
    """Build the first jobs, so that a missing engine, potential or file shows now. Returns their ids."""
    version = study.engine.version(site)
    if study.parameters.load:
        archive.read(study.parameters.load)
    jobs = islice(study.jobs(), JOBS_CHECKED)
    return [identify("", study.calculation(job.inputs), version, site)[0] for job in jobs]


def new_job(job: str, kind: str, name: str, member: Membership, **fields: Any) -> JobDocument:
    """A waiting job with one campaign, and with `fields` on top."""
    blank = {"_id": job, "format": FORMAT, "kind": kind, "campaigns": [name], "member": {name: member}}
    return {**blank, "state": "waiting", "reduced": False, "core_seconds": 0.0, "losses": 0, **fields}  # type: ignore[typeddict-item]


def _documents(
    campaign: CampaignDocument, study: Campaign[Any], jobs: Iterable[Job], site: Site
) -> Iterator[JobDocument]:
    version = study.engine.version(site)
    for order, job in enumerate(jobs):
        if order == MAX_JOBS:
            raise InputError(f"a round has more than the limit of {MAX_JOBS} jobs")
        calculation = study.calculation(job.inputs)
        key, provenance = identify(campaign["kind"], calculation, version, site)
        estimate = calculation.estimate()
        yield new_job(
            key,
            campaign["kind"],
            campaign["_id"],
            Membership(revision=campaign["revision"], round=campaign["round"], order=order, role=job.role),
            engine=calculation.engine,
            inputs=job.inputs,
            settings=calculation.settings(),
            provenance=provenance,
            estimate_seconds=estimate.core_seconds,
            checkpoint_seconds=estimate.checkpoint_seconds,
        )


def plan(workspace: Workspace, store: Store, campaign: CampaignDocument) -> dict[str, Any]:
    """Run the step, and return the changes to the campaign. It is safe to repeat after a crash."""
    name, revision, round_ = campaign["_id"], campaign["revision"], campaign["round"]
    if campaign["phase"] == "plan":
        study = instance(campaign["kind"], campaign["parameters"])
        if round_:
            from orchestrator.models import Model

            models = [Model.from_document(each) for each in store.results.models(name, revision)]
            jobs = study.next_jobs(Dataset(workspace, store, name, round_ - 1), models)
        else:
            jobs = study.jobs()
        known = archive.known_results(study)
        for batch in batches(_documents(campaign, study, jobs, workspace.site), BATCH):
            _check_still_wanted(store, campaign)
            loaded = [(job, known[job["_id"]]) for job in batch if job["_id"] in known]
            done = store.jobs.done_among([job["_id"] for job, _ in loaded]) if loaded else set()
            store.results.save_features(
                [(job, archive.apply(job, record)) for job, record in loaded if job["_id"] not in done]
            )
            store.jobs.add(name, batch)
        if revision > 1 and not round_:
            store.jobs.drop_outdated(name, revision)
        if round_ and not store.jobs.has_round(name, revision, round_):
            return {"phase": "report", "round": round_ - 1}
    store.queue.withdraw(name)
    for bundles in batches(batches(store.jobs.waiting(name), campaign["parameters"]["bundle"]), BATCH):
        _check_still_wanted(store, campaign)
        enqueue(store, name, [simulate_spec(bundle) for bundle in bundles])
    return {"phase": "simulate"}


def _check_still_wanted(store: Store, campaign: CampaignDocument) -> None:
    if store.campaigns.get(campaign["_id"])["step"] != campaign["step"]:
        raise InterruptionError("the campaign was changed or cancelled", planned=True)


def simulate_spec(jobs: Sequence[JobDocument]) -> dict[str, Any]:
    """The spec of the Firework that runs `jobs`."""
    needs = max(job["checkpoint_seconds"] for job in jobs)
    return {"jobs": [job["_id"] for job in jobs], "engine": jobs[0]["engine"], "checkpoint_seconds": needs}


def enqueue(store: Store, name: str, specs: Sequence[dict[str, Any]]) -> None:
    """Add one Simulate workflow for each spec."""
    store.queue.add(name, "Simulate", dict(zip(store.queue.new_ids(len(specs)), specs, strict=True)))
