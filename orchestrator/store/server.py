"""The embedded mongod, and the keeper process that restarts it and runs recovery."""

from __future__ import annotations

import contextlib
import fcntl
import json
import secrets
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock, Timeout
from pymongo import MongoClient

from orchestrator import FORMAT
from orchestrator.errors import InputError, WorkError
from orchestrator.host.files import PRIVATE, write_atomically
from orchestrator.host.programs import PYTHON, program
from orchestrator.host.workspace import Workspace
from orchestrator.store.address import Address
from orchestrator.store.workers import machine

USER = "hexworks"
START_SECONDS = 120
ABANDONED_SECONDS = 90
_SILENT_SECONDS = 150
"""mongod writes a checkpoint every minute."""
_MONGOD_OPTIONS = "--noscripting --quiet --wiredTigerCacheSizeGB 1 --setParameter diagnosticDataCollectionEnabled=false"


def live_process(pid: int, start: float) -> psutil.Process | None:
    """The process with this id and start time, unless it has ended."""
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        if abs(process_start(process) - start) < 0.1 and process.status() != psutil.STATUS_ZOMBIE:
            return process
    return None


def process_start(process: psutil.Process) -> float:
    """Seconds from boot, which a change of the clock does not move."""
    return process.create_time() - psutil.boot_time()


def mongod_command(data: Path) -> list[str]:
    """The words that start a server on a data folder."""
    words = program("mongod", "Install MongoDB, or name a server in launchpad.yaml")
    return [*words, *_MONGOD_OPTIONS.split(), "--dbpath", str(data)]


def _accepts(host: str, port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_connection((host, port), timeout=2):
        return True
    return False


class Server:
    """What the workspace's private folder says about its mongod and its keeper."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.folder = workspace, workspace.private
        self.log = self.folder / "mongod.log"
        self.keeper_lock = FileLock(self.folder / "keeper.lock")

    def record(self, name: str) -> dict[str, Any]:
        """Where "mongod" or "keeper" last ran. A copied workspace does not inherit the original's."""
        path = self.folder / f"{name}.json"
        record = json.loads(path.read_text()) if path.exists() else {}
        return record if record.get("inode") == self.folder.stat().st_ino else {}

    def write_record(self, name: str, pid: int, **more: object) -> None:
        """Note that "mongod" or "keeper" runs here."""
        record = {
            "format": FORMAT,
            "node": socket.gethostname(),
            "inode": self.folder.stat().st_ino,
            "pid": pid,
            **more,
        }
        record["machine"], record["start"] = machine(), process_start(psutil.Process(pid))
        write_atomically(self.folder / f"{name}.json", json.dumps(record).encode())

    def process(self, name: str) -> psutil.Process | None:
        """The mongod or the keeper, if it runs where this process can see it."""
        record = self.record(name)
        return live_process(record["pid"], record["start"]) if record.get("machine") == machine() else None

    def other_node(self) -> str | None:
        """The other node or container that runs the keeper or mongod, if any."""
        mongod, keeper = self.record("mongod"), self.record("keeper")
        if mongod.get("machine") not in (None, machine()) and self._data_is_open(mongod["node"]):
            return str(mongod["node"])
        if keeper.get("machine") in (None, machine()):
            return None
        # A keeper touches its record to show life.
        alive = time.time() - (self.folder / "keeper.json").stat().st_mtime < ABANDONED_SECONDS
        # The same name with another identity is a container on this node, or this node before a reboot.
        if keeper["node"] == socket.gethostname():
            alive = alive and bool(mongod) and _accepts(*self._endpoint())
        return str(keeper["node"]) if alive else None

    def _data_is_open(self, node: str) -> bool:
        """mongod locks this file, and empties it when it stops. Some file systems keep locks to one node."""
        with contextlib.suppress(FileNotFoundError), (self.folder / "db" / "mongod.lock").open("rb") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
            written = (self.folder / "db" / "WiredTiger.turtle").stat().st_mtime
            return node != socket.gethostname() and bool(lock.read()) and time.time() - written < _SILENT_SECONDS
        return False

    def revive(self) -> None:
        """For work that is waiting: start the keeper, and so mongod, if both have gone from this machine."""
        if self.record("mongod").get("machine") == machine() and not (self.process("keeper") or self.process("mongod")):
            with contextlib.suppress(OSError):
                print("The embedded MongoDB has stopped, and is being started again.", file=sys.stderr)
                self.ensure_keeper()

    def replace_older_keeper(self) -> None:
        """Its recovery would not know the new format. mongod keeps running."""
        if self.record("keeper").get("format", 1) == FORMAT:
            return
        if node := self.other_node():
            raise InputError(f"an older hexworks keeps the database on {node}; run any hexworks command there first")
        if self._end("keeper"):
            self.ensure_keeper()

    def _end(self, name: str) -> bool:
        if process := self.process(name):
            start = self.record(name)["start"]
            with contextlib.suppress(psutil.NoSuchProcess):
                process.terminate()
            while live_process(process.pid, start):
                time.sleep(0.02)
        return process is not None

    def ensure_keeper(self) -> None:
        """Start the keeper unless one is running."""
        with FileLock(self.folder / "start.lock"):
            if self.process("keeper") or self.other_node():
                return
            (self.folder / "keeper.error").unlink(missing_ok=True)
            with (self.folder / "keeper.log").open("ab") as log:
                keeper = subprocess.Popen(
                    [*PYTHON, "-m", "orchestrator.launch.keeper", str(self.workspace.root)],
                    cwd="/",
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            self.write_record("keeper", keeper.pid)
            keeper.returncode = 0  # It is meant to outlive us; this keeps Popen from warning of that.

    def connection(self, address: Address) -> dict[str, Any]:
        """MongoClient's arguments for the embedded server, which is started if need be."""
        if node := self.other_node():
            if node != socket.gethostname() and self.record("mongod").get("host", "127.").startswith("127."):
                raise InputError(
                    f"the database runs on {node} and listens there alone. Set `listen: {node}` in "
                    f"launchpad.yaml, then run `hexworks db stop` and `hexworks db start` on {node}"
                )
        elif self.workspace.is_writable:
            mongod_command(self.folder / "db")
            self.ensure_keeper()
            self._wait(lambda: bool(self.process("mongod")) and _accepts(*self._endpoint()))
        if not (self.folder / "password").exists():
            with FileLock(self.folder / "start.lock"):
                if not (self.folder / "password").exists():
                    self._create_user()
        host, port = self._endpoint()
        password = (self.folder / "password").read_text()
        return {"host": host, "port": port, "username": USER, "password": password, "authSource": "admin"}

    def _endpoint(self) -> tuple[str, int]:
        record = self.record("mongod")
        return record["host"], record["port"]

    def _wait(self, ready: Callable[[], bool]) -> None:
        deadline, error = time.monotonic() + START_SECONDS, self.folder / "keeper.error"
        while not ready():
            if time.monotonic() > deadline or error.exists() or not self.process("keeper"):
                reason = error.read_text() if error.exists() else f"see {self.log} and keeper.log beside it"
                raise WorkError(f"the embedded MongoDB did not start: {reason}")
            time.sleep(0.03)

    def start_mongod(self, address: Address) -> subprocess.Popen[bytes]:
        """For the keeper. The port stays the same if it can, so that workers find the server again."""
        for port in [address.port] if address.port else [self.record("mongod").get("port", 0), 0]:
            try:
                with socket.create_server((address.listen, port)) as probe:
                    free = probe.getsockname()[1]
                break
            except OSError as error:
                problem = f"cannot listen on {address.listen}:{port} ({error.strerror}); check launchpad.yaml"
        else:
            raise WorkError(problem)
        options = ["--auth", "--nounixsocket", "--bind_ip", address.listen, "--port", str(free)]
        if not (self.folder / "password").exists():
            # Until there is a user, only the holder of this key may sign in, and nobody is trusted for being local.
            (self.folder / "db").mkdir(exist_ok=True)
            write_atomically(self.folder / "key", secrets.token_hex(24).encode(), PRIVATE)
            options += ["--keyFile", str(self.folder / "key"), "--setParameter", "enableLocalhostAuthBypass=false"]
        with self.log.open("ab") as log:
            command = [*mongod_command(self.folder / "db"), *options]
            mongod = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        host = socket.gethostname() if address.listen == "0.0.0.0" else address.listen
        try:
            self.write_record("mongod", mongod.pid, host=host, port=free)
        except OSError:  # On a full disk. A server that no record names could never be found or stopped.
            mongod.kill()
            mongod.wait()
            raise
        return mongod

    def _create_user(self) -> None:
        host, port = self._endpoint()
        key, password = (self.folder / "key").read_text(), secrets.token_urlsafe(24)
        client: MongoClient[Any] = MongoClient(host, port, username="__system", password=key, authSource="local")
        client.admin.command("dropAllUsersFromDatabase")
        client.admin.command("createUser", USER, pwd=password, roles=["root"], writeConcern={"j": True})
        threading.Thread(target=client.close, daemon=True).start()  # Closing waits for a sleeping thread.
        write_atomically(self.folder / "password", password.encode(), PRIVATE)

    def stop(self) -> bool:
        """Stop the keeper and mongod, and wait for them. Returns whether either was running."""
        if node := self.other_node():
            raise InputError(f"the database runs on {node}; stop it there")
        stopped = [self._end(name) for name in ("keeper", "mongod")]
        if not self.process("keeper"):  # Work that is waiting may have started another.
            (self.folder / "keeper.json").unlink(missing_ok=True)
        return any(stopped)


def is_sole_keeper(server: Server) -> bool:
    """Take the keeper's lock for the life of this process."""
    try:
        server.keeper_lock.acquire(timeout=5)
    except Timeout:
        return False
    return True
