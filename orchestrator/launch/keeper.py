"""The keeper: a small background process that restarts the embedded mongod and runs recovery.

With it, work goes on after a fault even when the only workers are stock `rlaunch` processes.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path

from orchestrator.errors import InputError, WorkError
from orchestrator.host.process import last_lines
from orchestrator.host.workspace import Workspace
from orchestrator.store import Store, database
from orchestrator.store.address import Address
from orchestrator.store.server import Server, is_sole_keeper

IDLE_SECONDS = 3600
"""The keeper of someone else's server leaves after this long without a running campaign."""


def _keep_sweeping(root: Path, last_busy: list[float]) -> None:
    store, pause = None, 1.0
    while True:
        time.sleep(pause)
        from orchestrator.lifecycle import recovery  # Only now, so that mongod need not wait for it.

        try:
            workspace = Workspace(root)  # Afresh, so that edits to the settings count.
            pause = workspace.site.lost_after_seconds / recovery.SWEEPS_PER_TIMEOUT
            if store is None and database.exists(workspace):
                store = Store.open(workspace, patience=0, writing=not Address.of(workspace).embedded)
            if store:
                recovery.sweep(store, workspace.site)
                if store.campaigns.all(running=True):
                    last_busy[0] = time.monotonic()
        except Exception:
            with contextlib.suppress(OSError):
                print(time.ctime(), traceback.format_exc(limit=-1), flush=True)
            if store:
                store.close()
            store = None


def main(root: Path) -> None:
    """Run until `hexworks db stop`, or until the workspace is deleted."""
    workspace = Workspace(root)
    server, address = Server(workspace), Address.of(workspace)
    if not is_sole_keeper(server):
        return
    last_busy = [time.monotonic()]
    threading.Thread(target=_keep_sweeping, args=(root, last_busy), daemon=True).start()
    error_file, mongod, started = server.folder / "keeper.error", server.process("mongod"), 0.0
    child: subprocess.Popen[bytes] | None = None
    while (server.folder / "keeper.lock").exists():
        try:
            with contextlib.suppress(FileNotFoundError):
                os.utime(server.folder / "keeper.json")
            if not address.embedded:
                if time.monotonic() - last_busy[0] > IDLE_SECONDS:
                    return
            elif child.poll() is not None if child else not server.process("mongod"):
                if child and child.returncode > 0 and time.monotonic() - started < 10:
                    child = None
                    raise WorkError(f"mongod stopped at once: {last_lines(server.log, 3)[-600:]} (see {server.log})")
                error_file.unlink(missing_ok=True)
                child, started = server.start_mongod(address), time.monotonic()
                mongod = server.process("mongod")
        except (InputError, WorkError, OSError) as error:
            with contextlib.suppress(OSError):
                error_file.write_text(str(error))
            time.sleep(3)
        time.sleep(0.5)
    if mongod and mongod.is_running():
        mongod.kill()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
