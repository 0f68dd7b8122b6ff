"""The process that runs Fireworks: its workspace, its database and its heartbeat."""

import contextlib
import gc
import math
import os
import shutil
import signal
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import psutil

from orchestrator import FORMAT
from orchestrator.errors import InputError, InterruptionError
from orchestrator.host import slurm
from orchestrator.host.placement import Placement, mpi_launcher
from orchestrator.host.process import Guarded, stop_at_checkpoint, stop_now
from orchestrator.host.workspace import Workspace
from orchestrator.store import Store
from orchestrator.store.base import DatabaseError
from orchestrator.store.database import WORKER_PATIENCE
from orchestrator.store.documents import CampaignDocument, WorkerDocument
from orchestrator.store.workers import machine, process_start

BEATS_PER_TIMEOUT = 6
_IDLE_SHARE = 0.002
"""Of a core. The threads of a process that only waits use less."""


class Worker:
    """One for each process, whether stock rlaunch or a pilot started it."""

    _current: ClassVar[Worker | None] = None

    def __init__(self, workspace: Workspace, store: Store) -> None:
        self.workspace, self.store, self.site = workspace, store, workspace.site
        self.hosts: Sequence[str] = ()
        """One entry for each core that a pilot has given to the Firework in hand."""
        self.deadline = math.inf
        """The Unix time by which work must have finished or checkpointed."""
        self.is_first_launch = False
        """Whether a pilot has seen that the Firework in hand was never launched before."""
        self.launch_folder: str | None = None
        """What the launch in hand has been given as its folder."""
        self.proven: set[str] = set()
        """The engines that have been seen to work on this node, and so are waited for if they go away."""
        self.ending: dict[str, str] | None = None
        """For the pilot, once the Firework in hand has come to an orderly end: why this node is `unfit`, if it is."""
        self.document = WorkerDocument(
            _id=uuid.uuid4().hex[:12],
            format=FORMAT,
            host=os.environ.get("SLURMD_NODENAME") or socket.gethostname(),
            machine=machine(),
            pid=os.getpid(),
            process_start=process_start(psutil.Process()),
            slurm_job=slurm.this_job(),
            fw_id=None,
            note="",
        )
        self._campaign_in_hand: str | None = None
        self._read: dict[str, tuple[float, CampaignDocument | None]] = {}
        self._idle_beats: int | None = None
        self._lock = threading.Lock()
        threading.Thread(target=self._keep_beating, daemon=True).start()
        Worker._current = self
        # Steps hold thousands of documents at a time, which the collector would otherwise look through again and again.
        gc.freeze()
        gc.set_threshold(20_000)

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
            self.launch_folder = None
            self.document["fw_id"], self._campaign_in_hand = fw_id, campaign
            self.store.workers.beat(self.document)
        try:
            yield
        finally:
            self.document["fw_id"] = self._campaign_in_hand = None

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """Raise InterruptionError inside the block if it uses no CPU for `stall_seconds`."""

        def stalled(*_signal: object) -> None:
            raise InterruptionError(
                f"it did nothing for env.stall_seconds ({self.site.stall_seconds:g} s)", planned=False
            )

        previous, self._idle_beats = signal.signal(signal.SIGUSR2, stalled), 0
        try:
            yield
        finally:
            with self._lock:
                self._idle_beats = None
            signal.signal(signal.SIGUSR2, previous)

    def _keep_beating(self) -> None:
        pause, used = self.site.lost_after_seconds / BEATS_PER_TIMEOUT, 0.0
        while True:
            time.sleep(pause)
            with self._lock, contextlib.suppress(DatabaseError, psutil.Error):
                if self._idle_beats is not None:
                    before, used = used, _cpu_of_others()
                    is_idle = abs(used - before) < _IDLE_SHARE * pause and not (
                        Guarded.running or self.document["note"]
                    )
                    self._idle_beats = self._idle_beats + 1 if is_idle else 0
                    if self._idle_beats * pause > self.site.stall_seconds:
                        # A read that hangs cannot be interrupted. Without heartbeats, recovery gives the step away.
                        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR2)
                        continue
                self.store.workers.beat(self.document)
                if (name := self._campaign_in_hand) and not self.running_campaign(name):
                    stop_now.set()

    def running_campaign(self, name: str, afresh: bool = False) -> CampaignDocument | None:
        """The campaign, if it is running. While it runs jobs, it may be as it was up to a second ago."""
        read_at, campaign = self._read.get(name, (-math.inf, None))
        if afresh or campaign is None or campaign["phase"] != "simulate" or time.monotonic() - read_at > 1:
            found = self.store.campaigns.find(name)
            campaign = found if found and found["state"] == "running" else None
            self._read[name] = time.monotonic(), campaign
        return campaign

    def take_place(self, spec: Mapping[str, Any]) -> int:
        """The cores of a Simulate Firework. Without a pilot, raises InputError if this machine lacks what it needs."""
        if not self.hosts:
            Placement.without_pilot(self.site.needs(spec["engine"], spec.get("resources"))).hold()
        return len(self.hosts or Placement.held.hosts)

    def check_fit(self) -> None:
        """Raise InputError if this machine cannot do any campaign's work."""
        mpi_launcher(self.site, ["localhost"])
        if not os.access(self.workspace.runs, os.W_OK):
            raise InputError(f"{self.workspace.runs} is not writable")

    def disk_is_low(self) -> bool:
        """Whether runs/ has less room than the site asks for, or next to none."""
        return shutil.disk_usage(self.workspace.runs).free < max(self.site.min_free_gb * 1e9, 1e5)

    def wait_while(self, obstacle: Callable[[], str | None], seconds: float = math.inf) -> str | None:
        """Pause while there is an obstacle, which `hexworks status` shows. Returns one that outlasts `seconds`."""
        deadline = time.monotonic() + seconds
        try:
            while (reason := obstacle()) and time.monotonic() < deadline:
                self.document["note"] = f"waiting {reason}"
                if stop_now.wait(1) or stop_at_checkpoint.is_set():
                    raise InterruptionError("told to stop", planned=True)
            return reason
        finally:
            self.document["note"] = ""

    def wait_for_room(self) -> None:
        """Pause while the disk is full."""
        self.wait_while(
            lambda: f"for {self.site.min_free_gb:g} GB of room in {self.workspace.runs}" if self.disk_is_low() else None
        )


def _cpu_of_others() -> float:
    """Seconds used by this process and its children, apart from the thread that asks."""
    children = sum(sum(child.cpu_times()[:4]) for child in psutil.Process().children(recursive=True))
    return time.process_time() - time.thread_time() + sum(os.times()[2:4]) + children
