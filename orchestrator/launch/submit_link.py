"""One allocation of the chain: it queues its successors, takes the database, and ends the chain when the work does."""

import contextlib
import signal
import sys
import time
from collections.abc import Callable

from orchestrator.errors import InputError, WorkError
from orchestrator.host import slurm
from orchestrator.host.workspace import Workspace
from orchestrator.launch.pilot import Pilot
from orchestrator.launch.submit import Chain
from orchestrator.lifecycle import notices, recovery, transitions
from orchestrator.results import status
from orchestrator.store import Store
from orchestrator.store.address import Address
from orchestrator.store.base import DatabaseError
from orchestrator.store.database import WORKER_PATIENCE
from orchestrator.store.server import Server

MAX_FRUITLESS = 3
"""Allocations in a row that may end by themselves without having started anything."""
MAX_CUT_SHORT = 30
"""The same for those that are killed first, which pre-emption can do many times over."""
_GRACE_SECONDS = 30
"""For a command on the login node to finish with the database."""
_HAND_OVER_SECONDS = 900
_SECONDS_BETWEEN_TRIES = 120
_FAILURES = (InputError, WorkError, OSError, DatabaseError)
Work = Callable[[Store, Callable[[Pilot], None]], None]
"""Runs a pilot, and often calls its second argument with it."""


class Link:
    """What `hexworks pilot --submitted` does around its pilot."""

    def __init__(self, workspace: Workspace) -> None:
        if not (workspace.is_submitted and slurm.Run.current()):
            raise InputError("--submitted is for the allocations that `hexworks submit` queues")
        self.workspace, self.chain = workspace, Chain(workspace)
        self.store: Store | None = None
        self.pilot: Pilot | None = None
        self.has_launched, self.is_last, self.tried_at = False, False, 0.0

    def serve(self, work: Work) -> None:
        """Raises WorkError if it has to end the chain before the work is done."""
        before = {"started": 0, "fruitless": 0, **self.chain.read("progress")}
        if before["started"] >= MAX_CUT_SHORT:  # Before taking the database, which may be what they never got past.
            self._give_up(f"{MAX_CUT_SHORT} allocations in a row were killed before they started anything")
        for pause in (0, 1, 2, 4):  # The last allocation may count against a submit limit for a moment more.
            time.sleep(pause)
            if not self._extend():
                break
        self.chain.write("progress", **{**before, "started": before["started"] + 1})
        problem = "nothing was ready that fitted into `walltime`"
        try:
            store = self._take_database()
            self._keep_working(store, work)
            if self._is_taken_back() or self.chain.end_if_done(store):
                return
        except _FAILURES as error:
            if self._is_taken_back():
                raise
            print(f"error: {(problem := str(error))}", file=sys.stderr)
        fruitless = 0 if self.has_launched else before["fruitless"] + 1
        self.chain.write("progress", fruitless=fruitless)
        if fruitless >= MAX_FRUITLESS:
            self._give_up(f"{fruitless} allocations in a row started nothing; in the last, {problem}")
        elif (refusal := self._extend()) and self.chain.jobs() is not None:
            self._give_up(f"an allocation could not queue the next ({refusal})")

    def _keep_working(self, store: Store, work: Work) -> None:
        """Other pilots need the database for as long as they have work in hand."""
        while status.has_work(store, None):
            try:
                work(store, self._watch)
            finally:
                if self.pilot and self.pilot.launched:
                    self._note_launch()
            if (self.pilot and self.pilot.signal) or not store.queue.in_hand():
                return
            time.sleep(1)

    def _is_taken_back(self) -> bool:
        """By `scancel` or pre-emption. Whether the chain goes on is then up to the jobs that are queued already."""
        return self.pilot is not None and self.pilot.signal not in (None, signal.SIGUSR1)

    def _note_launch(self) -> None:
        if not self.has_launched:
            self.has_launched = True
            self.chain.write("progress")

    def _extend(self) -> slurm.RefusedError | None:
        if refusal := self.chain.extend():
            print(f"No further allocation is queued yet: {refusal}", file=sys.stderr)
        self.is_last, self.tried_at = bool(refusal), time.monotonic()
        return refusal

    def _take_database(self) -> Store:
        if Address.of(self.workspace).embedded:
            Server(self.workspace).take_over(_GRACE_SECONDS, _HAND_OVER_SECONDS)
        self.store = Store.open(self.workspace, WORKER_PATIENCE)
        # The last allocation may have ended the last campaign, and been killed before it could say so.
        recovery.sweep(self.store, self.workspace.site, force=True)
        return self.store

    def _watch(self, pilot: Pilot) -> None:
        self.pilot = pilot
        # A Firework that this node turns out to be unfit for is launched too, and then taken off the count.
        if pilot.launched > len(pilot.running):
            self._note_launch()
        if self.is_last and not pilot.signal and time.monotonic() - self.tried_at > _SECONDS_BETWEEN_TRIES:
            self._extend()

    def _give_up(self, reason: str) -> None:
        """Spend no more allocations, and tell the user."""
        self.chain.end()
        self.chain.write("progress", reason=reason)
        with contextlib.suppress(*_FAILURES):
            if store := self.store:
                store.patience.seconds = 10
                while running := store.campaigns.all(running=True):
                    remedy = f"Mend the cause, then run `hexworks retry {running[0]['_id']}`"
                    transitions.pause(store, running[0], f"{reason}. {remedy}")
            else:
                for campaign in Store.open(self.workspace, writing=False).campaigns.all(running=True):
                    notices.send(self.workspace, campaign["_id"], "stalled", f"{campaign['_id']} is stalled: {reason}")
        raise WorkError(reason)
