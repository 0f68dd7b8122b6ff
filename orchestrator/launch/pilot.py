"""The pilot: fills one machine or allocation with work.

It reserves Fireworks, counts the free cores of each node, and sends orders to one agent per node.
"""

from __future__ import annotations

import math
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from orchestrator.errors import InputError, WorkError
from orchestrator.host.environment import outside_step
from orchestrator.host.slurm import TIME_MARGIN, Allocation
from orchestrator.host.workspace import Workspace
from orchestrator.launch import fireworks_tools
from orchestrator.launch.nodes import Node, nodes_of, with_news
from orchestrator.lifecycle import recovery
from orchestrator.store import Store
from orchestrator.store.adapter.tickets import Ticket, Wanted

MAX_FAULTS_IN_A_ROW = 20
_FIRST_POLL = 0.05
_LAST_PATIENCE = 5


class Pilot:
    """Works on every campaign, or on one until it ends."""

    def __init__(
        self, workspace: Workspace, store: Store, cores: int | None = None, campaign: str | None = None
    ) -> None:
        self.workspace, self.store, self.site, self.campaign = workspace, store, workspace.site, campaign
        allocation = Allocation.current()
        self.deadline = allocation.deadline if allocation else math.inf
        self.nodes = nodes_of(workspace, allocation, cores)
        self.running: dict[int, tuple[Ticket, list[Node]]] = {}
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
            self._environment = {**outside_step(), **fireworks_tools.environment(self.workspace)}
            recovery.sweep(self.store, self.site, force=True)
            if reserved and (ticket := self.store.queue.find(reserved)) and ticket.state == "RESERVED":
                self._place(ticket)
            self._loop(tick)
        finally:
            self._shut_down()
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _on_signal(self, number: int, _frame: object) -> None:
        if self.signal == number == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal = number
        self.store.patience.seconds = _LAST_PATIENCE  # Recovery puts back what this pilot then cannot.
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

    def _wanted(self) -> Wanted:
        """What this pilot can run: no campaign that it is unfit for, and no job too long for the time left."""
        left = (self.deadline - time.time()) / TIME_MARGIN
        ranks = {engine: settings.ranks for engine, settings in self.site.engines.items()}
        return Wanted(self.workspace.fworker, self.campaign, self._requeued, self.problems, left, ranks)

    def _fill(self) -> None:
        while any(node.free for node in self.nodes) and not self.signal:
            if not (ticket := self.store.queue.reserve(self._wanted())):
                return
            if ticket.fw_id in self.running:
                self._requeued.add(ticket.fw_id)
                self.store.queue.put_back(ticket.fw_id)
                continue
            if ticket.spec.get("useful_ranks", 1) > 1 and self.running:
                self._collect(1.0)  # The Firework that opened this step is about to give its cores back.
            if not self._place(ticket):
                # Nothing else starts until enough cores are free, so a wide job is never starved.
                self.store.queue.put_back(ticket.fw_id)
                if ticket.campaign not in self.problems:
                    return

    def _place(self, ticket: Ticket) -> bool:
        """Start a Firework if it fits. An engine stays on one node; a step takes what is free anywhere."""
        spec, name = ticket.spec, ticket.campaign
        nodes = sorted((node for node in self.nodes if name not in node.unfit), key=lambda node: -node.free)
        ranks = self.site.ranks(spec["engine"]) if ticket.task == "Simulate" else 1
        if name and ranks > max(node.cores for node in self.nodes):
            self.problems[name] = f"env.{spec['engine']}.ranks is {ranks}, more than the cores that a node has here"
        if not nodes or nodes[0].free < ranks:
            return False
        taken = [nodes[0]] * ranks
        if "useful_ranks" in spec:
            spread = [node for core in range(nodes[0].free) for node in nodes if node.free > core]
            taken = sorted(spread[: min(spec["useful_ranks"], self.site.max_step_ranks)], key=nodes.index)
        for node in taken:
            node.free -= 1
        self.running[ticket.fw_id] = ticket, taken
        self.launched += 1
        order: dict[str, Any] = {
            "fw_id": ticket.fw_id,
            "deadline": self.deadline,
            "ours": bool(ticket.task),
            "is_new": ticket.is_new,
        }
        order |= {"hosts": [node.name for node in taken], "proven": sorted(taken[0].proven)}
        taken[0].start(self._environment)
        taken[0].send({**order, "kind": self._kind_of(name) if name else None})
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
        ticket, taken = self.running.pop(reply["fw_id"])
        self._requeued.discard(ticket.fw_id)
        for node in taken:
            node.free += 1
        if "unfit" in reply and (name := ticket.campaign):
            self.store.queue.requeue([ticket.fw_id])
            self.launched -= 1
            taken[0].unfit.add(name)
            if all(name in node.unfit for node in self.nodes):
                self.problems[name] = reply["unfit"]
        elif reply.get("died") or reply.get("fizzled"):
            self._release(ticket, None if self.signal else "its worker died")
            self._faults += 1
            if self._faults >= MAX_FAULTS_IN_A_ROW + sum(node.cores for node in self.nodes):
                raise WorkError(f"{self._faults} Fireworks in a row lost their worker; the messages above say why")
        else:
            self._faults = 0
            taken[0].proven.update(filter(None, [reply.get("proven")]))

    def _release(self, ticket: Ticket, loss: str | None) -> None:
        if ticket.task:
            recovery.release(self.store, self.site, ticket, loss)
        else:
            print(f"Firework {ticket.fw_id} was cut off; see `lpad detect_lostruns`", file=sys.stderr)

    def _work_may_come(self, idle_seconds: float) -> bool:
        """With nothing running here: whether to stay."""
        names = [self.campaign] if self.campaign else None
        running = {each["_id"] for each in self.store.campaigns.all(running=True) if not names or each["_id"] in names}
        if self.store.queue.count_ready(wanted := self._wanted(), 1):
            return True
        if self.deadline < math.inf and self.store.queue.count_ready(replace(wanted, seconds=math.inf), 1):
            print(
                "Each job that is left needs more time than this allocation has; see `hexworks plan`", file=sys.stderr
            )
            return False
        if self.campaign:
            return bool(running - set(self.problems))
        expected = running - set(self.problems) or any(seed.state != "FIZZLED" for seed in self.store.queue.seeds())
        return bool(expected) and idle_seconds < self.site.idle_seconds

    def _shut_down(self) -> None:
        """End the workers and their engines, then put back what they had."""
        for node in self.nodes:
            node.hang_up()
        for node in self.nodes:
            node.wait()
        for ticket, _ in self.running.values():
            # A step has no checkpoint, so one that is longer than any allocation must not be tried for ever.
            timed_out = "useful_ranks" in ticket.spec and self.signal == signal.SIGUSR1
            self._release(ticket, "the allocation ran out of time" if timed_out else None)

    def raise_problems(self) -> None:
        """Raise InputError if there was a campaign that this pilot could not run."""
        if self.problems:
            raise InputError("; ".join(f"cannot run {name} here: {why}" for name, why in self.problems.items()))
