"""The keeper: a small background process that has custody of the embedded mongod, restarts it, and runs recovery.

With it, work goes on after a fault even when the only workers are stock `rlaunch` processes.
"""

import contextlib
import fcntl
import os
import select
import signal
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path

from orchestrator.errors import InputError, WorkError
from orchestrator.host.lifetime import die_with_parent, raise_limits
from orchestrator.host.process import last_lines
from orchestrator.host.workspace import Workspace
from orchestrator.store import Store, database
from orchestrator.store.address import Address
from orchestrator.store.base import DatabaseError
from orchestrator.store.custody import Custody, Holder
from orchestrator.store.mongod import Mongod, end
lazy from orchestrator.lifecycle import recovery

IDLE_SECONDS = 3600
"""The keeper of someone else's server leaves after this long without a running campaign."""
_OPEN_FILES = 1_000_000


class Keeper:
    """One turn of custody."""

    def __init__(self, workspace: Workspace, holder: Holder) -> None:
        self.root, self.holder, self.address = workspace.root, holder, Address.of(workspace)
        self.custody, self.mongod = Custody(workspace.private), Mongod(workspace.private)
        self.is_told_to_stop, self.has_served = False, False
        self.child: subprocess.Popen[bytes] | None = None
        self.process = self.mongod.process()
        self.last_busy = time.monotonic()

    def run(self) -> None:
        """Until it is told to stop, its turn is taken, or the workspace is deleted."""
        if self.holder.is_lent:
            # SLURM sends SIGTERM to every process of a job, and the pilot then needs the server to put its jobs back.
            signal.signal(signal.SIGTERM, lambda *_: None)
            end(self.process)
        else:
            signal.signal(signal.SIGTERM, lambda *_: setattr(self, "is_told_to_stop", True))
            threading.Thread(target=self._keep_sweeping, daemon=True).start()
        pause = 0.0
        while not self._should_leave(pause):
            try:
                if self.custody.last_turn() != self.holder.turn:
                    return self._kill()
                pause = self._look_after_mongod() if self.address.embedded else 0.5
            except (InputError, WorkError, OSError, DatabaseError) as error:
                self.custody.mark(self.holder.turn, "error", str(error))
                if not self.has_served:
                    break
                pause = 3
        end(self.process)
        self.custody.mark(self.holder.turn, "released")

    def _should_leave(self, pause: float) -> bool:
        """The input of a lent keeper closes when its command ends, however it does."""
        if select.select([0] if self.holder.is_lent else [], [], [], pause)[0] or self.is_told_to_stop:
            return True
        if not (self.address.embedded or self.holder.is_lent) and time.monotonic() - self.last_busy > IDLE_SECONDS:
            return True
        with contextlib.suppress(OSError):
            return self.custody.note(self.holder.turn, "stop").exists()
        return False

    def _kill(self) -> None:
        """The data is no longer this turn's to write to, not even for a last checkpoint."""
        if self.process and self.process.is_running():
            self.process.kill()

    def _look_after_mongod(self) -> float:
        """Returns the seconds until the next look."""
        if self.child.poll() is not None if self.child else not self.mongod.process():
            failed, self.child = self.child and self.child.returncode > 0, None
            if failed:
                raise WorkError(f"mongod stopped: {last_lines(self.mongod.log, 3)[-600:]} (see {self.mongod.log})")
            self.custody.note(self.holder.turn, "error").unlink(missing_ok=True)
            self.child = self.mongod.start(self.address, self.holder.is_lent)
            self.process = self.mongod.process()
        if not self.has_served:
            if not self.mongod.answers():
                return 0.03
            if not self.mongod.password.exists():
                self.mongod.create_user()
            self.has_served = True
        return 0.25

    def _keep_sweeping(self) -> None:
        store, pause = None, 1.0
        while True:
            time.sleep(pause)
            try:
                workspace = Workspace(self.root)  # Afresh, so that edits to the settings count.
                pause = workspace.site.lost_after_seconds / recovery.SWEEPS_PER_TIMEOUT
                if store is None and database.exists(workspace):
                    store = Store.open(workspace, patience=0, writing=not self.address.embedded)
                if store:
                    recovery.sweep(store, workspace.site)
                    if store.campaigns.all(running=True):
                        self.last_busy = time.monotonic()
            except Exception:
                with contextlib.suppress(OSError):
                    print(time.ctime(), traceback.format_exc(limit=-1), flush=True)
                if store:
                    store.close()
                store = None


def main(root: Path, turn: int) -> None:
    """Keep the turn that the starting command has handed to this process."""
    workspace = Workspace(root)
    custody = Custody(workspace.private)
    if (holder := custody.holder(turn)) is None:
        return
    if holder.is_lent and holder.job:
        die_with_parent()  # Some of SLURM's ways to track a job's processes lose sight of an orphan.
    signal.signal(signal.SIGUSR1, lambda *_: None)
    raise_limits(_OPEN_FILES)
    with custody.keeper_lock.open("ab") as lock:
        with contextlib.suppress(OSError):  # It only shows other containers on this machine that the keeper lives.
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        Keeper(workspace, holder).run()
    os._exit(0)  # At once, or recovery's thread would miss the server and have another keeper started.


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
