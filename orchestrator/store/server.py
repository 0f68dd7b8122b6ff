"""The embedded server as a command sees it: find it, have a keeper start it, or stop it.

A keeper stays until `hexworks db stop`. In a workspace that has been submitted to SLURM it is only lent, and ends
with the command that started it.
"""

import atexit
import contextlib
import subprocess
import sys
import time
from typing import Any, Literal

import psutil

from orchestrator import FORMAT
from orchestrator.errors import InputError, WorkError
from orchestrator.host.programs import PYTHON
from orchestrator.host.workspace import Workspace
from orchestrator.store import copy
from orchestrator.store.address import Address
from orchestrator.store.custody import Custody, Holder
from orchestrator.store.mongod import START_SECONDS, Mongod, end, mongod_command, start_recorded
from orchestrator.store.workers import machine

ANSWER_SECONDS = 10
"""How long a keeper on another node gets to show that it is there."""
_HEIR_SECONDS = 3
_lent: list[subprocess.Popen[bytes]] = []


@atexit.register
def give_back() -> None:
    """End the servers that run for this process's sake, and wait for them."""
    while _lent:
        _lent.pop().communicate()
    copy.close_all()


def _pause_after(seconds: float) -> float:
    """Quick at first. A long wait must not keep SLURM busy."""
    return min(0.03 + seconds / 10, 30)


class Server:
    """A workspace's mongod and its keeper."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.folder = workspace, workspace.private
        self.custody, self.mongod = Custody(self.folder), Mongod(self.folder)
        self.log = self.mongod.log

    def process(self, name: Literal["mongod", "keeper"]) -> psutil.Process | None:
        """The mongod or the keeper, if it runs where this process can see it."""
        if name == "mongod":
            return self.mongod.process()
        holder = self.custody.holder()
        return holder.process() if holder else None

    def _is_free(self, holder: Holder) -> bool:
        if holder.machine != machine() and not Address.of(self.workspace).embedded:
            return True  # That keeper has no data folder, and leaves when it sees the next turn.
        # Read again, since the process that took the turn may have handed it to its keeper and ended.
        is_over = self.custody.is_over(holder) and self.custody.holder(holder.turn) in (holder, None)
        return is_over and (holder.machine == machine() or not self.mongod.answers())

    def ensure_keeper(self) -> int | None:
        """Start a keeper, unless there may be one. Returns the turn of the one that it started."""
        turn, is_lent = self.custody.last_turn(), self.workspace.is_submitted
        if (last := self.custody.holder(turn)) and not self._is_free(last):
            return None
        if not (holder := self.custody.take(turn + 1, is_lent)):
            return None
        try:
            keeper = start_recorded(
                [*PYTHON, "-m", "orchestrator.launch.keeper", str(self.workspace.root), str(holder.turn)],
                self.folder / "keeper.log",
                lambda pid: self.custody.hand_to(holder, pid),
                cwd="/",
                start_new_session=True,
            )
        except OSError:
            if not self.mongod.process():
                self.custody.mark(holder.turn, "released")
            raise
        if is_lent:
            _lent.append(keeper)
        else:
            keeper.stdin.close()  # type: ignore[union-attr]
            keeper.returncode = 0  # It is meant to outlive us; this keeps Popen from warning of that.
        return holder.turn

    def revive(self) -> None:
        """For work that is waiting: start the keeper, and so mongod, if both have gone from this machine."""
        if self.mongod.record().get("machine") == machine() and not (self.process("keeper") or self.process("mongod")):
            with contextlib.suppress(OSError):
                if self.ensure_keeper():
                    print("The embedded MongoDB has stopped, and is being started again.", file=sys.stderr)

    def replace_older_keeper(self) -> None:
        """Its recovery would not know the new format."""
        if not (holder := self.custody.holder()) or holder.format == FORMAT:
            return
        if keeper := holder.process():
            end(keeper)
            self.ensure_keeper()
        elif not self._is_free(holder):
            raise InputError(f"an older hexworks keeps the database on {holder}; run any hexworks command there first")

    def connection(self, writing: bool = True) -> dict[str, Any]:
        """MongoClient's arguments. The server is started if need be, or for some readers one on a copy of its data."""
        reads_a_copy = not self.workspace.is_writable or (
            self.workspace.is_submitted and not writing and self.mongod.password.exists()
        )
        started, ours = time.monotonic(), None
        while True:
            is_up = self.mongod.password.exists() and self.mongod.answers()
            # A mongod that has lost its keeper gets a new one.
            if is_up and (reads_a_copy or not self.mongod.process() or self.process("keeper")):
                return self.mongod.connection()
            mongod_command(self.mongod.data)
            if reads_a_copy and (options := self._copy(time.monotonic() - started)):
                return options
            if not (reads_a_copy or ours):
                self._let_heir_go_first()
                if not (ours := self.ensure_keeper()) and is_up:
                    return self.mongod.connection()
            if ours and not self.is_running(ours):
                ours = None
            self._check_patience(waited := time.monotonic() - started)
            time.sleep(_pause_after(waited))

    def _copy(self, waited: float) -> dict[str, Any] | None:
        holder = self.custody.holder()
        is_here = holder and holder.machine == machine() and not holder.job
        if holder and is_here and self._is_free(holder) and not self.mongod.process():
            self.custody.mark(holder.turn, "released")  # Only this machine can tell the next allocation so.
        try:
            return copy.connection(self.mongod)
        except WorkError:
            # A network file system can hide for a while that a server on another node is writing.
            if waited > START_SECONDS or not (holder and holder.job):
                raise
            return None

    def _let_heir_go_first(self) -> None:
        """An allocation that has asked a lent server to stop must not lose the next turn to that server's user."""
        if _lent and self.custody.note(self.custody.last_turn(), "stop").exists():
            time.sleep(_HEIR_SECONDS)

    def is_running(self, turn: int) -> bool:
        """Whether the keeper that this process started is at work. Raises WorkError if it could not start mongod."""
        holder = self.custody.holder(turn)
        is_alive = bool(holder and holder.process())
        if (error := self.custody.note(turn, "error")).exists():
            raise WorkError(f"the embedded MongoDB did not start: {error.read_text()}")
        if not is_alive and not self.custody.note(turn, "stop").exists():
            raise WorkError(f"the embedded MongoDB did not start: see {self.log} and keeper.log beside it")
        return is_alive

    def _check_patience(self, waited: float) -> None:
        if (holder := self.custody.holder()) is None:
            if waited > START_SECONDS:
                raise WorkError(f"the embedded MongoDB did not start: see {self.log} and keeper.log beside it")
        elif holder.process():
            if self.workspace.is_writable and self.custody.note(holder.turn, "error").exists():
                self.is_running(holder.turn)
            if waited > START_SECONDS:
                raise WorkError(f"the embedded MongoDB does not answer: see {self.log} and keeper.log beside it")
        elif self.mongod.is_out_of_reach() and not holder.is_lent and self.workspace.is_writable and waited > 1:
            raise InputError(
                f"the database runs on {holder} and listens there alone. Set `listen: {holder.node}` in launchpad.yaml "
                f"and run `hexworks db stop && hexworks db start` there. {holder.remedy}"
            )
        elif waited > (START_SECONDS if holder.job or holder.is_lent else ANSWER_SECONDS):
            raise InputError(f"the database is kept on {holder}, but does not answer. {holder.remedy}")

    def take_over(self, grace_seconds: float, seconds: float) -> None:
        """Have this process's own keeper run the server. Another gets `grace_seconds`, and is then asked to stop."""
        started = time.monotonic()
        while not (turn := self.ensure_keeper()):
            waited = time.monotonic() - started
            if (holder := self.custody.holder()) and waited > seconds:
                raise WorkError(f"the database is still kept on {holder}. {holder.remedy}")
            if holder and waited > grace_seconds and not self.custody.note(holder.turn, "stop").exists():
                self.custody.mark(holder.turn, "stop")
            self._wait_for_release(_pause_after(waited) + 0.5)
        while self.is_running(turn) and not (self.mongod.password.exists() and self.mongod.answers()):
            self._check_patience(time.monotonic() - started - seconds)
            time.sleep(0.05)

    def _wait_for_release(self, seconds: float) -> bool:
        turn, deadline = self.custody.last_turn(), time.monotonic() + seconds
        while (is_held := self.custody.holder(turn) is not None) and time.monotonic() < deadline:
            time.sleep(0.2)
        return not is_held

    def stop(self, force: bool = False) -> bool:
        """Stop the keeper and mongod, and wait for them. Returns whether either was running.

        `force` is the user's word that a holder which does not answer has gone.
        """
        holder = self.custody.holder()
        was_running = bool(self.process("keeper") or self.process("mongod"))
        if holder and holder.machine != machine() and not self._is_free(holder):
            if holder.job and not force:
                raise InputError(f"the database runs on {holder}, and ends with that job")
            self.custody.mark(holder.turn, "stop")
            was_running = self._wait_for_release(ANSWER_SECONDS)
            if not was_running and self.mongod.answers():
                raise InputError(f"the database runs on {holder}; stop it there")
            if not (was_running or force):
                raise InputError(f"the database is kept on {holder}, which does not answer. {holder.remedy}")
        elif holder:
            self.custody.mark(holder.turn, "stop")
            end(holder.process())
        end(self.process("mongod"))
        if holder:
            self.custody.mark(holder.turn, "released")
        return was_running
