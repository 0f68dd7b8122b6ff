"""With this folder on PYTHONPATH, a process seems to run on a machine of its own, with the workspace over NFS.

$NODE may give its host name. Its file locks are its own, as under Lustre's `localflock`,
or with $FLOCK_ERRNO it has none.
"""

import fcntl
import os
import socket
import uuid
from pathlib import Path
from types import SimpleNamespace

import psutil

NODE = os.environ.get("NODE") or socket.gethostname()


def flock(*_):
    if number := int(os.environ.get("FLOCK_ERRNO", "0")):
        raise OSError(number, os.strerror(number))


def read_text(path, *arguments, real=Path.read_text, **options):
    is_boot_id = path.name == "boot_id"
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, NODE)) if is_boot_id else real(path, *arguments, **options)


fcntl.flock, Path.read_text = flock, read_text
socket.gethostname = lambda: NODE
psutil.disk_partitions = lambda **_: [SimpleNamespace(mountpoint="/", fstype="nfs4")]
