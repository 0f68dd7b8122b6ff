"""Which Firework a pilot starts next, and where."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from orchestrator.errors import InputError
from orchestrator.host.resources import Needs, counted
from orchestrator.host.slurm import TIME_MARGIN
from orchestrator.host.workspace import Workspace
from orchestrator.launch.nodes import Node
from orchestrator.launch.packing import Claim, Packer, Room, can_ever_fit
from orchestrator.store import Store
from orchestrator.store.adapter.tickets import Kind, Ticket, Wanted

_LISTING_SHARE = 0.02
"""Of the pilot's time, at most, goes to listing the kinds of work that are ready."""


@dataclass
class Started:
    """A Firework and what it has. Its worker is on the first claim's node."""

    ticket: Ticket
    claims: list[Claim]


class Dispatcher:
    """Takes Fireworks in the queue's order. The first that does not fit has nodes held, and others fill the gaps."""

    def __init__(
        self, workspace: Workspace, store: Store, nodes: Sequence[Node], campaign: str | None, deadline: float
    ) -> None:
        self._site, self._queue, self._nodes, self._deadline = workspace.site, store.queue, nodes, deadline
        ranks = {engine: settings.ranks for engine, settings in self._site.engines.items()}
        self._wanted = Wanted(workspace.fworker, campaign, ranks=ranks)
        self.packer = Packer()
        self.held_for: Kind | None = None
        self.running: dict[int, Started] = {}
        self.unable: dict[Kind, str] = {}
        """Why these nodes cannot run some work, however long it waits."""
        self._requeued: set[int] = set()
        """Of those running, the ones that recovery or a user has queued again before their end was reported."""
        self._longest_seconds: dict[Kind, float] = {}
        self._ready: list[Kind] = []
        self._ready_until = 0.0

    def wanted(self, kind: Kind | None = None) -> Wanted:
        """What this pilot can run: nothing that it is unfit for, and no job too long for the time left."""
        left = (self._deadline - time.time()) / TIME_MARGIN
        return replace(self._wanted, not_ids=self._requeued, not_kinds=self.unable, seconds=left, kind=kind)

    def ready_kinds(self) -> list[Kind]:
        """As of a moment ago, in the queue's order."""
        if (started := time.monotonic()) > self._ready_until:
            self._ready = list(self._queue.ready_kinds(self._wanted))
            self._ready_until = started + max(0.2, (time.monotonic() - started) / _LISTING_SHARE)
        return [kind for kind in self._ready if kind not in self.unable]

    def needs(self, kind: Kind) -> Needs:
        """Of one Firework. A step may get more cores."""
        return self._site.needs(kind.engine, kind.resources)

    def _usable(self, kind: Kind) -> list[Room]:
        return [node.room for node in self._nodes if not node.failure and kind not in node.unfit]

    def _obstacle(self, kind: Kind) -> str | None:
        try:
            needs = self.needs(kind)
        except InputError as error:
            return str(error)
        if can_ever_fit(needs, self._usable(kind)):
            return None
        if can_ever_fit(needs, [node.room for node in self._nodes]):
            return next(filter(None, (node.unfit.get(kind) or node.failure for node in self._nodes)))
        largest = max((node.room for node in self._nodes), key=lambda room: (room.is_open, room.cores))
        has = largest.total if largest.is_open else counted(largest.cores, "core")
        return (
            f"{kind.label} needs {needs}, and there {'is' if len(self._nodes) == 1 else 'are'} "
            f"{counted(len(self._nodes), 'node')} with {has}. Give it a larger machine or allocation, or lower its "
            f"`resources`{f' or env.{kind.engine}.ranks' if kind.engine else ''}"
        )

    def reconsider(self) -> None:
        """A node has come, gone or turned out to be unfit."""
        self.unable = {kind: reason for kind in self.unable if (reason := self._obstacle(kind))}
        if (kind := self.held_for) and (hold := self.packer.hold):
            usable = self._usable(kind)
            if not all(room in usable and room.total.holds(hold.needs.share) for room in hold.rooms):
                self._let_go()

    def forget_absent(self) -> None:
        """Work that has left the queue, as after a revision, is no longer a problem."""
        self.unable = {
            kind: reason
            for kind, reason in self.unable.items()
            if self._queue.count_ready(replace(self._wanted, kind=kind), 1)
        }

    def _let_go(self) -> None:
        self.held_for = self.packer.hold = None

    def _find(self, kind: Kind) -> list[Room] | None:
        if reason := self._obstacle(kind):
            self.unable[kind] = reason
            return None
        if kind == self.held_for:
            return self.packer.find_for_hold(self._usable(kind), time.monotonic())
        seconds = self._longest_seconds.get(kind, math.inf)
        return self.packer.find(self.needs(kind), self._usable(kind), time.monotonic(), seconds)

    def _reserve(self, kind: Kind | None = None) -> Ticket | None:
        while (ticket := self._queue.reserve(self.wanted(kind))) and ticket.fw_id in self.running:
            self._requeued.add(ticket.fw_id)
            self._queue.put_back(ticket.fw_id)
        return ticket

    def next(self, before_wide_step: Callable[[], object]) -> Started | None:
        """Reserve a Firework that can start now, and give it its place."""
        if not any(node.room.is_open and node.room.free.cores for node in self._nodes):
            return None
        if started := self._first_of(self._urgent_kinds()):
            return started
        while ticket := self._reserve():
            if ticket.spec.get("useful_ranks", 1) > 1 and self.running:
                before_wide_step()
            if started := self.place(ticket):
                return started
            if ticket.kind not in self.unable:
                if not self.held_for:
                    self.held_for = ticket.kind
                    self.packer.keep_for(self.needs(ticket.kind), self._usable(ticket.kind), time.monotonic())
                return self._first_of(iter(self.ready_kinds()))
        self._let_go()
        return None

    def _urgent_kinds(self) -> Iterator[Kind]:
        """What nodes are held for. Then work for free GPUs, but never to the exclusion of all other work."""
        if (kind := self.held_for) and not self._queue.count_ready(self.wanted(kind), 1):
            self._let_go()
        elif kind:
            yield kind
        has_free_gpu = any(node.room.is_open and node.room.free.gpus for node in self._nodes)
        jobs = (each for each in self.running.values() if each.ticket.kind.engine)
        if has_free_gpu and not all(each.claims[0].gpus for each in jobs):
            yield from (each for each in self.ready_kinds() if not self._obstacle(each) and self.needs(each).share.gpus)

    def _first_of(self, kinds: Iterator[Kind]) -> Started | None:
        for kind in kinds:
            if self._find(kind) and (ticket := self._reserve(kind)) and (started := self.place(ticket)):
                return started
        return None

    def place(self, ticket: Ticket) -> Started | None:
        """Give a reserved Firework its place, or else put it back."""
        kind, now = ticket.kind, time.monotonic()
        if not (rooms := self._find(kind)):
            self._queue.put_back(ticket.fw_id)
            return None
        if kind == self.held_for:
            self._let_go()
        claims = self.packer.take(self.needs(kind).share, rooms, now)
        if "useful_ranks" in ticket.spec and "cores" not in kind.resources:
            more = min(ticket.spec["useful_ranks"], self._site.max_step_ranks) - 1
            claims += self.packer.take_more_cores(more, rooms if claims[0].gpus else self._usable(kind), now)
        self.running[ticket.fw_id] = started = Started(ticket, claims)
        return started

    def end(self, fw_id: int, is_whole: bool) -> Started:
        """Free a Firework's place. One that ran to its end `is_whole`, and shows how long its kind takes."""
        started = self.running.pop(fw_id)
        self._requeued.discard(fw_id)
        for claim in started.claims:
            claim.room.give_back(claim)
        if is_whole and (kind := started.ticket.kind).engine:
            seconds = time.monotonic() - started.claims[0].started
            self._longest_seconds[kind] = max(seconds, self._longest_seconds.get(kind, 0))
        return started
