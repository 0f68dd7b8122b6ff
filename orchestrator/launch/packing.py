"""Which cores, GPUs and memory each Firework gets. It knows neither the queue nor the clock.

Work that does not fit may have nodes held for it. Other work still starts there if it cannot delay that work: it
takes only what will be left over, or it is known to be short beside the jobs that are being waited for.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from orchestrator.host.resources import Needs, Share

FILLER_SHARE = 0.5
"""Held cores may run work that takes this share of the time for which the awaited jobs have already run."""
_ONE_CORE = Share(cores=1)


@dataclass(eq=False)
class Claim:
    """What one Firework has of one node."""

    room: Room
    share: Share
    gpus: list[str]
    started: float


class Room:
    """One node's resources."""

    def __init__(self, name: str, cores: int) -> None:
        self.name, self.cores = name, cores
        self.total = Share(cores, 1_000_000, math.inf)
        """Until the node has said what it has, anything may fit."""
        self.is_open = False
        self.claims: list[Claim] = []
        self._taken, self._gpus = Share(), list[str]()

    def open(self, gpus: Sequence[str], memory_gb: float) -> None:
        """Take work from now on."""
        self.total, self._gpus, self.is_open = Share(self.cores, len(gpus), memory_gb), list(gpus), True

    @property
    def free(self) -> Share:
        """What no Firework has."""
        return self.total - self._taken

    def take(self, share: Share, now: float) -> Claim:
        """It must be free."""
        in_use = {gpu for claim in self.claims for gpu in claim.gpus} if share.gpus else ()
        claim = Claim(self, share, [gpu for gpu in self._gpus if gpu not in in_use][: share.gpus], now)
        self.claims.append(claim)
        self._taken += share
        return claim

    def give_back(self, claim: Claim) -> None:
        """Undo `take`."""
        self.claims.remove(claim)
        self._taken -= claim.share


@dataclass
class Hold:
    """Nodes that are kept for some work. It can start once the jobs that were there first, and any fillers, end."""

    needs: Needs
    rooms: list[Room]
    since: float
    in_the_way: set[Claim] = field(default_factory=set)

    def awaited(self, room: Room) -> tuple[list[Claim], Share]:
        """Claims whose end makes room, and what is then left over. The youngest are likely to end first."""
        need, free, claims = self.needs.share, room.free, []
        for claim in reversed(room.claims):
            helps = (
                free.cores < need.cores
                or (free.gpus < need.gpus and claim.share.gpus)
                or (free.memory_gb < need.memory_gb and claim.share.memory_gb)
            )
            if helps and claim in self.in_the_way:
                free += claim.share
                claims.append(claim)
        return claims, free - need

    def longest_filler_seconds(self, now: float) -> float:
        """Zero once only fillers are in the way, so that they cannot follow each other for ever."""
        starts = [claim.started for room in self.rooms for claim in self.awaited(room)[0]]
        return FILLER_SHARE * (now - min(starts)) if starts and min(starts) <= self.since else 0


def can_ever_fit(needs: Needs, rooms: Sequence[Room]) -> bool:
    """Once nothing else runs."""
    return sum(room.total.holds(needs.share) for room in rooms) >= needs.nodes


class Packer:
    """Hands out the rooms that each call names."""

    def __init__(self) -> None:
        self.hold: Hold | None = None

    def keep_for(self, needs: Needs, rooms: Sequence[Room], now: float) -> None:
        """Hold the nodes that are nearest to having room."""
        large = [room for room in rooms if room.total.holds(needs.share)]
        large.sort(key=lambda room: (not room.is_open, room.free.gpus < needs.share.gpus, -room.free.cores))
        held = large[: needs.nodes]
        self.hold = Hold(needs, held, now, {claim for room in held for claim in room.claims})

    def _left_over(self, room: Room) -> Share:
        """Of what is free, the part that the hold can do without."""
        if not self.hold or room not in self.hold.rooms:
            return room.free
        free, spare = room.free, self.hold.awaited(room)[1]
        return Share(min(free.cores, spare.cores), min(free.gpus, spare.gpus), min(free.memory_gb, spare.memory_gb))

    def find(self, needs: Needs, rooms: Sequence[Room], now: float, seconds: float = math.inf) -> list[Room] | None:
        """The nodes on which work of this length may start now. The emptiest come first, to share out bandwidth."""
        fitting = [room for room in rooms if room.is_open and room.free.holds(needs.share)]
        fitting.sort(key=lambda room: -room.free.cores)
        if self.hold:
            clear = [room for room in fitting if self._left_over(room).holds(needs.share)]
            if len(clear) >= needs.nodes or seconds >= self.hold.longest_filler_seconds(now):
                fitting = clear
        return fitting[: needs.nodes] if len(fitting) >= needs.nodes else None

    def find_for_hold(self, rooms: Sequence[Room], now: float) -> list[Room] | None:
        """As `find`, for the work that nodes are held for. It need not start on those."""
        return Packer().find(self.hold.needs, rooms, now) if self.hold else None

    def take(self, share: Share, rooms: Sequence[Room], now: float) -> list[Claim]:
        """Of each of the nodes that `find` gave."""
        claims = []
        for room in rooms:
            is_filler = not self._left_over(room).holds(share)
            claims.append(room.take(share, now))
            if self.hold and is_filler:
                self.hold.in_the_way.add(claims[-1])
        return claims

    def take_more_cores(self, count: int, rooms: Sequence[Room], now: float) -> list[Claim]:
        """Up to this many, from the emptiest nodes, for a step that can use whatever is free."""
        claims: list[Claim] = []
        while len(claims) < count and (found := self.find(Needs(_ONE_CORE), rooms, now)):
            claims += self.take(_ONE_CORE, found, now)
        return claims
