"""With this folder on PYTHONPATH, the embedded mongod is killed the moment that it acknowledges a write.

That happens once for each place that writes and matches $CRASH_AFTER, such as `save-features`.
The writer goes on only when the server is back, so it never learns that its write may be lost.
"""

import contextlib
import json
import os
import re
import signal
import socket
import sys
import time
import traceback
from pathlib import Path

from pymongo import monitoring

ROOT = Path(os.environ["CRASH_WORKSPACE"])


def mongod():
    return json.loads((ROOT / ".hexworks/mongod.json").read_text())


def is_back(killed):
    with contextlib.suppress(OSError):
        if (new := mongod())["pid"] != killed:
            socket.create_connection((new["host"], new["port"])).close()
            return True
    return False


class Crash(monitoring.CommandListener):
    def __init__(self):
        self.places = {}

    def started(self, event):
        if event.command_name in ("insert", "update", "delete", "findAndModify"):
            ours = [frame.name for frame in traceback.extract_stack() if "/orchestrator/store/" in frame.filename]
            ours = [name for name in ours if name != "write_all"]
            self.places[event.request_id] = f"{ours[-1] if ours else 'stock'}-{event.command[event.command_name]}"

    def succeeded(self, event):
        if (place := self.places.pop(event.request_id, None)) and re.fullmatch(os.environ["CRASH_AFTER"], place):
            with contextlib.suppress(FileExistsError):
                (ROOT / "crashes" / place).touch(exist_ok=False)
                os.kill(killed := mongod()["pid"], signal.SIGKILL)
                while not is_back(killed):
                    time.sleep(0.1)

    def failed(self, event):
        pass


if "orchestrator.launch.keeper" not in sys.orig_argv:
    monitoring.register(Crash())
