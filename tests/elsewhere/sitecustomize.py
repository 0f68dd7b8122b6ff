"""With this folder on PYTHONPATH, a process seems to run on the node $NODE, which has the workspace over NFS.

Its file locks are its own, as under Lustre's `localflock`, or with $FLOCK_ERRNO it has none.
"""

import fcntl
import os
import socket
import uuid
from pathlib import Path
from types import SimpleNamespace

import psutil


def flock(*_):
    if number := int(os.environ.get("FLOCK_ERRNO", "0")):
        raise OSError(number, os.strerror(number))


def read_text(path, *arguments, real=Path.read_text, **options):
    is_boot_id = path.name == "boot_id"
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, os.environ["NODE"])) if is_boot_id else real(path, *arguments, **options)


fcntl.flock, Path.read_text = flock, read_text
socket.gethostname = lambda: os.environ["NODE"]
psutil.disk_partitions = lambda **_: [SimpleNamespace(mountpoint="/", fstype="nfs4")]
