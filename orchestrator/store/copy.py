"""A server for a reader that may not start the real one. It runs on a private copy of the data, for one process."""

import contextlib
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus

from pymongo import MongoClient
from pymongo.errors import OperationFailure

from orchestrator.errors import InputError, WorkError
from orchestrator.host.files import files_in, stamp
from orchestrator.store.mongod import START_SECONDS, USER, Mongod, mongod_command

# `read` returns when this process ends, however it does.
_UNTIL_WE_END = 'a=$1 b=$2; shift 2; "$@" & trap "" HUP INT TERM; read _; kill -KILL $!; wait; rm -rf "$a" "$b"'
_SPARE_JOURNALS = ("WiredTigerPreplog.", "WiredTigerTmplog.")
_Stamps = dict[Path, tuple[int, ...]]


@dataclass
class _Copy:
    stamps: _Stamps
    server: subprocess.Popen[bytes]
    options: dict[str, Any]


_copies: dict[Path, _Copy] = {}


def _stamps(data: Path) -> _Stamps:
    return {path: stamp(path) for path in files_in(data) if not path.name.startswith(_SPARE_JOURNALS)}


def _copy(data: Path, stamps: _Stamps, target: Path) -> bool:
    """If nothing changed meanwhile, the copy is what a crash would have left, from which mongod recovers."""
    for path in stamps:
        (copied := target / path.relative_to(data)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copied)
    return _stamps(data) == stamps


def connection(mongod: Mongod) -> dict[str, Any] | None:
    """MongoClient's arguments, or None if a server is writing to the data. Nobody else can reach the copy's socket."""
    data = mongod.data
    if not (data / "WiredTiger").exists():
        raise InputError(f"{data.parents[1]} has no database, and cannot be written to")
    with contextlib.ExitStack() as undo, contextlib.suppress(FileNotFoundError):
        stamps = _stamps(data)
        if data in _copies and _copies[data].stamps == stamps and _copies[data].server.poll() is None:
            return _copies[data].options
        folder = Path(tempfile.mkdtemp(prefix="hexworks-copy-"))
        undo.callback(shutil.rmtree, folder, ignore_errors=True)
        if _copy(data, stamps, folder / "db"):
            if data in _copies:
                _copies.pop(data).server.communicate()
            _copies[data] = _serve(mongod, stamps, folder)
            undo.pop_all()
            return _copies[data].options
    return None


def _serve(mongod: Mongod, stamps: _Stamps, folder: Path) -> _Copy:
    socket = Path(tempfile.mkdtemp(dir="/tmp"), "mongod.sock")  # A socket's path must be short.
    command = [*mongod_command(folder / "db"), "--bind_ip", str(socket)]
    with (folder / "log").open("wb") as log:
        script = ["/bin/sh", "-c", _UNTIL_WE_END, "sh", str(folder), str(socket.parent), *command]
        server = subprocess.Popen(script, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True)
    deadline = time.monotonic() + START_SECONDS
    while "Waiting for connections" not in (said := (folder / "log").read_text(errors="replace")):
        if time.monotonic() > deadline or "Fatal assertion" in said or "Shutting down" in said:
            server.communicate()
            raise WorkError(f"MongoDB could not open a copy of {mongod.data} in {folder.parent}: {said[-600:]}")
        time.sleep(0.05)
    address = {"host": "mongodb://" + quote_plus(str(socket)), "port": None, "serverMonitoringMode": "poll"}
    return _Copy(stamps, server, address | mongod.credentials())


def forbid_writes(client: MongoClient[Any], options: dict[str, Any]) -> None:
    """If these options lead to a copy, make a write to it an error. It would be lost in silence."""
    if any(each.options == options for each in _copies.values()):
        with contextlib.suppress(OperationFailure):  # An earlier client has done it.
            client.admin.command("updateUser", USER, roles=["readAnyDatabase", "clusterMonitor"])


def close_all() -> None:
    """End this process's copies, and wait until they are gone."""
    while _copies:
        _copies.popitem()[1].server.communicate()
