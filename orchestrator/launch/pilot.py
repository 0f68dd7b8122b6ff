"""The pilot: fills one machine or allocation with work.

It reserves Fireworks, counts the free cores of each node, and sends orders to one agent per node.
"""

from __future__ import annotations

import math
import os
import signal
import sys
import time
from collections.abc import Callable
from functools import cache
from typing import Any

from orchestrator.errors import InputError, WorkError
from orchestrator.host.process import ONE_THREAD
from orchestrator.host.slurm import TIME_MARGIN, Allocation
from orchestrator.host.workspace import Workspace
from orchestrator.launch import fireworks_tools
from orchestrator.launch.nodes import Node, nodes_of, with_news
from orchestrator.lifecycle import recovery
from orchestrator.store import Store
from orchestrator.store.queue import SEEDS, TASK_MODULE, Firework, worker_query

MAX_FAULTS_IN_A_ROW = 20
_FIRST_POLL = 0.05


class Pilot:
    """Works on every campaign, or on one until it ends."""

    def __init__(
        self, workspace: Workspace, store: Store, cores: int | None = None, campaign: str | None = None
    ) -> None:
        self.workspace, self.store, self.site, self.campaign = workspace, store, workspace.site, campaign
        allocation = Allocation.current()
        self.deadline = allocation.deadline if allocation else math.inf
        self.nodes = nodes_of(workspace, allocation, cores)
        self.query = worker_query(workspace.fworker) | ({"spec.campaign_name": campaign} if campaign else {})
        self.running: dict[int, tuple[Firework, list[Node]]] = {}
        self._requeued: set[int] = set()
        """Of those running, the ones that recovery or a user has queued again before their end was reported."""
        self.problems: dict[str, str] = {}
        """Why this pilot cannot run some campaigns."""
        self.launched = 0
        self.signal: int | None = None
        self._stop_by = math.inf
        self._faults = 0
        self._kind_of = cache(lambda name: found["kind"] if (found := store.campaigns.find(name)) else None)

    def run(self, reserved: int | None = None, tick: Callable[[], None] = lambda: None) -> None:
        """Work until no more can come, or a signal says to stop. `reserved` is qlaunch's Firework."""
        stops = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1)
        previous = {number: signal.signal(number, self._on_signal) for number in stops}
        try:
            self._environment = {**os.environ, **ONE_THREAD, **fireworks_tools.environment(self.workspace)}
            recovery.sweep(self.store, self.site, force=True)
            if reserved and (firework := self.store.queue.find(reserved)) and firework["state"] == "RESERVED":
                self._place(firework)
            self._loop(tick)
        finally:
            self._shut_down()
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _on_signal(self, number: int, _frame: object) -> None:
        if self.signal == number == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal = number
        grace = self.site.checkpoint_seconds if number == signal.SIGUSR1 else 0
        self._stop_by = min(self._stop_by, time.monotonic() + grace)

    def _loop(self, tick: Callable[[], None]) -> None:
        pause, swept, busy_at, draining = _FIRST_POLL, time.monotonic(), time.monotonic(), False
        while time.monotonic() < self._stop_by:
            if not self.signal and time.time() > self.deadline - 5:
                self._on_signal(signal.SIGUSR1, None)
            if self.signal and not draining:
                draining = True
                for node in self.nodes:
                    node.send({"checkpoint": True})
            if not draining:
                self._fill()
            if self.running:
                busy_at = time.monotonic()
            elif draining or not self._work_may_come(time.monotonic() - busy_at):
                return
            pause = _FIRST_POLL if self._collect(pause) else min(2 * pause, 0.25 if self.running else 0.5)
            if time.monotonic() - swept > self.site.lost_after_seconds / recovery.SWEEPS_PER_TIMEOUT:
                recovery.sweep(self.store, self.site)
                swept = time.monotonic()
            tick()

    def _wanted(self) -> dict[str, Any]:
        """What this pilot can run: no campaign that it is unfit for, and no job too long for the time left."""
        conditions: list[dict[str, Any]] = [self.query]
        if self._requeued:
            conditions.append({"fw_id": {"$nin": list(self._requeued)}})
        if self.problems:
            conditions.append({"spec.campaign_name": {"$nin": list(self.problems)}})
        if self.deadline < math.inf:
            left = (self.deadline - time.time()) / TIME_MARGIN
            wide = [
                {"spec.engine": engine, "spec.checkpoint_seconds": {"$lte": left * self.site.ranks(engine)}}
                for engine in ("lammps", "siesta")
            ]
            conditions.append({"$nor": [{"spec.checkpoint_seconds": {"$gt": left}, "$nor": wide}]})
        return {"$and": conditions}

    def _fill(self) -> None:
        while any(node.free for node in self.nodes) and not self.signal:
            if not (firework := self.store.queue.reserve(self._wanted())):
                return
            if firework["fw_id"] in self.running:
                self._requeued.add(firework["fw_id"])
                self.store.queue.put_back(firework["fw_id"])
                continue
            if firework["spec"].get("useful_ranks", 1) > 1 and self.running:
                self._collect(1.0)  # The Firework that opened this step is about to give its cores back.
            if not self._place(firework):
                # Nothing else starts until enough cores are free, so a wide job is never starved.
                self.store.queue.put_back(firework["fw_id"])
                if firework["spec"].get("campaign_name") not in self.problems:
                    return

    def _place(self, firework: Firework) -> bool:
        """Start a Firework if it fits. An engine stays on one node; a step takes what is free anywhere."""
        spec, name = firework["spec"], firework["spec"].get("campaign_name")
        nodes = sorted((node for node in self.nodes if name not in node.unfit), key=lambda node: -node.free)
        ranks = self.site.ranks(spec.get("engine", ""))
        if ranks > max(node.cores for node in self.nodes):
            self.problems[name] = f"env.{spec['engine']}.ranks is {ranks}, more than the cores that a node has here"
        if not nodes or nodes[0].free < ranks:
            return False
        taken = [nodes[0]] * ranks
        if "useful_ranks" in spec:
            spread = [node for core in range(nodes[0].free) for node in nodes if node.free > core]
            taken = sorted(spread[: min(spec["useful_ranks"], self.site.max_step_ranks)], key=nodes.index)
        for node in taken:
            node.free -= 1
        self.running[firework["fw_id"]] = firework, taken
        self.launched += 1
        order = {"fw_id": firework["fw_id"], "campaign": name, "deadline": self.deadline, "ours": _is_ours(firework)}
        order |= {"hosts": [node.name for node in taken], "solo": bool(name) and not firework["launches"]}
        order["kind"] = self._kind_of(name) if name else None
        taken[0].start(self._environment)
        taken[0].send(order)
        return True

    def _collect(self, timeout: float) -> bool:
        """Wait for replies, and act on them. Returns whether there were any."""
        answering = with_news(self.nodes, timeout)
        for node in answering:
            if (replies := node.receive()) is None:
                replies = [{"fw_id": key, "died": True} for key, (_, taken) in self.running.items() if taken[0] is node]
            for reply in replies:
                self._settle(reply)
        return bool(answering)

    def _settle(self, reply: dict[str, Any]) -> None:
        firework, taken = self.running.pop(reply["fw_id"])
        self._requeued.discard(reply["fw_id"])
        for node in taken:
            node.free += 1
        if "unfit" in reply:
            name = firework["spec"]["campaign_name"]
            self.store.queue.requeue([reply["fw_id"]])
            self.launched -= 1
            taken[0].unfit.add(name)
            if all(name in node.unfit for node in self.nodes):
                self.problems[name] = reply["unfit"]
        elif reply.get("died") or reply.get("fizzled"):
            self._release(firework, None if self.signal else "its worker died")
            self._faults += 1
            if self._faults >= MAX_FAULTS_IN_A_ROW + sum(node.cores for node in self.nodes):
                raise WorkError(f"{self._faults} Fireworks in a row lost their worker; the messages above say why")
        else:
            self._faults = 0

    def _release(self, firework: Firework, loss: str | None) -> None:
        if _is_ours(firework):
            recovery.release(self.store, self.site, firework["fw_id"], loss)
        else:
            print(f"Firework {firework['fw_id']} was cut off; see `lpad detect_lostruns`", file=sys.stderr)

    def _work_may_come(self, idle_seconds: float) -> bool:
        """With nothing running here: whether to stay."""
        names = [self.campaign] if self.campaign else None
        running = {each["_id"] for each in self.store.campaigns.all(running=True) if not names or each["_id"] in names}
        if self.store.queue.count(["READY"], self._wanted(), 1):
            return True
        if self.deadline < math.inf and self.store.queue.count(["READY"], self.query, 1):
            return False  # All that is left is too long for this allocation.
        if self.campaign:
            return bool(running - set(self.problems))
        expected = running - set(self.problems) or self.store.queue.count(["RESERVED", "RUNNING"], SEEDS, 1)
        return bool(expected) and idle_seconds < self.site.idle_seconds

    def _shut_down(self) -> None:
        """End the workers and their engines, then put back what they had."""
        for node in self.nodes:
            node.hang_up()
        for node in self.nodes:
            node.wait()
        for firework, _ in self.running.values():
            # A step has no checkpoint, so one that is longer than any allocation must not be tried for ever.
            timed_out = "useful_ranks" in firework["spec"] and self.signal == signal.SIGUSR1
            self._release(firework, "the allocation ran out of time" if timed_out else None)

    def raise_problems(self) -> None:
        """Raise InputError if there was a campaign that this pilot could not run."""
        if self.problems:
            raise InputError("; ".join(f"cannot run {name} here: {why}" for name, why in self.problems.items()))


def _is_ours(firework: Firework) -> bool:
    return any(TASK_MODULE in task.get("_fw_name", "") for task in firework["spec"]["_tasks"])
