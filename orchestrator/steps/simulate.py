"""The Simulate step: run a bundle of jobs, and record each outcome."""

from __future__ import annotations

import json
import os
import shutil
import time
import traceback
import uuid
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from typing import Any

from orchestrator import FORMAT
from orchestrator.campaign import campaign_class
from orchestrator.engines.calculation import Attempt
from orchestrator.errors import CalculationError, InterruptionError, is_full_disk
from orchestrator.host.process import stop_at_checkpoint, stop_now
from orchestrator.host.slurm import TIME_MARGIN
from orchestrator.lifecycle import gates, recovery
from orchestrator.steps import plan as planning
from orchestrator.steps.worker import Worker
from orchestrator.store.documents import JobDocument
from orchestrator.store.results import encode

_UNJOURNALED_SECONDS = 1.0
_gate_checked: dict[str, float] = {}


@cache
def own_version() -> str:
    """The installed hexworks."""
    return version("hexworks")


def simulate(worker: Worker, spec: Mapping[str, Any]) -> dict[str, str]:
    """Run the Firework's jobs, and return the state that each is left in."""
    store, name = worker.store, spec["campaign_name"]
    if worker.campaign(name)["state"] != "running":
        return {}
    worker.check_fit(name)
    ranks = len(worker.hosts) or worker.site.ranks(spec["engine"])
    states, affected, flushed = {}, {name}, time.monotonic()
    for index, job_id in enumerate(spec["jobs"]):
        try:
            late = time.time() + TIME_MARGIN * spec["checkpoint_seconds"] / ranks > worker.deadline
            if stop_now.is_set() or stop_at_checkpoint.is_set() or (late and index):
                raise InterruptionError("told to stop", planned=True)
            worker.wait_for_room()
            job = store.jobs.claim(job_id, worker.document["_id"], spec["fw_id"], ranks)
            if job is None:
                continue
            affected.update(job["campaigns"])
            # Very short jobs share a journaled write. If a crash comes before it, recovery runs them again.
            due = job_id == spec["jobs"][-1] or time.monotonic() - flushed > _UNJOURNALED_SECONDS
            flushed = time.monotonic() if due else flushed
            states[job_id] = _run(worker, job, ranks, due)
        except InterruptionError:
            if store.campaigns.get(name)["state"] == "running":
                rest = {key: spec[key] for key in ("engine", "checkpoint_seconds")}
                planning.enqueue(store, name, [{**rest, "jobs": spec["jobs"][index:], "_priority": 1}])
            break
        if states[job_id] == "failed":
            gates.pause_if_all_fail(store, name)
            if store.campaigns.get(name)["state"] != "running":
                break
    for campaign in affected:
        # The last job must always open the gate. An early Reduce can wait a second.
        if time.monotonic() - _gate_checked.get(campaign, 0) > 1 or not store.jobs.any_outstanding(campaign):
            _gate_checked[campaign] = time.monotonic()
            gates.advance(store, campaign)
    return states


def _run(worker: Worker, job: JobDocument, ranks: int, journaled: bool) -> str:
    store, site, started = worker.store, worker.site, time.monotonic()
    folder = worker.workspace.runs.joinpath(job["_id"][:2], job["_id"], uuid.uuid4().hex[:8])
    attempt, cpu_before = Attempt(folder, site, ranks), sum(os.times()[:4])

    def outcome() -> dict[str, Any]:
        return {
            "core_seconds": job["core_seconds"] + ranks * (time.monotonic() - started),
            "cpu_seconds": round(sum(os.times()[:4]) - cpu_before, 2),
            "corrections": attempt.corrections,
            "folder": str(folder.relative_to(worker.workspace.root)) if folder.exists() else None,
            "provenance.host": worker.document["host"],
            "provenance.hexworks_version": own_version(),
        }

    try:
        result = encode(_calculate(worker, job, attempt))
    except CalculationError as error:
        failure = {"cause": error.cause, "message": error.message[-2000:]}
        store.jobs.fail(job["_id"], worker.document["_id"], {**outcome(), "failure": failure})
        return "failed"
    except BaseException as error:
        planned = not isinstance(error, InterruptionError) or error.planned
        recovery.release_job(store, site, job, time.monotonic() - started, None if planned else str(error))
        raise
    done = {**outcome(), "result": result}
    won = store.jobs.finish(job["_id"], done, journaled or time.monotonic() - started > _UNJOURNALED_SECONDS)
    if done["folder"]:
        for other in [each for each in folder.parent.iterdir() if each != folder] if won else [folder]:
            shutil.rmtree(other, ignore_errors=True)
    return "done"


def _calculate(worker: Worker, job: JobDocument, attempt: Attempt) -> dict[str, Any]:
    """Run the engine, and sort whatever goes wrong into the machine's failures and the calculation's."""
    try:
        result = campaign_class(job["kind"]).calculation(job["inputs"]).run(attempt)
        if attempt.folder.exists():
            record = {"format": FORMAT, "job_id": job["_id"], "kind": job["kind"], "inputs": job["inputs"]}
            (attempt.folder / "job.json").write_text(json.dumps({**record, "provenance": job["provenance"]}))
        return result
    except Exception as error:
        # On a full disk an engine fails in any number of ways, and cannot even say so.
        planned = isinstance(error, InterruptionError) and error.planned
        if not planned and worker.disk_is_low():
            shutil.rmtree(attempt.folder, ignore_errors=True)
            raise InterruptionError("the disk is full", planned=True) from None
        if is_full_disk(error):
            shutil.rmtree(attempt.folder, ignore_errors=True)
            stop_now.wait(worker.site.lost_after_seconds)  # A quota does not show as free space.
            raise InterruptionError("the disk is full", planned=True) from None
        if isinstance(error, CalculationError | InterruptionError):
            raise
        raise CalculationError(type(error).__name__, traceback.format_exc(limit=-3)) from error
