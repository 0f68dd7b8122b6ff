"""The process that runs Fireworks: its workspace, its database and its heartbeat."""

from __future__ import annotations

import contextlib
import math
import os
import shutil
import socket
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from typing import ClassVar

import psutil

from orchestrator import FORMAT
from orchestrator.campaign import campaign_class
from orchestrator.errors import InputError, InterruptionError
from orchestrator.host.process import mpi_launcher, stop_at_checkpoint, stop_now
from orchestrator.host.workspace import Workspace
from orchestrator.store import Store
from orchestrator.store.base import DatabaseError
from orchestrator.store.database import WORKER_PATIENCE
from orchestrator.store.documents import CampaignDocument, WorkerDocument
from orchestrator.store.server import process_start
from orchestrator.store.workers import machine

BEATS_PER_TIMEOUT = 6


class Worker:
    """One for each process, whether stock rlaunch or a pilot started it."""

    _current: ClassVar[Worker | None] = None

    def __init__(self, workspace: Workspace, store: Store) -> None:
        self.workspace, self.store, self.site = workspace, store, workspace.site
        self.hosts: Sequence[str] = ()
        """One entry for each core that a pilot has given to the Firework in hand."""
        self.deadline = math.inf
        """The Unix time by which work must have finished or checkpointed."""
        self.document = WorkerDocument(
            _id=uuid.uuid4().hex[:12],
            format=FORMAT,
            host=os.environ.get("SLURMD_NODENAME") or socket.gethostname(),
            machine=machine(),
            pid=os.getpid(),
            process_start=process_start(psutil.Process()),
            slurm_job=os.environ.get("SLURM_JOB_ID"),
            fw_id=None,
            note="",
        )
        self._campaign_in_hand: str | None = None
        self._read: dict[str, tuple[float, CampaignDocument]] = {}
        self._fit_for: set[tuple[str, int]] = set()
        self._lock = threading.Lock()
        threading.Thread(target=self._keep_beating, daemon=True).start()
        Worker._current = self

    @classmethod
    def current(cls) -> Worker:
        """This process's worker, made on first use."""
        if cls._current is None or cls._current.document["pid"] != os.getpid():
            workspace = Workspace.of_launchpad()
            return cls(workspace, Store.open(workspace, WORKER_PATIENCE))
        return cls._current

    @contextlib.contextmanager
    def holding(self, fw_id: int, campaign: str | None) -> Iterator[None]:
        """Tell recovery that this Firework is in good hands for as long as the block runs."""
        with self._lock:
            stop_now.clear()
            self.document["fw_id"], self._campaign_in_hand = fw_id, campaign
            self.store.workers.beat(self.document)
        try:
            yield
        finally:
            self.document["fw_id"] = self._campaign_in_hand = None

    def _keep_beating(self) -> None:
        while True:
            time.sleep(self.site.lost_after_seconds / BEATS_PER_TIMEOUT)
            with self._lock, contextlib.suppress(DatabaseError):
                self.store.workers.beat(self.document)
                if (name := self._campaign_in_hand) and self.campaign(name)["state"] != "running":
                    stop_now.set()

    def campaign(self, name: str) -> CampaignDocument:
        """The campaign as it was at most a second ago. One that is not running jobs is read afresh."""
        read_at, campaign = self._read.get(name, (-math.inf, None))
        if (
            campaign is None
            or (campaign["state"], campaign["phase"]) != ("running", "simulate")
            or time.monotonic() - read_at > 1
        ):
            campaign = self.store.campaigns.get(name)
            self._read[name] = time.monotonic(), campaign
        return campaign

    def check_fit(self, name: str) -> None:
        """Raise InputError if this machine cannot run the campaign as it was planned."""
        campaign = self.campaign(name)
        if (name, campaign["revision"]) in self._fit_for:
            return
        study = campaign_class(campaign["kind"])
        mpi_launcher(self.site, ["localhost"])
        if not os.access(self.workspace.runs, os.W_OK):
            raise InputError(f"{self.workspace.runs} is not writable")
        # Until Plan has run, the jobs may be those of an earlier revision.
        if campaign["phase"] != "simulate":
            return
        if job := self.store.jobs.example(name):
            here = study.engine.version(self.site), study.calculation(job["inputs"]).potential_hash(self.site)
            planned = job["provenance"]["engine_version"], job["provenance"]["potential_hash"]
            if here != planned:
                raise InputError(
                    f"{name} was planned with {job['engine']} {planned[0]}, but this machine has "
                    f"{'another potential' if here[0] == planned[0] else here[0]}. "
                    "Mend fw_config/my_fworker.yaml, or add the campaign again to plan it afresh"
                )
        self._fit_for.add((name, campaign["revision"]))

    def disk_is_low(self) -> bool:
        """Whether runs/ has less room than the site asks for, or next to none."""
        return shutil.disk_usage(self.workspace.runs).free < max(self.site.min_free_gb * 1e9, 1e5)

    def wait_for_room(self) -> None:
        """Pause while the disk is full. `hexworks status` shows why."""
        try:
            while self.disk_is_low():
                self.document["note"] = f"waiting for {self.site.min_free_gb:g} GB of room in {self.workspace.runs}"
                if stop_now.wait(1) or stop_at_checkpoint.is_set():
                    raise InterruptionError("told to stop", planned=True)
        finally:
            self.document["note"] = ""
