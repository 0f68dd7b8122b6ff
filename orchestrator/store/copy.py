"""A server for a workspace that cannot be written to. It runs on a private copy of the data, for one process."""

from __future__ import annotations

import shutil
import subprocess
import tempfile
import time
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus

from orchestrator.errors import InputError, WorkError
from orchestrator.store.server import START_SECONDS, mongod_command

# `read` returns when this process ends, however it does.
_UNTIL_WE_END = 'folder=$1; shift; "$@" & read _; kill -KILL $!; wait; rm -rf "$folder"'
_servers: list[subprocess.Popen[bytes]] = []


@cache
def connection(data: Path) -> dict[str, Any]:
    """MongoClient's arguments. The server listens only on a socket that no one else can reach."""
    if not (data / "WiredTiger").exists():
        raise InputError(f"{data.parents[1]} has no database, and cannot be written to")
    folder = Path(tempfile.mkdtemp(prefix="hexworks-copy-"))
    socket = Path(tempfile.mkdtemp(dir="/tmp"), "mongod.sock")  # A socket's path must be short.
    try:
        shutil.copytree(data, folder / "db", copy_function=shutil.copyfile)
        for each in (folder / "db", *(path for path in folder.rglob("*") if path.is_dir())):
            each.chmod(0o700)
    except OSError:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    command = [*mongod_command(folder / "db"), "--nounixsocket", "--bind_ip", str(socket)]
    with (folder / "log").open("wb") as log:
        script = ["/bin/sh", "-c", f'{_UNTIL_WE_END} "{socket.parent}"', "sh", str(folder), *command]
        _servers.append(subprocess.Popen(script, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True))
    deadline = time.monotonic() + START_SECONDS
    while not socket.exists():
        if time.monotonic() > deadline or "Fatal assertion" in (folder / "log").read_text():
            raise WorkError(f"MongoDB could not open a copy of {data}. Was it in use when the workspace was copied?")
        time.sleep(0.05)
    return {"host": "mongodb://" + quote_plus(str(socket)), "port": None, "serverSelectionTimeoutMS": 120_000}
