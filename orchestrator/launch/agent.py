"""A pilot's agent on one node. It reads orders on standard input and answers on standard output.

It first says what the node has. Each Firework then goes to an idle worker process, or to a new one. The pilot decides
how many run at once. When the input closes, for whatever reason, the workers and their engines end.
"""

import contextlib
import io
import json
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import Counter
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import psutil

import orchestrator.tasks  # noqa: F401  Imported once here, not in each worker.
from orchestrator.host.environment import outside_step
from orchestrator.host.lifetime import raise_limits
from orchestrator.host.placement import Placement, gpus_here, show_only
from orchestrator.host.process import Guarded, stop_at_checkpoint, stop_now
from orchestrator.host.workspace import Workspace
from orchestrator.lifecycle import code
from orchestrator.steps.worker import BEATS_PER_TIMEOUT, Worker
from orchestrator.store import Store, database
from orchestrator.store.adapter.launchpad import Launcher
from orchestrator.store.address import Address

Message = dict[str, Any]


def _leave(*_signal: object) -> None:
    """The pilot puts the Firework back, so nothing need be written."""
    if Guarded.running:
        Guarded.running.close()
    os._exit(0)


def _leave_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)


def _heed_warning(pipe: Connection) -> None:
    """The allocation is about to end. The pilot is told of work that would then start from nothing."""
    stop_at_checkpoint.set()
    with contextlib.suppress(OSError):
        if not (Guarded.running and Guarded.running.has_checkpoint()):
            pipe.send({"unsaved": True})


def _work(pipe: Connection, workspace: Workspace, parent: int) -> None:
    signal.signal(signal.SIGTERM, _leave)
    signal.signal(signal.SIGUSR1, lambda *_: _heed_warning(pipe))
    threading.Thread(target=_leave_with, args=(parent,), daemon=True).start()
    launcher = Launcher(database.stock_launchpad(*database.connection(workspace)), workspace.fworker)
    worker = Worker(workspace, Store(launcher.db, database.WORKER_PATIENCE, workspace))
    while True:
        order = pipe.recv()
        worker.hosts, worker.deadline, worker.ending = order["hosts"], order["deadline"], None
        Placement(order["hosts"], order["gpus"]).hold()
        worker.is_first_launch = order["is_new"]
        worker.proven.update(order["proven"])
        stop_now.clear()
        launcher.launch(order["fw_id"], workspace.logs, order["ours"], order["is_new"], errors := io.StringIO())
        if worker.ending is None:  # A job or step that has failed is reported by `status`.
            sys.stderr.write(errors.getvalue())
        pipe.send({"fizzled": order["ours"] and worker.ending is None, **(worker.ending or {})})


class Agent:
    """Hands orders to worker processes, and reports each one's end."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.replies = os.fdopen(os.dup(1), "w", buffering=1)
        os.dup2(2, 1)  # What tasks print must not be taken for a reply.
        self.processes: dict[Connection, multiprocessing.process.BaseProcess] = {}
        self.busy: dict[Connection, int] = {}
        self.frozen: Counter[Connection] = Counter()
        self.single_use: set[Connection] = set()
        """The workers of Fireworks with GPUs. A library chooses its devices once, and keeps their memory."""

    def _introduce_node(self) -> None:
        if (gpus := gpus_here()) and "SLURM_JOB_ID" in os.environ:
            show_only([])
        memory_gb = psutil.virtual_memory().total / 2**30
        self._reply(None, {"gpus": gpus, "memory_gb": memory_gb})

    def _reply(self, fw_id: int | None, reply: Message) -> None:
        self.replies.write(json.dumps({"fw_id": fw_id, **reply}) + "\n")

    def run(self) -> None:
        """Serve until the input closes."""
        unread, looked, pause = b"", time.monotonic(), self.workspace.site.lost_after_seconds / BEATS_PER_TIMEOUT
        try:
            self._introduce_node()
            while True:
                if time.monotonic() - looked > pause:
                    looked = time.monotonic()
                    self._end_frozen_workers()
                for ready in wait([0, *self.processes], pause):
                    if isinstance(ready, Connection):
                        self._collect(ready)
                        continue
                    if not (chunk := os.read(0, 65_536)):
                        return
                    *lines, unread = (unread + chunk).split(b"\n")
                    for line in lines:
                        self._obey(json.loads(line))
        finally:
            self._end_workers()

    def _end_frozen_workers(self) -> None:
        """One that something has stopped would keep its cores for good."""
        for pipe, process in self.processes.items():
            with contextlib.suppress(psutil.Error):
                is_stopped = psutil.Process(process.pid).status() == psutil.STATUS_STOPPED
                self.frozen[pipe] = self.frozen[pipe] + 1 if is_stopped else 0
                if self.frozen[pipe] > BEATS_PER_TIMEOUT:
                    process.kill()

    def _obey(self, order: Message) -> None:
        if order.get("checkpoint"):
            for pipe in self.busy:
                os.kill(self.processes[pipe].pid or 0, signal.SIGUSR1)
            return
        if "fw_id" not in order:
            return self._load(order["kind"])
        idle = [each for each in self.processes if each not in self.busy and each not in self.single_use]
        pipe = idle[0] if idle and not order["gpus"] else self._start_worker(order["kind"])
        if order["gpus"]:
            self.single_use.add(pipe)
        self.busy[pipe] = order["fw_id"]
        with contextlib.suppress(OSError):  # A worker that has just died is collected next.
            pipe.send(order)

    def _load(self, kind: str | None) -> None:
        """Workers inherit what is loaded here, so a wide node loads it once. They report any failure themselves."""
        with contextlib.suppress(Exception):
            _ = code.own_version(), Address.of(self.workspace), kind and code.campaign_class(kind, self.workspace.root)

    def _start_worker(self, kind: str | None) -> Connection:
        self._load(kind)
        ours, theirs = multiprocessing.Pipe()

        def start(parent: int = os.getpid()) -> None:
            self.replies.close()  # The pilot learns of this agent's death when the pipe closes.
            _work(theirs, self.workspace, parent)

        self.processes[ours] = process = multiprocessing.get_context("fork").Process(target=start)
        process.start()
        theirs.close()
        return ours

    def _collect(self, pipe: Connection) -> None:
        try:
            reply = pipe.recv()
        except EOFError, OSError:
            self.processes.pop(pipe).join()
            self.single_use.discard(pipe)
            pipe.close()
            reply = {"died": True}
        has_ended = "unsaved" not in reply
        if has_ended and pipe in self.single_use:
            self.processes[pipe].kill()
        if pipe in self.busy:
            self._reply(self.busy.pop(pipe) if has_ended else self.busy[pipe], reply)

    def _end_workers(self) -> None:
        for process in self.processes.values():
            process.terminate()
        deadline = time.monotonic() + 5
        for process in self.processes.values():
            process.join(max(0, deadline - time.monotonic()))
            process.kill()


if __name__ == "__main__":
    # The pilot decides when to stop. SLURM signals every process of a job, so its signals are its to hear.
    for number in (signal.SIGINT, signal.SIGUSR1):
        signal.signal(number, lambda *_: None)
    raise_limits()
    environment = outside_step()
    os.environ.clear()
    os.environ.update(environment)
    Agent(Workspace(Path(sys.argv[1]))).run()
