"""One attempt at one job: check that it is what its id says, run it, and record the outcome."""

import json
import os
import shutil
import time
import traceback
from collections import Counter
from fnmatch import fnmatch
from typing import Any

from orchestrator import FORMAT
from orchestrator.engines import scratch
from orchestrator.engines.calculation import Attempt, Calculation, forget_versions
from orchestrator.errors import CalculationError, DecisionError, InputError, InterruptionError, is_full_disk
from orchestrator.host.files import files_in
from orchestrator.host.placement import Placement
from orchestrator.host.process import stop_now
from orchestrator.host.stored import StoredFiles
from orchestrator.lifecycle import code, definition, recovery
from orchestrator.lifecycle.identity import Identity
from orchestrator.steps.step import changed_jobs
from orchestrator.steps.worker import Worker
from orchestrator.store.base import now
from orchestrator.store.database import WORKER_PATIENCE
from orchestrator.store.documents import CampaignDocument, JobDocument
from orchestrator.store.values import storable

_RECORD = "job.json"


def _build(worker: Worker, campaign: CampaignDocument, job: JobDocument) -> Calculation:
    """Raises InputError or OSError if this machine lacks something, and DecisionError if the job has changed."""
    site, inputs = worker.site, job["member"][campaign["_id"]]["uses"][0]["inputs"]
    try:
        loaded = definition.load(worker.workspace, campaign, afresh=False)
        calculation = loaded.campaign.calculation(StoredFiles(worker.workspace).resolve(inputs))
        identity = Identity.of(calculation, site)
    except Exception as error:
        if code.notice_edits():
            return _build(worker, campaign, job)
        if isinstance(error, InputError | OSError):
            raise
        raise DecisionError(f"{changed_jobs(campaign)}:\n{traceback.format_exc(limit=-2)}") from None
    if identity.describes(job):
        return calculation
    if code.notice_edits():
        return _build(worker, campaign, job)
    if (version := identity.provenance["engine_version"]) != (planned := job["provenance"]["engine_version"]):
        raise InputError(
            f"{campaign['_id']} was planned with {job['engine']} {planned}, but this machine has {version}. "
            "Mend fw_config/my_fworker.yaml, or add the campaign again to plan it afresh"
        )
    raise DecisionError(changed_jobs(campaign))


def _calculation(worker: Worker, campaign: CampaignDocument, job: JobDocument) -> Calculation:
    """An engine that has worked here is waited for. Raises InputError if this machine cannot run the job."""
    built: list[Calculation] = []

    def obstacle() -> str | None:
        try:
            built.append(_build(worker, campaign, job))
        except (InputError, OSError) as error:
            return f"because {error}"
        return None

    if reason := worker.wait_while(obstacle, WORKER_PATIENCE if job["engine"] in worker.proven else 0):
        raise InputError(reason.removeprefix("because "))
    worker.proven.add(job["engine"])
    return built[0]


def run(worker: Worker, campaign: CampaignDocument, job: JobDocument, ranks: int) -> dict[str, Any]:
    """The fields that the job gains by this attempt, for the caller to record.

    Whatever is raised, the job is waiting again.
    """
    store, site, root = worker.store, worker.site, worker.workspace.root
    attempt = Attempt(
        worker.workspace.job_folder(job["_id"], job["attempt"]), site, ranks, shared=worker.workspace.shared
    )
    started = None
    try:
        calculation = _calculation(worker, campaign, job)
        calculation.check_ranks(site, ranks, launching=True)
        started, started_at, cpu_before = time.monotonic(), now(), sum(os.times()[:4])
        if calculation.estimate().disk_bytes:
            store.queue.lead_to(job["fw_id"], attempt.folder)
            worker.launch_folder = str(attempt.folder)
        try:
            outcome = {"state": "done", **_calculate(worker, calculation, job, attempt)}
        except CalculationError as error:
            outcome = {"state": "failed", "failure": {"cause": error.cause, "message": error.message[-2000:]}}
    except BaseException as error:
        loss = str(error) if isinstance(error, InterruptionError) and not error.planned else None
        recovery.release_job(store, site, job, time.monotonic() - started if started else 0, loss)
        raise
    seconds, has_files = time.monotonic() - started, attempt.folder.exists()
    if (held := Placement.held).gpus or ranks > 1:
        cores = Counter(held.hosts).items()
        outcome["placement"] = [{"node": host, "cores": n, "gpus": held.gpus.get(host, [])} for host, n in cores]
    return outcome | {
        "core_seconds": job["core_seconds"] + ranks * seconds,
        "cpu_seconds": round(sum(os.times()[:4]) - cpu_before, 2),
        "corrections": attempt.corrections,
        "folder": str(attempt.folder.relative_to(root)) if has_files else None,
        "started_at": started_at,
        "finished_at": now(),
    }


def _calculate(worker: Worker, calculation: Calculation, job: JobDocument, attempt: Attempt) -> dict[str, Any]:
    """Run the engine, and sort whatever goes wrong into the machine's failures and the calculation's."""

    def check_inputs() -> None:
        if not Identity.of(calculation, worker.site).describes(job):
            raise InterruptionError("a file that the job reads has changed", planned=True)

    attempt.check_inputs = check_inputs
    try:
        result = scratch.run(calculation, attempt) if worker.site.scratch else calculation.run(attempt)
        return {"result": _kept(result), **_files(calculation, job, attempt)}
    except Exception as error:
        # On a full disk an engine fails in any number of ways, and cannot even say so.
        planned = isinstance(error, InterruptionError) and error.planned
        if not planned and (is_full_disk(error) or worker.disk_is_low()):
            shutil.rmtree(attempt.folder, ignore_errors=True)
            if not worker.disk_is_low():
                stop_now.wait(worker.site.lost_after_seconds)  # A quota does not show as free space.
            raise InterruptionError("the disk is full", planned=True) from None
        if not planned and (reason := _outage(worker, calculation)):
            raise InterruptionError(reason, planned=True) from None
        if isinstance(error, CalculationError | InterruptionError):
            raise
        if isinstance(error, OSError) and not isinstance(error, FileNotFoundError):
            raise InterruptionError(str(error), planned=False) from None
        raise CalculationError(type(error).__name__, traceback.format_exc(limit=-3)) from error


def _outage(worker: Worker, calculation: Calculation) -> str | None:
    """Why the engine or its potential cannot be had now, if that is so. The next attempt waits for them."""
    forget_versions()
    try:
        Identity.of(calculation, worker.site)
    except (InputError, OSError) as error:
        return str(error)
    return None


def _kept(result: object) -> dict[str, Any]:
    try:
        return storable(result)
    except ValueError as error:
        raise CalculationError("its result cannot be kept", str(error)) from None


def _files(calculation: Calculation, job: JobDocument, attempt: Attempt) -> dict[str, Any]:
    if not attempt.folder.exists():
        return {}
    sizes = [(str(path.relative_to(attempt.folder)), path.stat().st_size) for path in files_in(attempt.folder)]
    inputs = next(iter(job["member"].values()))["uses"][0]["inputs"]
    record = {"format": FORMAT, "job_id": job["_id"], "kind": job["kind"], "inputs": inputs}
    (attempt.folder / _RECORD).write_text(json.dumps({**record, "provenance": job["provenance"]}))
    patterns = calculation.bulk_files
    bulk = [name for name, _ in sizes if name in patterns or any(fnmatch(name, each) for each in patterns)]
    return {"files": [each for each in sizes if each[0] != _RECORD], "bulk": bulk}
