"""The embedded mongod: where it is, whether it answers, and how its keeper starts and ends it."""

import contextlib
import fcntl
import json
import secrets
import socket
import ssl
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import psutil
from pymongo import MongoClient

from orchestrator import FORMAT
from orchestrator.errors import WorkError
from orchestrator.host import slurm
from orchestrator.host.files import PRIVATE, write_atomically
from orchestrator.host.lifetime import die_with_parent
from orchestrator.host.programs import program
from orchestrator.store.address import LOOPBACK, Address
from orchestrator.store.workers import live_process, machine, process_start
lazy from orchestrator.store.certificates import issue

USER = "hexworks"
START_SECONDS = 120
_OPTIONS = "--noscripting --quiet --wiredTigerCacheSizeGB 1 --setParameter diagnosticDataCollectionEnabled=false"
_EVERYWHERE = "0.0.0.0"


def mongod_command(data: Path) -> list[str]:
    """The words that start a server on a data folder."""
    words = program("mongod", "Install MongoDB, or name a server in launchpad.yaml")
    return [*words, *_OPTIONS.split(), "--auth", "--nounixsocket", "--dbpath", str(data)]


def start_recorded(
    command: Sequence[str], log: Path, record: Callable[[int], None], **options: Any
) -> subprocess.Popen[bytes]:
    """Run a program once `record` has noted its process id. One that nothing names could never be found or stopped."""
    with log.open("ab") as output:
        gated = ["/bin/sh", "-c", 'read _ && exec "$@"', "sh", *command]
        child = subprocess.Popen(gated, stdin=subprocess.PIPE, stdout=output, stderr=output, bufsize=0, **options)
    try:
        record(child.pid)
    except BaseException:
        child.communicate()
        raise
    child.stdin.write(b"\n")  # type: ignore[union-attr]
    return child


def end(process: psutil.Process | None) -> None:
    """Tell a process to stop, and wait until it has."""
    with contextlib.suppress(psutil.NoSuchProcess):
        if process:
            start = process_start(process)
            process.terminate()
            process.resume()
            while live_process(process.pid, start):
                time.sleep(0.02)


def _check_locks(folder: Path) -> None:
    """mongod would only say that another server has the folder."""
    with tempfile.TemporaryFile(dir=folder) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            raise WorkError(
                f"the file system of {folder} gives {socket.gethostname()} no file locks (flock: {error.strerror}), "
                "and MongoDB needs them. Move the workspace to one that does, such as the site's scratch, or name a "
                "server of your own in launchpad.yaml"
            ) from None


def _interfaces(address: Address, is_lent: bool) -> list[tuple[str, str]]:
    """What to listen on and what to tell clients, best first."""
    if is_lent and slurm.Run.current():
        name = slurm.node_address() or socket.gethostname()
        # Debian makes a node's own name mean 127.0.1.1 to it, which no other node could reach.
        return [(_EVERYWHERE if socket.gethostbyname(name) == "127.0.1.1" != name else name, name)]
    named = address.listen, socket.gethostname() if address.listen == _EVERYWHERE else address.listen
    return [named, (LOOPBACK, LOOPBACK)] if is_lent else [named]  # `listen` may name another login node.


class Mongod:
    """What the workspace's private folder says about its mongod. Only the holder of custody may start one."""

    def __init__(self, private: Path) -> None:
        self.folder, self.data, self.log = private, private / "db", private / "mongod.log"
        self.password, self.authority = private / "password", private / "authority.pem"

    def record(self) -> dict[str, Any]:
        """Where it last ran. A copied workspace does not inherit the original's."""
        with contextlib.suppress(FileNotFoundError):
            record: dict[str, Any] = json.loads((self.folder / "mongod.json").read_text())
            if record["inode"] == self.folder.stat().st_ino:
                return record
        return {}

    def process(self) -> psutil.Process | None:
        """If it runs where this process can see it."""
        record = self.record()
        return live_process(record["pid"], record["start"]) if record.get("machine") == machine() else None

    def is_out_of_reach(self) -> bool:
        """Whether it last listened on another node's loopback."""
        record = self.record()
        is_here = record.get("machine") == machine() or record.get("node") == socket.gethostname()
        return record.get("host") in (LOOPBACK, "localhost") and not (is_here or record.get("tls"))

    def answers(self) -> bool:
        """Whether it takes connections from here."""
        record = self.record()
        if not record or self.is_out_of_reach() or (record["machine"] == machine() and not self.process()):
            return False
        with contextlib.suppress(OSError), socket.create_connection((record["host"], record["port"]), 3) as link:
            if record.get("tls"):
                context = ssl.create_default_context(cafile=self.authority)
                context.wrap_socket(link, server_hostname=record["host"]).close()
            return True
        return False

    def _endpoint(self) -> dict[str, Any]:
        record = self.record()
        encryption = {"tls": True, "tlsCAFile": str(self.authority)} if record.get("tls") else {}
        # Polling saves each client the third connection and thread that it would keep to the server.
        return {"host": record["host"], "port": record["port"], "serverMonitoringMode": "poll", **encryption}

    def credentials(self) -> dict[str, Any]:
        """Those of its one user."""
        return {"username": USER, "password": self.password.read_text(), "authSource": "admin"}

    def connection(self) -> dict[str, Any]:
        """MongoClient's arguments."""
        return self._endpoint() | self.credentials()

    def _free_port(self, address: Address, is_lent: bool) -> tuple[str, str, int]:
        """The port stays the same if it can, so that workers find the server again."""
        for interface, host in _interfaces(address, is_lent):
            for port in [address.port] if address.port else [self.record().get("port", 0), 0]:
                try:
                    with socket.create_server((interface, port)) as probe:
                        return interface, host, probe.getsockname()[1]
                except OSError as error:
                    problem = f"cannot listen on {interface}:{port} ({error.strerror}); check launchpad.yaml"
        raise WorkError(problem)

    def start(self, address: Address, is_lent: bool) -> subprocess.Popen[bytes]:
        """A lent server dies with its keeper, so that it cannot slip out of a SLURM job that has ended."""
        self.data.mkdir(exist_ok=True)
        _check_locks(self.folder)
        interface, host, port = self._free_port(address, is_lent)
        options = ["--bind_ip", interface, "--port", str(port)]
        if tls := host not in (LOOPBACK, "localhost") or (is_lent and slurm.Run.current() is not None):
            options += ["--tlsMode", "requireTLS", "--tlsCertificateKeyFile", str(issue(self.authority, host))]
            options += ["--tlsCAFile", str(self.authority), "--tlsAllowConnectionsWithoutCertificates"]
        if not self.password.exists():
            # Until there is a user, only the holder of this key may sign in, and nobody is trusted for being local.
            write_atomically(self.folder / "key", secrets.token_hex(24).encode(), PRIVATE)
            options += ["--keyFile", str(self.folder / "key"), "--setParameter", "enableLocalhostAuthBypass=false"]

        def record(pid: int) -> None:
            fields = {"format": FORMAT, "inode": self.folder.stat().st_ino, "node": socket.gethostname()}
            fields |= {"machine": machine(), "pid": pid, "start": process_start(psutil.Process(pid))}
            fields |= {"host": host, "port": port, "tls": tls}
            write_atomically(self.folder / "mongod.json", json.dumps(fields).encode())

        command = [*mongod_command(self.data), *options]
        return start_recorded(command, self.log, record, preexec_fn=die_with_parent if is_lent else None)

    def create_user(self) -> None:
        """On a new server that answers."""
        key, password = (self.folder / "key").read_text(), secrets.token_urlsafe(24)
        client: MongoClient[Any] = MongoClient(
            **self._endpoint(), username="__system", password=key, authSource="local"
        )
        client.admin.command("dropAllUsersFromDatabase")
        client.admin.command("createUser", USER, pwd=password, roles=["root"], writeConcern={"j": True})
        threading.Thread(target=client.close, daemon=True).start()  # Closing waits for a sleeping thread.
        write_atomically(self.password, password.encode(), PRIVATE)
