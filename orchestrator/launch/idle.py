"""Accounts for every core of an allocation that runs nothing."""

import contextlib
import math
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from orchestrator.host.resources import counted
from orchestrator.launch.dispatch import Dispatcher
from orchestrator.launch.nodes import Node
from orchestrator.store import Store
from orchestrator.store.base import DatabaseError, token

_LOOK_SECONDS = 0.5
_SURPLUS = "SLURM has granted more than `ntasks_per_node` in fw_config/my_qadapter.yaml; raise that to use them"


class IdleCores:
    """A reason that lasts `patience` seconds goes to the log and to `hexworks status`. All are in the summary."""

    def __init__(
        self, store: Store, nodes: Sequence[Node], dispatcher: Dispatcher, surplus: Mapping[str, int], patience: float
    ) -> None:
        self._store, self._nodes, self._dispatcher = store, nodes, dispatcher
        self._surplus, self._patience, self._id = surplus, patience, token()
        self._core_seconds: dict[str, float] = defaultdict(float)
        self._idle: dict[str, Counter[str]] = {}
        """By reason, the cores of each node."""
        self._since: dict[str, float] = {}
        self._logged: set[tuple[str, str]] = set()
        self._note = ""
        self._began = self._looked = self._noted = time.monotonic()

    def _why(self, node: Node) -> str:
        dispatcher = self._dispatcher
        if not node.room.is_open:
            return node.failure or "the node's agent is starting"
        if (hold := dispatcher.packer.hold) and (kind := dispatcher.held_for) and kind not in node.unfit:
            return f"{kind.label} waits for {hold.needs}"
        return next(iter(node.unfit.values()), "")

    def _why_nothing_starts(self) -> str:
        dispatcher = self._dispatcher
        if reason := next(iter(dispatcher.unable.values()), None):
            return reason
        any_length, queue = replace(wanted := dispatcher.wanted(), seconds=math.inf), self._store.queue
        if dispatcher.ready_kinds() and queue.count_ready(any_length, 1) and not queue.count_ready(wanted, 1):
            return "the jobs that wait need more time than the allocation has left"
        return "no job is ready"

    def look(self, overriding: str | None) -> None:
        """Call this when all that can start has started. `overriding` is a reason that holds for every node."""
        if (now := time.monotonic()) - self._looked < _LOOK_SECONDS:
            return
        idle: dict[str, Counter[str]] = defaultdict(Counter)
        for node in self._nodes:
            if cores := node.room.free.cores:
                idle[overriding or self._why(node)][node.name] = cores
        if "" in idle:
            idle[self._why_nothing_starts()].update(idle.pop(""))
        if self._surplus:
            idle[_SURPLUS].update(self._surplus)
        for reason, nodes in idle.items():
            self._core_seconds[reason] += nodes.total() * (now - self._looked)
        self._idle, self._looked = idle, now
        self._since = {reason: self._since.get(reason, now) for reason in idle}
        self._report([reason for reason, since in self._since.items() if now - since >= self._patience])

    def _line(self, reason: str) -> str:
        names = list(nodes := self._idle[reason])
        where = ", ".join(names) if len(names) <= 4 else f"{names[0]} and {len(names) - 1} other nodes"
        return f"{counted(nodes.total(), 'core')} idle on {where}: {reason}"

    def _report(self, lasting: Sequence[str]) -> None:
        for reason in lasting:
            if new := {(reason, node) for node in self._idle[reason]} - self._logged:
                self._logged |= new
                print(self._line(reason), file=sys.stderr, flush=True)
        note = "; ".join(map(self._line, lasting))
        if (note or self._note) and self._looked - self._noted > min(self._patience, 20):
            self._note, self._noted = note, self._looked
            self._store.workers.note(self._id, note)

    def close(self) -> None:
        """Print where the allocation's time went."""
        if self._note:
            with contextlib.suppress(DatabaseError):
                self._store.workers.note(self._id, "")
        cores = sum(node.cores for node in self._nodes) + sum(self._surplus.values())
        paid = cores * (self._looked - self._began)
        for reason, seconds in sorted(self._core_seconds.items(), key=lambda each: -each[1]):
            print(f"Idle for {seconds / 3600:.3g} core-hours ({seconds / paid:.1%}): {reason}", file=sys.stderr)
