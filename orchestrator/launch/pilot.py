"""The pilot: fills one machine or allocation with work.

It starts the Fireworks that its dispatcher chooses, through one agent on each node.
"""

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
from orchestrator.host.process import say_once
from orchestrator.host.slurm import Allocation
from orchestrator.host.workspace import Workspace
from orchestrator.launch import fireworks_tools
from orchestrator.launch.dispatch import Dispatcher, Started
from orchestrator.launch.idle import IdleCores
from orchestrator.launch.nodes import Node, nodes_of, with_news
from orchestrator.lifecycle import recovery
from orchestrator.store import Store
from orchestrator.store.adapter.tickets import Ticket

MAX_FAULTS_IN_A_ROW = 20
MAX_FAILED_STARTS = 3
_FIRST_POLL = 0.05
_LAST_PATIENCE = 5
_TIMED_OUT = "the allocation ran out of time, and it had no checkpoint. Raise `walltime` in fw_config/my_qadapter.yaml"


class Pilot:
    """Works on every campaign, or on one until it ends."""

    def __init__(
        self, workspace: Workspace, store: Store, cores: int | None = None, campaign: str | None = None
    ) -> None:
        self.workspace, self.store, self.site, self.campaign = workspace, store, workspace.site, campaign
        allocation = Allocation.current()
        self.deadline = allocation.deadline if allocation else math.inf
        self.nodes = nodes_of(workspace, allocation, cores)
        self._dispatcher = Dispatcher(workspace, store, self.nodes, campaign, self.deadline)
        self.running = self._dispatcher.running
        self._by_room = {node.room: node for node in self.nodes}
        self._idle = None
        if allocation:
            surplus = {} if cores else allocation.surplus()
            self._idle = IdleCores(store, self.nodes, self._dispatcher, surplus, self.site.lost_after_seconds / 6)
        self._announced: set[str | None] = {None}
        self._reserved: Ticket | None = None
        self._most_workers, self._admitted, self._admitted_until = 0, math.inf, 0.0
        self.launched = 0
        self.signal: int | None = None
        self._stop_by = math.inf
        self._is_warned = False
        self._unsaved: set[int] = set()
        """The Fireworks that had no checkpoint when SLURM's warning came."""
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
                self._reserved = ticket
            self._loop(tick)
        finally:
            self._shut_down()
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _on_signal(self, number: int, _frame: object) -> None:
        if self.signal == number == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal = number
        self._is_warned |= number == signal.SIGUSR1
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
            obstacle = "the allocation is ending" if draining else self._fill()
            if self._idle:
                self._idle.look(obstacle)
            elif obstacle and not draining:
                say_once(f"Some cores are idle, because {obstacle}")
            if self.running or (self._reserved and not draining):
                busy_at = time.monotonic()
            elif draining or not self._work_may_come(time.monotonic() - busy_at):
                return
            pause = _FIRST_POLL if self._collect(pause) else min(2 * pause, 0.25 if self.running else 0.5)
            if time.monotonic() - swept > self.site.lost_after_seconds / recovery.SWEEPS_PER_TIMEOUT:
                recovery.sweep(self.store, self.site)
                swept = time.monotonic()
            tick()

    def _fill(self) -> str | None:
        """Start all that can start. Returns any reason, apart from the queue and the nodes, why no more did."""
        for node in self.nodes:
            node.tend(self._environment)
        if self._reserved and any(node.room.is_open for node in self.nodes):
            self._start(self._dispatcher.place(self._reserved))
            self._reserved = None
        while not self.signal:
            if not self._database_admits_another():
                return "the database admits no more connections; raise the hard limit on its open files (`ulimit -Hn`)"
            # The Firework that opened a step is about to give its cores back.
            if not self._start(self._dispatcher.next(before_wide_step=lambda: self._collect(1.0))):
                break
        return None

    def _database_admits_another(self) -> bool:
        """A worker that the server turned away would hold its core and do nothing."""
        workers = self._most_workers = max(self._most_workers, len(self.running))
        if not self.running or len(self.running) < workers or workers >= sum(node.cores for node in self.nodes):
            return True
        # Not asked again at once, since workers that have only just been made have yet to connect.
        if time.monotonic() > self._admitted_until:
            room = self.store.room_for_workers()
            self._admitted = math.inf if room is None else workers + room
            self._admitted_until = time.monotonic() + self.site.lost_after_seconds
        return workers < self._admitted

    def _start(self, started: Started | None) -> bool:
        if started is None:
            return False
        ticket, claims = started.ticket, started.claims
        node, order_of = self._by_room[claims[0].room], [claim.room for claim in claims].index
        rooms = sorted((claim.room for claim in claims for _ in range(claim.share.cores)), key=order_of)
        self.launched += 1
        order: dict[str, Any] = {"fw_id": ticket.fw_id, "deadline": self.deadline, "proven": sorted(node.proven)}
        order |= {"ours": bool(ticket.task), "is_new": ticket.is_new, "hosts": [room.name for room in rooms]}
        order["gpus"] = {claim.room.name: claim.gpus for claim in claims if claim.gpus}
        kind = self._kind_of(ticket.campaign) if ticket.campaign else None
        node.send({**order, "kind": kind})
        if kind not in self._announced:  # The other nodes import the campaign's code before their first job is due.
            self._announced.add(kind)
            for other in self.nodes:
                other.send({"kind": kind})
        return True

    def _collect(self, timeout: float) -> bool:
        """Wait for replies, and act on them. Returns whether there were any."""
        answering = with_news(self.nodes, timeout)
        for node in answering:
            if (replies := node.receive()) is None:
                self._lose(node)
            for reply in replies or ():
                if reply["fw_id"] is None:
                    node.open(reply["gpus"], reply["memory_gb"])
                    self._dispatcher.reconsider()
                elif "unsaved" in reply:
                    self._unsaved.add(reply["fw_id"])
                    say_once("Some work has no checkpoint, and will start again unless it ends in time.")
                else:
                    self._settle(node, reply)
        return bool(answering)

    def _lose(self, node: Node) -> None:
        node.close()
        self._dispatcher.reconsider()
        for fw_id in [key for key, each in self.running.items() if each.claims[0].room is node.room]:
            self._settle(node, {"fw_id": fw_id, "died": True})
        if all(each.failures >= MAX_FAILED_STARTS for each in self.nodes):
            raise WorkError("no node's agent starts; the messages above say why")

    def _settle(self, node: Node, reply: dict[str, Any]) -> None:
        is_lost = reply.get("died") or reply.get("fizzled")
        ticket = self._dispatcher.end(reply["fw_id"], is_whole=not is_lost and "unfit" not in reply).ticket
        if "unfit" in reply:
            self.store.queue.requeue([ticket.fw_id])
            self.launched -= 1
            if len(self.nodes) > 1:
                say_once(f"{node.name} cannot run {ticket.kind.label}: {reply['unfit']}")
            node.unfit[ticket.kind] = reply["unfit"]
            self._dispatcher.reconsider()
        elif is_lost:
            self._release(ticket, None if self.signal else "its worker died")
            self._faults += 1
            if self._faults >= MAX_FAULTS_IN_A_ROW + sum(each.cores for each in self.nodes):
                raise WorkError(f"{self._faults} Fireworks in a row lost their worker; the messages above say why")
        else:
            self._faults = 0
            node.proven.update(filter(None, [reply.get("proven")]))

    def _release(self, ticket: Ticket, loss: str | None) -> None:
        if ticket.task:
            recovery.release(self.store, self.site, ticket, loss)
        else:
            print(f"Firework {ticket.fw_id} was cut off; see `lpad detect_lostruns`", file=sys.stderr)

    def _work_may_come(self, idle_seconds: float) -> bool:
        """With nothing running here: whether to stay."""
        names = [self.campaign] if self.campaign else None
        running = {each["_id"] for each in self.store.campaigns.all(running=True) if not names or each["_id"] in names}
        if self.store.queue.count_ready(wanted := self._dispatcher.wanted(), 1):
            return True
        self._dispatcher.forget_absent()
        running -= {kind.campaign for kind in self._dispatcher.unable}
        if self.deadline < math.inf and self.store.queue.count_ready(replace(wanted, seconds=math.inf), 1):
            print(
                "Each job that is left needs more time than this allocation has; see `hexworks plan`", file=sys.stderr
            )
            return False
        if self.campaign:
            return bool(running)
        expected = running or any(seed.state != "FIZZLED" for seed in self.store.queue.seeds())
        return bool(expected) and idle_seconds < self.site.idle_seconds

    def _shut_down(self) -> None:
        """End the workers and their engines, then put back what they had."""
        for node in self.nodes:
            node.hang_up()
        for node in self.nodes:
            node.wait()
        for ticket in [each.ticket for each in self.running.values()]:
            # Steps and jobs without a checkpoint may be longer than any allocation, and must not be tried for ever.
            is_unsaved = "useful_ranks" in ticket.spec or ticket.fw_id in self._unsaved
            self._release(ticket, _TIMED_OUT if self._is_warned and is_unsaved else None)
        if self._idle:
            self._idle.close()

    def raise_problems(self) -> None:
        """Raise InputError if there was a campaign that this pilot could not run."""
        if problems := {f"cannot run {kind.campaign} here: {why}" for kind, why in self._dispatcher.unable.items()}:
            raise InputError("; ".join(sorted(problems)))
